// Runs the provider for tests in another language: prints its URL, and lives until stdin closes.
import { startProvider } from "./server.js";

const { url, close } = await startProvider();
console.log(url);
process.stdin.on("end", close).resume();
