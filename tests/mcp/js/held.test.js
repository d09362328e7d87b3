import assert from "node:assert/strict";
import { startGateway } from "./support/gateway.js";
import { matrix } from "./support/matrix.js";

const gateway = await startGateway({ holdSeconds: 45 });
const each = matrix(gateway, { agents: ["piped"] });

each("a write that is approved while its client waits returns", async ({ client, session }) => {
  const { edit, marks } = gateway.tally();

  const call = client.call("files_edit_file", edit);
  const action = await session.action("pending");
  assert.equal(marks(), 0);
  await gateway.approve(action);

  assert.match((await call).structuredContent.content, /\+\+end/);
  assert.equal(marks(), 1);
  assert.deepEqual(await session.states(), ["returned"]);
});
