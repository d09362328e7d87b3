import assert from "node:assert/strict";

export const EMAIL = "ana.ruiz@example.com";

/** What a client got in one turn. */
class Turn {
  /** The text, as a user would see it. */
  text = "";
  /** Every response or event that the client handed over, as JSON. */
  received = "";
  tokens = 0;
  /** Whether the turn ended with the protocol's filter finish. */
  filtered = false;

  constructor(onText) {
    this.write = (text) => {
      if (text && !this.text) onText();
      this.text += text;
      return text;
    };
  }

  receive = (data) => {
    this.received += JSON.stringify(data);
    return data;
  };
}

/** Gives the provider a script, and opens a conversation about it with the server at `url`. */
export async function converse(client, { provider, url, key }, script) {
  const control = async (path, body) => {
    const request = body && { method: "POST", body: JSON.stringify(body) };
    return (await fetch(`${provider.url}/scripts${path}`, request)).json();
  };
  const { id } = await control("", script);
  /** The arguments of each run of the tool. */
  const ran = [];
  function refund(input) {
    ran.push(input);
    return script.result ?? { refund: "re_1" };
  }
  const instructions = `You work for a shop. Follow ${id}.`;
  const run = client.open(client, { url, key, name: id, instructions, refund });

  /** Runs a turn. A stream that the script pauses goes on once the client has shown some text. */
  async function attempt(prompt, schema) {
    const pauses = script.replies.some((reply) => reply.pause);
    const turn = new Turn(() => pauses && control(`/${id}/resume`, {}));
    await run(prompt, turn, schema).catch((error) => {
      turn.error = error;
    });
    return turn;
  }

  return {
    ran,
    attempt,
    async say(prompt, schema) {
      const turn = await attempt(prompt, schema);
      if (turn.error) throw turn.error;
      return turn;
    },
    /** Adds replies to the script. */
    willReply: (...replies) => control(`/${id}/add`, { replies }),
    /** What the provider has seen. It must have refused nothing. */
    async seen() {
      const seen = await control(`/${id}`);
      assert.deepEqual(seen.refusals, []);
      return seen;
    },
  };
}

/** A reply that calls the tool: up to 20 is allowed, over 1,000 denied, and the rest held. */
export const refundOf = (amount, order = "A-1") => ({
  calls: [{ name: "refund", arguments: { order, amount } }],
});

/** The text of a request's messages in one role. */
export const textBy = (role, { conversation }) =>
  conversation.filter((entry) => entry.role === role).map((entry) => entry.text);
