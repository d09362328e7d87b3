import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { verifyNotice } from "wardkey-client";
import { listen } from "../../../tests/support/launcher.js";
import { newSession, refundOf, serve } from "./wardkey.js";

const newSecret = () => `whsec_${randomBytes(32).toString("base64")}`;
const secret = newSecret();
const delivery = Promise.withResolvers();
const url = await listen(async (request, response) => {
  delivery.resolve({ body: await buffer(request), headers: request.headers });
  response.end();
});
await serve(`[notices.app]\nurl = "${url}"\nsecret_env = "SECRET"`, { SECRET: secret });
const { action } = await newSession().attempt(refundOf(80), assert.fail);
const { body, headers } = await delivery.promise;

test("the server's notice names its action, in each form of body and headers", () => {
  for (const request of [
    [body, headers],
    [String(body), new Headers(headers)],
  ]) {
    const { id, type, data } = verifyNotice(...request, secret);
    assert.deepEqual([id, type, data.id], [headers["webhook-id"], "action.held", action.id]);
  }
});

test("one good signature among several is enough", () => {
  const several = { ...headers, "webhook-signature": `v1,b2xk ${headers["webhook-signature"]}` };
  assert.equal(verifyNotice(body, several, secret).data.id, action.id);
});

test("a notice that was changed, or has another secret, is refused", () => {
  const refused = { code: "invalid_notice", message: /signature/ };
  assert.throws(
    () => verifyNotice(String(body).replace("held", "approved"), headers, secret),
    refused,
  );
  assert.throws(() => verifyNotice(body, { ...headers, "webhook-id": "other" }, secret), refused);
  assert.throws(() => verifyNotice(body, {}, secret), refused);
  assert.throws(() => verifyNotice(body, headers, newSecret()), refused);
  for (const empty of [undefined, "", "whsec_"]) {
    assert.throws(() => verifyNotice(body, headers, empty), { code: "misconfigured" });
  }
});

for (const minutes of [6, -6]) {
  test(`a notice is refused ${minutes} minutes from its time`, (t) => {
    t.mock.timers.enable({ apis: ["Date"], now: Date.now() + minutes * 60_000 });
    assert.throws(() => verifyNotice(body, headers, secret), {
      code: "invalid_notice",
      message: /clock/,
    });
  });
}
