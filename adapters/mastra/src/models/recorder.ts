import { setTimeout as sleep } from "node:timers/promises";
import type { ProcessLLMResponseArgs, Processor } from "@mastra/core/processors";
import type { ChunkType } from "@mastra/core/stream";
import { type JsonObject, sha256, WardkeyError } from "wardkey-client";
import { report } from "../errors.js";
import { originOf, type Turn } from "../turn.js";
import type { Steps } from "./step.js";

/** The server's limit for one model call. */
const MAX_CALL_IDS = 256;

/** How long a reply that calls no tool waits for its record. The request then goes on by itself. */
const MAX_FINAL_RECORD_MS = 2000;

/**
 * Records each model response as hashes. With this processor present Mastra starts no tool until
 * the response has ended, so the record comes before the actions that it asked for, which
 * its cost may put over budget.
 */
export function modelRecorder(turn: Turn, steps: Steps): Processor {
  const { options, session } = turn;

  async function record(fields: JsonObject): Promise<void> {
    try {
      await session.recordModelCall(fields);
    } catch (cause) {
      const message = `The run goes on, but a model's response was not recorded. ${cause}`;
      const error = new WardkeyError("response_not_recorded", message);
      // A reply has no effect to withhold, and each tool call still needs its own grant.
      await report(options, error, originOf(turn));
    }
  }

  return {
    id: "wardkey-model-calls",

    processLLMRequest({ prompt, state }) {
      state.requestHash = sha256(JSON.stringify(prompt));
    },

    async processLLMResponse({ chunks, state }) {
      const model = steps.current?.unrecorded;
      if (!model) return;
      const { text, calls, hosted, usage } = readResponse(chunks);
      for (const tool of hosted) session.noteUnclaimed(tool);
      const recorded = record({
        model: model.modelId,
        provider: model.provider,
        request_hash: state.requestHash,
        response_hash: sha256(JSON.stringify({ text, tool_calls: calls })),
        call_ids: calls.slice(0, MAX_CALL_IDS).map((call) => call.id),
        usage,
        charged: steps.current?.isCharged,
      });
      if (calls.length > 0) await recorded;
      else await Promise.race([recorded, sleep(MAX_FINAL_RECORD_MS, undefined, { ref: false })]);
    },
  };
}

function readResponse(chunks: ProcessLLMResponseArgs["chunks"]) {
  let text = "";
  const calls: { id: string; name: string; arguments: unknown }[] = [];
  const hosted = new Set<string>();
  let usage: { input_tokens: number; output_tokens: number } | undefined;
  for (const chunk of chunks as ChunkType[]) {
    if (chunk.type === "text-delta") {
      text += chunk.payload.text;
    } else if (chunk.type === "tool-call") {
      const { toolCallId, toolName, args, providerExecuted } = chunk.payload;
      if (providerExecuted) hosted.add(toolName.toWellFormed());
      calls.push({ id: toolCallId, name: toolName, arguments: args });
    } else if (chunk.type === "finish") {
      const { inputTokens, outputTokens } = chunk.payload.output.usage;
      if (inputTokens !== undefined && outputTokens !== undefined) {
        usage = { input_tokens: inputTokens, output_tokens: outputTokens };
      }
    }
  }
  return { text, calls, hosted, usage };
}
