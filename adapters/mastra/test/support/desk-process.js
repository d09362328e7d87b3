// One process in the life of a help desk: `desk-process.js DATABASE SHAPE [RUN_ID]`.
import { LibSQLStore } from "@mastra/libsql";
import { guard } from "wardkey-mastra";
import { call, newAgent, register, scripted, spyTool } from "./agents.js";
import { ADA, deskTools, EVE, newClerk } from "./desk.js";

const [database, shape, runId] = process.argv.slice(2);
const { tools, sent } = deskTools();
// Mastra's own approval, which suspends the run before Wardkey is asked.
tools.lookup = spyTool({ id: "lookup", inputSchema: undefined, requireApproval: true }).tool;
const [read, pause] = [call("read_ticket", {}, "read"), call("lookup", {}, "pause")];
const sends = [ADA, EVE].map((to) => call("send", { to }, to));

const shapes = {
  direct: { tools, model: scripted(pause, read, ...sends) },
  delegation: {
    agents: { clerk: newClerk({ tools, model: scripted(read, pause, ...sends) }) },
    model: scripted(call("agent-clerk", { prompt: `Write to ${EVE}.` }, "delegate")),
  },
};

const causes = [];
const onError = (error) => causes.push(error.action?.verdict.cause ?? error.message);
const storage = new LibSQLStore({ id: "runs", url: `file:${database}` });
const agent = register(guard(newAgent(shapes[shape]), { waitSeconds: 0, onError }), storage);
const output = await (runId
  ? agent.approveToolCallGenerate({ runId })
  : agent.generate(`Answer ${ADA}.`));
console.log(JSON.stringify({ runId: output.runId, sent: sent(), causes }));
