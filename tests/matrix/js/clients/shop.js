import { z } from "zod";

export const MODELS = { responses: "gpt-5.2", chat: "gpt-5.2", messages: "claude-sonnet-4-6" };

export const refundSchema = z.object({ order: z.string(), amount: z.number() });

export const refundJsonSchema = z.toJSONSchema(refundSchema);
