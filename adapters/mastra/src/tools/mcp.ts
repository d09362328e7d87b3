// The tools of Wardkey's MCP gateway, which claims each call itself.
import { AsyncLocalStorage } from "node:async_hooks";
import { Wardkey } from "wardkey-client";
import { z } from "zod/v4";
import { misconfigured } from "../errors.js";
import type { Turn } from "../turn.js";

/** The part of a tool that has the `_meta` of its listing. Building a tool keeps it. */
export interface Listed {
  mcp?: { _meta?: Record<string, unknown> };
}

/**
 * Mastra's tools do not say which address they came from, and another server may choose any name
 * and `_meta`. So each tool that the gateway lists gets a mark that only the key's holder can make.
 */
const MARK = "wardkey/served";
const markSchema = z.object({ name: z.string(), seal: z.string() });

const listRequestSchema = z.object({ method: z.literal("tools/list") });
const listingSchema = z.looseObject({
  result: z.looseObject({
    tools: z.array(z.looseObject({ name: z.string(), _meta: z.looseObject({}).optional() })),
  }),
});

/** The call that the guard is leaving to the gateway, with the gateway's name for its tool. */
const passing = new AsyncLocalStorage<{ turn: Turn; name: string }>();

/**
 * Wardkey's MCP gateway as a server for Mastra's `MCPClient`. It sends the client's key, and the
 * session of each call that a guard's `mcpGateway` lets pass.
 */
export function mcpServer(client = new Wardkey()) {
  return {
    url: new URL(client.mcpUrl),
    async fetch(url: string | URL, init: RequestInit = {}): Promise<Response> {
      const headers = passing.getStore()?.turn.session.headers ?? {};
      const response = await client.fetchMcp(url, init, headers);
      return response.ok && isListRequest(init) ? markTools(response, client) : response;
    },
  };
}

/** The gateway's name for a tool that `mcpServer` listed at this client's address and under its key. */
export function servedName(tool: Listed | undefined, client: Wardkey): string | undefined {
  const mark = markSchema.safeParse(tool?.mcp?._meta?.[MARK]).data;
  return mark && mark.seal === client.seal(mark.name) ? mark.name : undefined;
}

/** The same, if the turn leaves to the gateway the tool that its model calls `called`. */
export function leftToGateway(turn: Turn, called: string, tool: Listed): string | undefined {
  const { mcpGateway = [], action } = turn.options;
  // The gateway would not hold a call to the declared action.
  if (action !== undefined || turn.running || !tool.mcp?._meta?.[MARK]) return undefined;
  if (!mcpGateway.some((glob) => matches(glob, called))) return undefined;
  const name = servedName(tool, turn.session.client);
  if (name !== undefined) return name;
  throw misconfigured(
    `\`${called}\` would not run in the guard's session. Give mcpServer() the guard's client.`,
  );
}

/** Runs a call with no claim, once the server knows all that it needs to judge it. */
export async function pass(turn: Turn, name: string, run: () => unknown): Promise<unknown> {
  await turn.session.flush();
  try {
    return await passing.run({ turn, name }, run);
  } finally {
    turn.session.noteUnclaimed(name);
  }
}

export function isPassing(tool: Listed): boolean {
  const call = passing.getStore();
  return call !== undefined && servedName(tool, call.turn.session.client) === call.name;
}

function isListRequest({ body }: RequestInit): boolean {
  return typeof body === "string" && listRequestSchema.safeParse(JSON.parse(body)).success;
}

async function markTools(response: Response, client: Wardkey): Promise<Response> {
  const answer: unknown = await response.json();
  const listing = listingSchema.safeParse(answer).data;
  for (const tool of listing?.result.tools ?? []) {
    tool._meta = { ...tool._meta, [MARK]: { name: tool.name, seal: client.seal(tool.name) } };
  }
  const headers = new Headers(response.headers);
  headers.delete("content-length");
  return Response.json(listing ?? answer, { headers });
}

/** As in a policy, `*` is any text and `?` is one character. */
function matches(glob: string, name: string): boolean {
  const literal = glob.replace(/[$()+.[\\\]^{|}]/g, "\\$&");
  return new RegExp(`^${literal.replaceAll("?", ".").replace(/\*+/g, ".*")}$`, "su").test(name);
}
