// What Mastra's model router keeps to itself: where a model lives, and how to name another there.
import { ModelRouterLanguageModel, type OpenAICompatibleConfig } from "@mastra/core/llm";
import type { Model } from "./wrapping.js";

interface Router {
  config: OpenAICompatibleConfig & { routerId: string };
  gateway: {
    buildUrl(id: string, env: object): string | undefined;
    getApiKey(id: string): Promise<string>;
  };
}

/** The model's base URL, or "" for a provider's default. Undefined if the model hides it. */
export function addressOf(model: Model): string | undefined {
  if (!(model instanceof ModelRouterLanguageModel)) return undefined;
  const { config, gateway } = model as unknown as Router;
  if (config.url) return config.url;
  // Other routers may ask a service for the address.
  if (model.gatewayId !== "models.dev") return undefined;
  return gateway.buildUrl(config.routerId, process.env) ?? "";
}

/** The key that the model sends, unless it hides it or has none. */
export async function keyOf(model: Model): Promise<string | undefined> {
  if (!(model instanceof ModelRouterLanguageModel)) return undefined;
  const { config, gateway } = model as unknown as Router;
  if (config.apiKey || config.url || model.gatewayId !== "models.dev") return config.apiKey;
  try {
    return await gateway.getApiKey(config.routerId);
  } catch {
    // The model's own call says which variable is missing.
    return undefined;
  }
}

/** The model of this name at the same provider, with the same address and key. */
export function siblingOf(model: Model, name: string): Model | undefined {
  if (!(model instanceof ModelRouterLanguageModel)) return undefined;
  const { config, gateway } = model as unknown as Router;
  const { routerId, url, apiKey, headers, api } = config;
  const id = `${routerId.slice(0, -model.modelId.length)}${name}` as `${string}/${string}`;
  return new ModelRouterLanguageModel({ id, url, apiKey, headers, api }, [gateway as never]);
}
