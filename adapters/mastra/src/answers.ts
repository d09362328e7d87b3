import { z } from "zod/v4";

/** An action as the server describes it. Fields that a newer server adds pass through. */
export type Action = z.infer<typeof actionSchema>;

/** The server's own check of an action's evidence. */
export type Verification = z.infer<typeof verificationSchema>;

export const actionSchema = z.looseObject({
  id: z.string(),
  tool: z.string(),
  state: z.string(),
  digest: z.string(),
  granted: z.boolean(),
  verdict: z.looseObject({
    decision: z.string(),
    reason: z.string().nullish(),
    rules: z.array(z.string()).nullish(),
  }),
  review: z
    .looseObject({
      decision: z.string(),
      reviewer: z.string().nullish(),
      vouched_by: z.string().nullish(),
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

export const problemSchema = z.object({ code: z.string(), detail: z.string() });
