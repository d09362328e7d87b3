// Observational Memory saves and summarises a run's new messages inside its own processor.
import type { MastraDBMessage } from "@mastra/core/agent";
import type { MemoryConfig } from "@mastra/core/memory";
import type { ProcessInputStepArgs } from "@mastra/core/processors";
import { RequestContext } from "@mastra/core/request-context";

type Args = Pick<ProcessInputStepArgs, "messageList" | "requestContext">;
type Save = (
  messages: MastraDBMessage[],
  store: () => Promise<unknown>,
) => Promise<{ stored: unknown } | undefined>;

export const OBSERVER = "observational-memory";

const HOOKS = ["processInputStep", "processOutputResult", "processAPIError"];

/** Has each of the processor's hooks run under a grant for the new messages, or else read-only. */
export function guardObserver(processor: object, save: Save): void {
  for (const name of HOOKS) {
    const hook = Reflect.get(processor, name)?.bind(processor);
    if (!hook) continue;
    Reflect.set(processor, name, async (args: Args) => {
      const { input, response } = args.messageList.get;
      const messages = [...input.db(), ...response.db()];
      const isReadOnly = placeOf(args.requestContext)?.memoryConfig?.readOnly;
      const granted = isReadOnly ? undefined : await save(messages, () => hook(args));
      return granted ? granted.stored : hook({ ...args, requestContext: readOnly(args) });
    });
  }
}

/** Whether the observations reach beyond their thread: by their scope, or as working memory. */
export function sharesObservations({
  observationalMemory: config,
  workingMemory,
}: MemoryConfig): boolean {
  if (typeof config !== "object" || config.enabled === false) return false;
  const extracts = [config.observation, config.reflection].some(
    (stage) => Reflect.get(stage ?? {}, "extract")?.length,
  );
  const isWorkingMemoryShared = workingMemory?.enabled && workingMemory.scope !== "thread";
  return config.scope === "resource" || Boolean(isWorkingMemoryShared && extracts);
}

/** The thread, the resource and the options that Mastra gives its memory's processors. */
export function placeOf(requestContext: RequestContext | undefined) {
  type Place = { thread?: { id: string }; resourceId?: string; memoryConfig?: MemoryConfig };
  return requestContext?.get("MastraMemory") as Place | undefined;
}

function readOnly({ requestContext }: Args): RequestContext {
  const place = placeOf(requestContext);
  const copy = new RequestContext<unknown>([...(requestContext?.entries() ?? [])]);
  copy.set("MastraMemory", { ...place, memoryConfig: { ...place?.memoryConfig, readOnly: true } });
  return copy;
}
