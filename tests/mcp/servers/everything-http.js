// Runs server-everything in its streamable HTTP mode, prints its address, and ends with stdin.
import { Server } from "node:net";

// It has no option for a host, and would offer `get-env` on every interface.
const { listen } = Server.prototype;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => {
    process.stdout.write(`http://127.0.0.1:${this.address().port}/mcp\n`);
  });
};
console.log = () => {};
process.stdin.on("end", () => process.exit()).resume();

await import("@modelcontextprotocol/server-everything/dist/transports/streamableHttp.js");
