import { z } from "zod/v4";

/** An action as the server describes it. Fields that a newer server adds pass through. */
export type Action = z.infer<typeof actionSchema>;

/** The server's own check of an action's evidence. */
export type Verification = z.infer<typeof verificationSchema>;

/** What a processor or the gateway reports while a model call is under way. */
export type WardkeyEvent = z.infer<typeof eventSchema>;

/** What a session has read. */
export type Label = z.infer<typeof labelsSchema>["labels"][number];

export type Block = z.infer<typeof blockSchema>;
export type Abort = z.infer<typeof abortSchema>;
export type Message = z.infer<typeof messageSchema>;

export const actionSchema = z.looseObject({
  id: z.string(),
  tool: z.string(),
  state: z.string(),
  digest: z.string(),
  granted: z.boolean(),
  next: z.string().nullish(),
  message: z.string().nullish(),
  verdict: z.looseObject({
    decision: z.string(),
    reason: z.string().nullish(),
    rules: z.array(z.string()).nullish(),
    cause: z.string().nullish(),
    labels: z.array(z.string()).nullish(),
    waived: z.array(z.string()).nullish(),
  }),
  review: z
    .looseObject({
      decision: z.string(),
      reviewer: z.string().nullish(),
      vouched_by: z.string().nullish(),
      asked_by: z.string().nullish(),
      remember: z.union([z.string(), z.looseObject({ seconds: z.number() })]).nullish(),
      reason: z.string().nullish(),
    })
    .nullish(),
  evidence: z.looseObject({ present: z.array(z.string()), missing: z.array(z.string()) }),
  arguments: z.record(z.string(), z.unknown()).nullish(),
  result: z.unknown().optional(),
  result_hash: z.string().nullish(),
  effect: z.string().nullish(),
  expires_at: z.string().nullish(),
  review_url: z.string().nullish(),
  ask: z.string().nullish(),
  can_remember: z.boolean().nullish(),
  session: z.string().nullish(),
  earlier: z
    .looseObject({
      id: z.string(),
      state: z.string(),
      created_at: z.string(),
      result: z.unknown().optional(),
    })
    .nullish(),
  waiting: z.boolean().nullish(),
});

export const verificationSchema = z.object({
  valid: z.boolean(),
  action: z.string().nullish(),
  state: z.string().nullish(),
  story: z.array(z.string()),
  proved: z.array(z.string()),
  asserted: z.array(z.string()),
  unchecked: z.array(z.string()),
  failures: z.array(z.string()),
});

export const labelsSchema = z.object({ labels: z.array(z.enum(["untrusted", "private"])) });

export const problemSchema = z.object({ code: z.string(), detail: z.string() });

const eventSchema = z.object({
  type: z.string(),
  processor: z.string().nullish(),
  // A processor of your own may emit any JSON, or none.
  data: z.any().optional(),
});

const blockSchema = z.object({
  processor: z.string(),
  phase: z.string(),
  reason: z.string(),
  metadata: z.unknown().optional(),
});

export const gatewayEventsSchema = z.object({ events: z.array(eventSchema) });

export const gatewayErrorSchema = z.object({ message: z.string(), wardkey: blockSchema });

/** What no other model, and no further attempt, can get past. */
export const gatewayRefusalSchema = z.object({
  code: z.enum(["over_budget", "foreign_session", "calls_refused"]),
  message: z.string(),
});

const abortSchema = blockSchema.extend({ message: z.string(), deliver: z.string() });

const messageSchema = z.object({
  id: z.number().nullish(),
  role: z.enum(["system", "user", "assistant", "tool"]),
  text: z.string(),
  tool: z.object({ id: z.string(), name: z.string() }).nullish(),
});

const outcomeSchema = z.object({
  messages: z.array(messageSchema),
  events: z.array(eventSchema),
  abort: abortSchema.nullish(),
});

export const pipelineRequestSchema = outcomeSchema.extend({
  model: z.string(),
  tools: z.array(z.string()),
  hold_reply: z.boolean(),
});

export const pipelineReplySchema = outcomeSchema.extend({ retry: z.string().nullish() });

export const screenedSchema = outcomeSchema
  .omit({ messages: true })
  .extend({ texts: z.array(z.string()) });
