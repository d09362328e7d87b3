// Keeps the counts and the queues current. A card keeps its place, and what is typed in it.

import { announce, ask, page, parse, steadily } from "./page.js";

const MAX_CARDS = 100;
const AHEAD = "wardkey cards ahead";

const list = document.querySelector("[data-live]");
const title = document.title;
/** Counts this page's own answers. What was fetched before one of them is out of date. */
let answers = 0;
let banner;

const fetchPage = async (path) => parse(await (await ask(path)).text());

/** Puts `latest` in the place of `card`, and gives the texts that it has no field for. */
function replace(card, latest) {
  const active = document.activeElement;
  const hadFocus = card.contains(active);
  const { selectionStart, selectionEnd } = active;
  const lost = [];
  latest.style.minHeight = `${card.offsetHeight}px`;
  for (const field of card.querySelectorAll("input:not([type])")) {
    const successor = latest.querySelector(`input[name=${field.name}]`);
    if (successor) successor.replaceWith(field);
    else if (field.value) lost.push(field.value);
  }
  card.replaceWith(latest);
  if (hadFocus) (active.isConnected ? active : latest).focus({ preventScroll: true });
  if (hadFocus && active.isConnected) active.setSelectionRange(selectionStart, selectionEnd);
  return lost;
}

/** Shows the card that the server gave for this page's own answer. */
export function answered(latest) {
  answers++;
  const card = document.getElementById(latest.id);
  for (const field of card.querySelectorAll("input:not([type])")) field.value = "";
  steadily(() => replace(card, latest));
  latest.focus({ preventScroll: true });
  announce(latest.querySelector("footer p")?.textContent ?? "Answered.");
}

function update(card, latest) {
  if (latest.dataset.version === card.dataset.version) return;
  const note = card.querySelector(".unsent") ?? document.createElement("p");
  const lost = replace(card, latest);
  note.className = "unsent";
  if (lost.length > 0)
    note.textContent = `This no longer waits. You had typed: ${lost.join(" / ")}`;
  if (note.textContent) latest.append(note);
}

function replaceParts(fresh) {
  for (const part of document.querySelectorAll("[data-part]")) {
    const latest = fresh.getElementById(part.id);
    if (latest && !latest.isEqualNode(part)) part.replaceWith(latest);
  }
}

/** Loads the parts of the page that a form has changed. */
export async function refreshParts() {
  if (!document.querySelector("[data-part]")) return;
  const fresh = await fetchPage(location.href);
  steadily(() => replaceParts(fresh));
}

/** Brings the queue up to date, and says whether it could. */
async function refreshQueue() {
  const answersBefore = answers;
  const fresh = await fetchPage(location.href);
  const cards = [...list.children];
  const latest = await Promise.all(
    cards.map(async (card) => {
      const listed = fresh.getElementById(card.id);
      return (
        listed ?? (card.dataset.card && (await fetchPage(card.dataset.card)).firstElementChild)
      );
    }),
  );
  if (answers !== answersBefore) return false;
  const isBusy = (card) => card.querySelector("[aria-busy]");
  const added = [...fresh.getElementById(list.id).children]
    .filter((card) => !document.getElementById(card.id) && cards.length < MAX_CARDS)
    .reverse();
  const isWhole = !cards.some(isBusy);
  steadily(() => {
    for (const [at, card] of cards.entries())
      if (latest[at] && !isBusy(card)) update(card, latest[at]);
    list.append(...added);
    replaceParts(fresh);
  });
  if (added.length > 0) announce(`${added.length} more waiting.`);
  return isWhole;
}

const countShown = () => list.querySelectorAll(":scope > :not(.answered)").length;
const countWaiting = () =>
  Number.parseInt(document.querySelector(`[data-count=${list.dataset.live}]`).textContent, 10);
/** How many of those that wait are behind the page's links to older ones. */
let older = list && countWaiting() - countShown();

export async function poll() {
  const pulse = await (await ask("/pulse")).json();
  for (const count of document.querySelectorAll("[data-count]")) {
    count.firstChild.textContent = pulse.counts[count.dataset.count];
    count.hidden = count.firstChild.textContent === "0";
  }
  document.title = pulse.counts.all === "0" ? title : `(${pulse.counts.all}) ${title}`;
  if (pulse.banner !== banner) {
    banner = pulse.banner;
    steadily(() => document.getElementById("halted").replaceChildren(parse(banner)));
  }
  // The server looks at the newest 100, so with more it says nothing of the others.
  for (const line of document.querySelectorAll(".client")) {
    const isAwaited = pulse.awaited.includes(line.closest("article").id);
    if (isAwaited || !pulse.counts.held.endsWith("+"))
      line.toggleAttribute("data-awaited", isAwaited);
  }
  if (!list || document.hidden || pulse.version === page.version || !(await refreshQueue())) return;
  page.version = pulse.version;
  const unlisted = countWaiting() - countShown();
  older = Math.max(0, Math.min(older, unlisted));
  const hint = document.getElementById("unlisted");
  if (hint) hint.hidden = location.search !== "" || unlisted <= older;
}

/** Back leads to the first card that the reader had not passed, wherever that is by then. */
export function keepPlace() {
  if (!list) return;
  history.scrollRestoration = "manual";
  const [arrival] = performance.getEntriesByType("navigation");
  const ahead = arrival?.type === "back_forward" ? JSON.parse(sessionStorage.getItem(AHEAD)) : null;
  const next = [...list.children].find((card) => ahead?.includes(card.id));
  if (next && next !== list.firstElementChild) next.scrollIntoView();
  addEventListener("pagehide", () => {
    const cards = [...list.children].filter((card) => card.getBoundingClientRect().bottom > 0);
    sessionStorage.setItem(AHEAD, JSON.stringify(cards.map((card) => card.id)));
  });
}
