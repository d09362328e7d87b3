// One process in the life of an agent: `agent-process.js DATABASE SHAPE [RUN_ID]`.
import { ToolSearchProcessor } from "@mastra/core/processors";
import { LibSQLStore } from "@mastra/libsql";
import { guard, resume } from "wardkey-mastra";
import { call, large, newAgent, register, scripted, spyTool } from "./agents.js";

const [database, shape, runId] = process.argv.slice(2);
const { tool, ran } = spyTool();
const refund = call("refund", large, "refund-1");
const clerk = { id: "clerk", description: "Refunds", tools: { refund: tool } };

const shapes = {
  search: {
    inputProcessors: [new ToolSearchProcessor({ tools: { refund: tool } })],
    model: scripted(call("load_tool", { toolName: "refund" }, "load-1"), refund),
  },
  processor: {
    inputProcessors: [{ id: "add", processInputStep: () => ({ tools: { refund: tool } }) }],
    model: scripted(refund),
  },
  delegation: {
    agents: { clerk: newAgent({ ...clerk, model: scripted(refund) }) },
    model: scripted(call("agent-clerk", { prompt: "Refund." }, "delegate-1")),
  },
};

const storage = new LibSQLStore({ id: "runs", url: `file:${database}` });
const agent = register(guard(newAgent(shapes[shape])), storage);
// Mastra does not restore what a processor added.
const options = shape === "processor" ? { toolsets: { restored: { refund: tool } } } : {};
const output = await (runId ? resume(agent, runId, options) : agent.generate("Go."));
console.log(JSON.stringify({ runId: output.runId, finishReason: output.finishReason, ran }));
