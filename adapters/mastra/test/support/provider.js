// The scripted provider of tests/support, for test files that run one conversation at a time.
import assert from "node:assert/strict";
import { onFileEnd } from "../../../../tests/support/launcher.js";
import { Script } from "../../../../tests/support/provider/script.js";
import { startProvider as startSharedProvider } from "../../../../tests/support/provider/server.js";

/** At the prices in this folder's configs, each reply costs $0.002. */
const defaults = { thought: null, tokens: 1000, outputTokens: 100 };
const otherwise = () => ({ text: "Unscripted." });

export async function startProvider() {
  const provider = await startSharedProvider({ acceptsAnyKey: true });
  onFileEnd(provider.close);

  /** Sets the next replies, and forgets the requests so far. Returns the new `Script`. */
  function script(...replies) {
    provider.defaultScript = new Script({ replies, defaults, otherwise });
    return provider.defaultScript;
  }
  script();

  return {
    url: `${provider.url}/v1`,
    script,
    /** The requests since the latest `script()`. The provider must have refused none. */
    get requests() {
      const { requests, refusals } = provider.defaultScript.seen;
      assert.deepEqual(refusals, []);
      return requests;
    },
  };
}
