// Every text reaches the page through `textContent`, so no message can become markup.
const STATES = {
  confirm: { label: "Please confirm this refund", choices: { Confirm: true, "No, thanks": false } },
  review: { label: "Waiting for our team. We’ll answer here.", choices: { Withdraw: false } },
  paid: { label: "Refunded", choices: {} },
  stopped: { label: "Not completed", choices: {} },
};
const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });
const find = (selector) => document.querySelector(selector);
const [log, draft, input] = [find("#log"), find("#draft"), find("input")];
let shown = [];

const updates = new EventSource("/transcript");
updates.onopen = () => showConnection("Online");
updates.onerror = () => showConnection("Reconnecting…");
updates.onmessage = ({ data }) => show(JSON.parse(data));

find("form").onsubmit = (event) => {
  event.preventDefault();
  if (input.value.trim()) say(input.value);
};
for (const suggestion of document.querySelectorAll("nav button")) {
  suggestion.onclick = () => say(suggestion.textContent);
}

async function say(text) {
  input.value = "";
  draft.textContent = text;
  draft.hidden = false;
  draft.scrollIntoView();
  if (!(await post("/messages", { text }))) input.value ||= text;
  draft.hidden = true;
}

async function post(path, body) {
  const headers = { "content-type": "application/json" };
  const sent = fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
  const isDone = await sent.then((response) => response.ok).catch(() => false);
  find("#problem").textContent = isDone ? "" : "That didn’t go through. Please try again.";
  return isDone;
}

function showConnection(text) {
  find("#connection").textContent = text;
}

/** Replaces only the entries that changed, so that a screen reader announces only those. */
function show(entries) {
  const next = entries.map((entry) => JSON.stringify(entry));
  if (next.length > shown.length) draft.hidden = true;
  for (const [index, entry] of entries.entries()) {
    if (next[index] === shown[index]) continue;
    const element = entry.from ? bubble(entry) : card(entry);
    if (log.children[index]) log.children[index].replaceWith(element);
    else log.append(element);
  }
  while (log.children.length > entries.length) log.lastChild.remove();
  shown = next;
  find("#scroller").scrollTop = find("#scroller").scrollHeight;
}

function bubble({ from, text }) {
  const element = document.createElement("p");
  element.className = `bubble ${from}`;
  element.textContent = text;
  return element;
}

function card({ order, amount, state, approvalId }) {
  const element = find("#refund").content.firstElementChild.cloneNode(true);
  element.className = state;
  element.querySelector("h2").textContent = `Refund for order ${order}`;
  element.querySelector(".amount").textContent = dollars.format(amount);
  element.querySelector(".state").textContent = STATES[state].label;
  for (const [label, approved] of Object.entries(STATES[state].choices)) {
    const button = document.createElement("button");
    button.textContent = label;
    button.classList.toggle("primary", approved);
    button.onclick = async () => {
      button.disabled = true;
      await post("/answers", { approvalId, approved });
      button.disabled = false;
    };
    element.querySelector(".choices").append(button);
  }
  return element;
}
