import assert from "node:assert/strict";
import { test } from "node:test";
import { noEffect, Wardkey } from "wardkey-client";
import { cases, serve } from "./wardkey.js";

const server = await serve();

const steps = {
  attempt,
  review: ({ action }, { decision }) => server.review(action.id, decision),
  confirm: ({ session, action }) => session.confirm(action.id),
  decline: ({ session, action }) => session.decline(action.id),
  restart: (state) => Object.assign(state, { session: open(state.key) }),
  subagent: (state) => Object.assign(state, { session: state.session.subagent() }),
  note_user: ({ session }, { text }) => session.noteUser([text]),
  note_history: ({ session }, { text }) => session.noteHistory([text]),
  note_unclaimed: ({ session }, { text }) => session.noteUnclaimed(text),
  note_untrusted: ({ session }, { text }) => session.noteUntrusted(text),
};

for (const [index, { name, steps: script, states }] of cases.entries()) {
  test(name, async () => {
    const agent = `agent-${index}`;
    const key = await server.newKey(agent, "agent");
    const state = { key, session: open(key) };
    for (const step of script) await steps[step.do](state, step);

    const listed = await server.listActions({ agent });
    const actions = await Promise.all(listed.map(({ id }) => server.getAction(id)));
    assert.deepEqual(
      actions.map((action) => action.state),
      states,
    );
    assert.doesNotMatch(JSON.stringify(actions), /hunter2/);
  });
}

function open(key) {
  return new Wardkey({ key }).session("chat", { run: "turn" });
}

async function attempt(state, step) {
  const entered = [];
  const error = new RangeError("hunter2");
  const approved = step.approved ? state.action.id : undefined;
  const call = { tool: step.tool, arguments: step.arguments, callId: step.call_id, approved };
  const attempted = state.session.attempt(call, (args) => {
    entered.push(args);
    if (step.throws) throw step.throws === "no_effect" ? noEffect(error) : error;
    return { ok: true };
  });

  if (step.is === "threw") {
    await assert.rejects(attempted, (thrown) => thrown === error);
  } else {
    const outcome = await attempted;
    state.action = outcome.action;
    if (outcome.status === "returned") {
      assert.deepEqual(
        [outcome.isRecorded ? "recorded" : "ran", outcome.result],
        [step.is, { ok: true }],
      );
    } else {
      assert.deepEqual([outcome.status, outcome.message], [step.is, outcome.action.message]);
      assert.ok(outcome.message.includes(step.message ?? ""));
    }
  }
  assert.deepEqual(entered, ["ran", "threw"].includes(step.is) ? [step.arguments] : []);
}
