// What the tests of the gateway and of pipelines share.

/** The two ways to run an agent. Each gives its whole output, and a stream also its `chunks`. */
export const runs = {
  generate: (agent, prompt, options) => agent.generate(prompt, options),
  async stream(agent, prompt, options, onChunk = () => {}) {
    const stream = await agent.stream(prompt, options);
    const chunks = [];
    for await (const chunk of stream.fullStream) {
      chunks.push(chunk);
      onChunk(chunk);
    }
    const failure = chunks.find(({ type }) => type === "error");
    if (failure) throw Object.defineProperty(failure.payload.error, "chunks", { value: chunks });
    return { ...(await stream.getFullOutput()), chunks };
  },
};

export const eventChunks = (chunks) =>
  chunks.filter(({ type }) => type === "data-wardkey").map(({ data }) => data);

/** How many events of this type the ledger holds. */
export async function countEvents(server, type) {
  const lines = (await (await server.request("/v1/export")).text()).trim().split("\n");
  return lines.filter((line) => line.includes(`"${type}"`)).length;
}
