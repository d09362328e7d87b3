// A server that refuses every revision but 2026-07-28. With the argument `stdio` it serves there.
// Otherwise it serves HTTP, prints its address, and ends with stdin.
import { once } from "node:events";
import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const SHELF = "shop://shelf";
const abandoned = [];
const attempts = new Map();

const structured = (value) => ({
  content: [{ type: "text", text: JSON.stringify(value) }],
  structuredContent: value,
});

function shop(era, announce) {
  const server = new McpServer(
    { name: "shop", version: "1.0.0" },
    { capabilities: { resources: { subscribe: true } } },
  );
  server.registerResource("shelf", SHELF, {}, () => ({
    contents: [{ uri: SHELF, text: "Three teapots." }],
  }));
  server.registerTool(
    "stock",
    {
      description: "Tells how it was asked.",
      inputSchema: z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) }),
      outputSchema: z.object({
        era: z.string(),
        region: z.string(),
        header: z.string().nullable(),
      }),
    },
    ({ region }, { http }) =>
      structured({ era, region, header: http?.req.headers.get("mcp-param-region") ?? null }),
  );
  server.registerTool("restock", { description: "Says that the shelf has changed." }, async () => {
    await announce(server);
    return { content: [{ type: "text", text: "Restocked." }] };
  });
  server.registerTool(
    "deliver",
    {
      description: "Reports progress once, and then runs until it is cancelled.",
      inputSchema: z.object({ order: z.string() }),
    },
    async ({ order }, { mcpReq }) => {
      const cancelled = once(mcpReq.signal, "abort");
      const params = { progressToken: mcpReq._meta.progressToken, progress: 1, total: 2 };
      await mcpReq.notify({ method: "notifications/progress", params });
      await cancelled;
      abandoned.push(order);
      return { content: [] };
    },
  );
  server.registerTool(
    "charge",
    {
      description: "Fails the first time for each order, and then counts the attempts.",
      inputSchema: z.object({ order: z.string(), failure: z.enum(["declined", "timeout"]) }),
    },
    ({ order, failure }) => {
      const attempt = (attempts.get(order) ?? 0) + 1;
      attempts.set(order, attempt);
      if (attempt > 1)
        return { content: [{ type: "text", text: `Charged at attempt ${attempt}.` }] };
      return {
        isError: true,
        content: [{ type: "text", text: `The charge failed: ${failure}.` }],
        ...(failure === "declined" && { _meta: { "wardkey/effect": "none" } }),
      };
    },
  );
  server.registerTool(
    "mail",
    {
      description: "Pretends to send a mail, and takes any further arguments.",
      inputSchema: z.looseObject({ to: z.string(), text: z.string() }),
    },
    () => ({ content: [{ type: "text", text: "Sent." }] }),
  );
  server.registerTool(
    "abandoned",
    {
      description: "Lists the orders whose delivery was cancelled.",
      outputSchema: z.object({ orders: z.array(z.string()) }),
    },
    () => structured({ orders: abandoned }),
  );
  return server;
}

if (process.argv[2] === "stdio") {
  const announce = ({ server }) => server.sendResourceUpdated({ uri: SHELF });
  serveStdio(({ era }) => shop(era, announce), { legacy: "reject" });
} else {
  const announce = () => handler.notify.resourceUpdated(SHELF);
  const handler = createMcpHandler(({ era }) => shop(era, announce), { legacy: "reject" });
  const http = createServer(toNodeHandler(handler)).listen(0, "127.0.0.1", () => {
    console.log(`http://127.0.0.1:${http.address().port}/mcp`);
  });
  process.stdin.on("end", () => process.exit()).resume();
}
