// Each client behind one face. `way` is a URL with its headers, or the bridge's command.
// An SDK that is given `ask` can show a form, and answers each with it.
import { randomUUID } from "node:crypto";
import { MCPClient } from "@mastra/mcp";
import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport as StdioV2 } from "@modelcontextprotocol/client/stdio";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as StdioV1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as HttpV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import {
  ElicitRequestSchema,
  ResourceUpdatedNotificationSchema,
} from "@modelcontextprotocol/sdk/types.js";

const identity = { name: "interop", version: "1.0.0" };

const capabilitiesFor = (ask) => (ask ? { elicitation: { form: {} } } : {});

const commonTo = (client) => ({
  tools: async () => (await client.listTools()).tools.map(({ name }) => name),
  resources: async () => (await client.listResources()).resources,
  templates: async () => (await client.listResourceTemplates()).resourceTemplates,
  read: (uri) => client.readResource({ uri }),
  prompts: async () => (await client.listPrompts()).prompts,
  prompt: (name, args) => client.getPrompt({ name, arguments: args }),
  complete: async (params) => (await client.complete(params)).completion.values,
  close: () => client.close(),
});

async function sdkV1(way, ask) {
  const client = new ClientV1(identity, { capabilities: capabilitiesFor(ask) });
  if (ask) client.setRequestHandler(ElicitRequestSchema, ({ params }) => ask(params));
  const transport = way.url ? new HttpV1(way.url, way) : new StdioV1(way);
  // The client tells only its transport which revision was agreed.
  let revision;
  const tell = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (agreed) => {
    revision = agreed;
    tell?.(agreed);
  };
  await client.connect(transport);
  return {
    ...commonTo(client),
    revision,
    call: (name, args, options) => client.callTool({ name, arguments: args }, undefined, options),
    subscribe(uri, hear) {
      client.setNotificationHandler(ResourceUpdatedNotificationSchema, ({ params }) =>
        hear(params),
      );
      return client.subscribeResource({ uri });
    },
  };
}

async function sdkV2(way, ask, mode = "auto") {
  const capabilities = capabilitiesFor(ask);
  const client = new v2.Client(identity, { capabilities, versionNegotiation: { mode } });
  if (ask) client.setRequestHandler("elicitation/create", ({ params }) => ask(params));
  await client.connect(
    way.url ? new v2.StreamableHTTPClientTransport(way.url, way) : new StdioV2(way),
  );
  return {
    ...commonTo(client),
    revision: client.getNegotiatedProtocolVersion(),
    call: (name, args, options) => client.callTool({ name, arguments: args }, options),
    subscribe(uri, hear) {
      client.setNotificationHandler("notifications/resources/updated", ({ params }) =>
        hear(params),
      );
      return client.listen({ resourceSubscriptions: [uri] });
    },
  };
}

async function mastra(way) {
  const wardkey = { ...way, onToolError: "return", enableProgressTracking: true };
  const mcp = new MCPClient({ id: randomUUID(), servers: { wardkey } });
  const tools = async () => (await mcp.listToolsets()).wardkey;
  const listed = await tools();
  return {
    revision: mcp.getServerProtocolVersions().wardkey,
    tools: async () => Object.keys(await tools()),
    async call(name, args, { signal, onprogress } = {}) {
      if (onprogress) await mcp.progress.onUpdate("wardkey", onprogress);
      const result = await listed[name].execute(args, { abortSignal: signal });
      // Of a structured result, Mastra gives only the structure.
      return Array.isArray(result.content) ? result : { structuredContent: { ...result } };
    },
    resources: async () => (await mcp.resources.list()).wardkey,
    templates: async () => (await mcp.resources.templates()).wardkey,
    read: (uri) => mcp.resources.read("wardkey", uri),
    async subscribe(uri, hear) {
      await mcp.resources.onUpdated("wardkey", hear);
      await mcp.resources.subscribe("wardkey", uri);
    },
    prompts: async () => (await mcp.prompts.list()).wardkey,
    prompt: (name, args) => mcp.prompts.get({ serverName: "wardkey", name, args }),
    close: () => mcp.disconnect(),
  };
}

export const sdks = [
  { name: "SDK 1", revision: "2025-11-25", connect: sdkV1 },
  { name: "SDK 2", revision: "2026-07-28", connect: sdkV2 },
];

export const olderSdk2 = {
  name: "SDK 2 in the older revision",
  revision: "2025-11-25",
  connect: (way, ask) => sdkV2(way, ask, "legacy"),
};

export const clients = [...sdks, { name: "Mastra", revision: "2026-07-28", connect: mastra }];
