// What the conformance suite expects of a server, without the prefixes that Wardkey adds.
import { setTimeout as sleep } from "node:timers/promises";
import { toNodeHandler } from "@modelcontextprotocol/node";
import {
  createMcpHandler,
  MissingRequiredClientCapabilityError,
  ProtocolError,
  ProtocolErrorCode,
  ResourceNotFoundError,
  Server,
} from "@modelcontextprotocol/server";

const text = (text) => ({ type: "text", text });
const content = (...content) => ({ content });
const said = (...parts) => ({ messages: parts.map((content) => ({ role: "user", content })) });
const embedded = (uri) => ({
  type: "resource",
  resource: { uri, mimeType: "text/plain", text: "Embedded." },
});

// Only the signatures of a PNG and a WAV: nothing decodes them.
const image = { type: "image", mimeType: "image/png", data: btoa("\x89PNG\r\n\x1a\n") };
const audio = { type: "audio", mimeType: "audio/wav", data: btoa("RIFF\x04\0\0\0WAVE") };

/** The scenarios ask for these pauses, so that each notification arrives on its own. */
async function inSteps(values, send) {
  for (const value of values) {
    await send(value);
    await sleep(50);
  }
  return content(text("Done."));
}

/** Tools that Wardkey has pinned and that come and go, since a new one would be out of service. */
const withdrawn = new Set();

const tools = {
  simple_text: () => content(text("Some text.")),
  image_content: () => content(image),
  audio_content: () => content(audio),
  embedded_resource: () => content(embedded("test://embedded-resource")),
  multiple_content_types: () => content(text("Three kinds:"), image, embedded("test://mixed")),
  error_handling: () => ({ isError: true, ...content(text("This tool always fails.")) }),
  tool_with_logging: ({ mcpReq }) =>
    inSteps(["Started", "Working", "Finished"], (line) => mcpReq.log("info", line)),
  async logging_tool({ mcpReq }) {
    await mcpReq.log("info", "Only for a client that asked.");
    return content(text("Done."));
  },
  tool_with_progress: ({ mcpReq }) =>
    inSteps([0, 50, 100], (progress) =>
      mcpReq.notify({
        method: "notifications/progress",
        params: { progressToken: mcpReq._meta.progressToken, progress, total: 100 },
      }),
    ),
  missing_capability() {
    throw new MissingRequiredClientCapabilityError({ requiredCapabilities: { sampling: {} } });
  },
  streaming_elicitation: () => content(text("Nothing to ask.")),
  reconnection: () => content(text("Still here.")),
  routed: () => content(text("Routed.")),
  seasonal: () => content(text("In season.")),
  trigger_tool_change() {
    if (!withdrawn.delete("seasonal")) withdrawn.add("seasonal");
    handlers.test.notify.toolsChanged();
    return content(text("Changed."));
  },
  trigger_prompt_change() {
    handlers.test.notify.promptsChanged();
    return content(text("Changed."));
  },
};

const schemas = {
  routed: { type: "object", properties: { region: { type: "string", "x-mcp-header": "Region" } } },
};

const prompts = {
  simple_prompt: { get: () => said(text("A prompt.")) },
  prompt_with_arguments: {
    needs: ["arg1", "arg2"],
    get: ({ arg1, arg2 }) => said(text(`Given ${arg1} and ${arg2}.`)),
  },
  prompt_with_embedded_resource: {
    needs: ["resourceUri"],
    get: ({ resourceUri }) => said(embedded(resourceUri), text("Read this.")),
  },
  prompt_with_image: { get: () => said(image, text("Look at this.")) },
};

const resources = {
  "test://static-text": { mimeType: "text/plain", text: "Some text." },
  "test://static-binary": { mimeType: image.mimeType, blob: image.data },
  "test://watched-resource": { mimeType: "text/plain", text: "Watched." },
};

function read(uri) {
  const id = uri.match(/^test:\/\/template\/([^/]+)\/data$/)?.[1];
  const found = id
    ? { mimeType: "application/json", text: JSON.stringify({ id }) }
    : resources[uri];
  if (!found) throw new ResourceNotFoundError(uri);
  return { contents: [{ uri, ...found }] };
}

function named(things, name) {
  if (!things[name])
    throw new ProtocolError(ProtocolErrorCode.InvalidParams, `There is no ${name}.`);
  return things[name];
}

const described = (name) => ({ name, description: `The fixture's ${name}.` });

/** A tool whose schema has each keyword that the suite looks for. */
const contact = {
  ...described("schema_2020_12_tool"),
  inputSchema: {
    $schema: "https://json-schema.org/draft/2020-12/schema",
    type: "object",
    $defs: {
      address: { $anchor: "addressDef", type: "object", properties: { city: { type: "string" } } },
    },
    properties: {
      address: { $ref: "#/$defs/address" },
      contactMethod: { enum: ["phone", "email"] },
      phone: { type: "string" },
      email: { type: "string" },
    },
    allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
    if: { properties: { contactMethod: { const: "phone" } }, required: ["contactMethod"] },
    // biome-ignore lint/suspicious/noThenProperty: a keyword of JSON Schema
    then: { required: ["phone"] },
    else: { required: ["email"] },
    additionalProperties: false,
  },
};

function handlerOf(capabilities, methods) {
  return createMcpHandler(() => {
    const server = new Server({ name: "fixture", version: "1.0.0" }, { capabilities });
    for (const [method, answer] of Object.entries(methods)) {
      server.setRequestHandler(method, ({ params }, context) => answer(params, context));
    }
    return server;
  });
}

const handlers = {
  json: handlerOf({ tools: {} }, { "tools/list": () => ({ tools: [contact] }) }),
  test: handlerOf(
    {
      tools: { listChanged: true },
      prompts: { listChanged: true },
      resources: { subscribe: true },
      completions: {},
      logging: {},
    },
    {
      "tools/list": () => ({
        tools: Object.keys(tools)
          .filter((name) => !withdrawn.has(name))
          .map((name) => ({
            ...described(name),
            inputSchema: schemas[name] ?? { type: "object" },
          })),
      }),
      "tools/call": ({ name }, context) => named(tools, name)(context),
      "prompts/list": () => ({
        prompts: Object.entries(prompts).map(([name, { needs = [] }]) => ({
          ...described(name),
          arguments: needs.map((name) => ({ name, required: true })),
        })),
      }),
      "prompts/get": ({ name, arguments: given }) => named(prompts, name).get(given),
      "resources/list": () => ({
        resources: Object.keys(resources).map((uri) => ({ uri, ...described(uri) })),
      }),
      "resources/templates/list": () => ({
        resourceTemplates: [{ uriTemplate: "test://template/{id}/data", ...described("data") }],
      }),
      "resources/read": ({ uri }) => read(uri),
      "completion/complete": ({ argument }) => ({
        completion: { values: [`${argument.value}is`] },
      }),
    },
  ),
};

export const toolNames = Object.keys(tools).map((name) => `test_${name}`);

/** Serves one server at `/test` and the other at `/json`. */
export const fixture = (request, response) =>
  toNodeHandler(handlers[request.url.slice(1)])(request, response);
