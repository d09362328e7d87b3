import { createTool } from "@mastra/core/tools";
import { createStep } from "@mastra/core/workflows";
import { Wardkey, WardkeyError } from "wardkey-client";
import { z } from "zod/v4";
import { type GuardOptions, resolveFacts } from "./options.js";
import { joinTurn, originOf, turns } from "./turn.js";

export interface OpenDecisionOptions
  extends Pick<GuardOptions, "client" | "session" | "endUser" | "authority" | "context"> {
  tool: string;
  /** Default: `wardkey-open-decision`. */
  id?: string;
}

const argumentsSchema = z.record(z.string(), z.unknown());
const sentences = z.array(z.string());
const verificationSchema = z.object({
  valid: z.boolean(),
  action: z.string().nullish(),
  state: z.string().nullish(),
  story: sentences,
  proved: sentences,
  asserted: sentences,
  unchecked: sentences,
  failures: sentences,
});
const actionIdSchema = z.object({ actionId: z.string().describe("The id of a Wardkey action") });

/**
 * A workflow step that has its input judged as the arguments of `tool`. It claims nothing: a later
 * guarded call of the same run, with the same arguments, takes the action up.
 */
export function openDecisionStep({ tool, id, ...options }: OpenDecisionOptions) {
  return createStep({
    id: id ?? "wardkey-open-decision",
    inputSchema: argumentsSchema,
    outputSchema: actionIdSchema.extend({ state: z.string(), arguments: argumentsSchema }),
    async execute({ inputData, runId, requestContext }) {
      const turn = joinTurn(turns.getStore(), options, { runId, requestContext });
      const facts = await resolveFacts(turn.options, { ...originOf(turn), tool });
      const action = await turn.session.propose({ tool, arguments: inputData, ...facts });
      return { actionId: action.id, state: action.state, arguments: inputData };
    },
  });
}

/** A workflow step that has the server check an action's evidence, and fails if it is invalid. */
export function verifyDecisionStep({
  client = new Wardkey(),
  id = "wardkey-verify-decision",
}: {
  client?: Wardkey;
  id?: string;
} = {}) {
  return createStep({
    id,
    inputSchema: actionIdSchema,
    outputSchema: verificationSchema,
    async execute({ inputData: { actionId } }) {
      const verification = await client.verify(actionId);
      if (verification.valid) return verification;
      const failures = verification.failures.join(" ");
      throw new WardkeyError(
        "invalid_evidence",
        `Audit the ledger: ${actionId} fails. ${failures}`,
      );
    },
  });
}

/** A read-only tool with which a model can check an action's evidence. */
export function verificationTool({ client = new Wardkey() }: { client?: Wardkey } = {}) {
  return createTool({
    id: "wardkey_verify",
    description: "Check the signed record of an action. Changes nothing and approves nothing.",
    inputSchema: actionIdSchema,
    outputSchema: verificationSchema,
    mcp: { annotations: { readOnlyHint: true } },
    execute: ({ actionId }) => client.verify(actionId),
  });
}
