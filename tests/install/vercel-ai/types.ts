// Compiled, and never run: the adapter's types must fit the project's own AI SDK.
import { generateText } from "ai";
import { guard } from "wardkey-vercel-ai";

const generate = guard(generateText, { session: "chat-1" });
(await generate({ model: "openai/gpt-5.2", prompt: "Help." })).text satisfies string;

// @ts-expect-error This would pass if the package's types had decayed to `any`.
guard(generateText, { session: 1 });
