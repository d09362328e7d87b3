// Runs the official SDK's authorization server on the port that is given, and prints its URL. A
// client can find it and register there, which is all that a link needs.
import { mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import express from "express";

const url = new URL(`http://127.0.0.1:${process.argv[2]}`);
const router = mcpAuthRouter({
  provider: { clientsStore: { registerClient: (client) => client } },
  issuerUrl: url,
  resourceServerUrl: new URL("/mcp", url),
});
express()
  .use(router)
  .listen(url.port, url.hostname, () => console.log(url.origin));
