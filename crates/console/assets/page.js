// What the other scripts share. All HTML comes from the server, which has escaped it. No script builds any.

/** How long a button that has just moved cannot be pressed. */
const SETTLE_MS = 600;

export const page = document.body.dataset;

export async function ask(path, body) {
  const headers = { "content-type": "application/json", "x-wardkey-csrf": page.csrf ?? "" };
  const init = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, init).catch(() => {
    throw new Error("The server cannot be reached. Load the page again to see what happened.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  showTimes(template.content);
  return template.content;
}

export function announce(words) {
  document.getElementById("status").textContent = words;
}

export function showTimes(root) {
  for (const time of root.querySelectorAll("time:not([title])")) {
    const at = new Date(time.dateTime);
    const day = at.toDateString() === new Date().toDateString() ? {} : { dateStyle: "medium" };
    time.title = time.textContent;
    time.textContent = at.toLocaleString(undefined, { ...day, timeStyle: "medium" });
  }
  for (const badge of root.querySelectorAll("[data-left]")) {
    badge.dataset.end ??= Date.now() + badge.dataset.left * 1000;
    const seconds = Math.max(0, (badge.dataset.end - Date.now()) / 1000);
    const units = [
      [86400, "days"],
      [3600, "h"],
      [60, "min"],
    ];
    const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
    badge.textContent = `${Math.floor(seconds / size)} ${unit} left`;
  }
}

let pointer = { clientX: innerWidth / 2, clientY: innerHeight / 2 };
addEventListener("pointermove", (event) => {
  pointer = event;
});

function buttonPlaces() {
  const places = new Map();
  for (const button of document.querySelectorAll("form[data-post] button:not([hidden])")) {
    const { x, y } = button.getBoundingClientRect();
    const name = `${button.closest("article")?.id} ${button.form.dataset.post} ${button.value}`;
    places.set(name, { button, x, y });
  }
  return places;
}

/**
 * Makes a change that the reader did not ask for. The card under the pointer stays where it is, and
 * a button that moves all the same cannot be pressed for a moment.
 */
export function steadily(change) {
  const anchor = document.elementFromPoint(pointer.clientX, pointer.clientY)?.closest("article");
  const top = anchor?.getBoundingClientRect().top;
  const before = buttonPlaces();
  change();
  const moved = anchor && document.getElementById(anchor.id);
  if (moved) scrollBy(0, moved.getBoundingClientRect().top - top);
  for (const [name, { button, x, y }] of buttonPlaces()) {
    const was = before.get(name);
    if (!was || Math.hypot(was.x - x, was.y - y) < 4) continue;
    button.disabled = true;
    setTimeout(() => {
      button.disabled = false;
    }, SETTLE_MS);
  }
}
