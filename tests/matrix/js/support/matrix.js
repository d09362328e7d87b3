import { after, describe, it } from "node:test";
import { startProvider } from "../../../support/provider/server.js";

export const provider = await startProvider();
after(provider.close);

/** One test for each client. They run at once, as the users of one gateway do. */
export function each(clients, title, test) {
  describe(title, { concurrency: true }, () => {
    for (const client of clients) it(client.name, { timeout: 60_000 }, () => test(client));
  });
}
