// Posts forms, each once, and keeps what is typed in the others.

import { answered, refreshParts } from "./live.js";
import { ask, page, parse } from "./page.js";
import { flows, sign } from "./passkeys.js";

const SEPARATOR = "\u001e";
const TYPED = "wardkey typed";

/** The forms whose text has changed since they were sent. */
const edited = new WeakSet();

function question(form, fields, button) {
  const { confirm: words, confirmField, confirmBlank } = form.dataset;
  if (!confirmField) return button.confirm ?? words;
  return words.replace("{}", () => fields[confirmField].trim() || confirmBlank);
}

async function post(form, fields, button) {
  const words = question(form, fields, button);
  if (words && !confirm(words)) return;
  if (button.challenge) {
    fields.assertion = (await sign(button.challenge, page.site, page.credential)).assertion;
  }
  const target = document.getElementById(form.dataset.into);
  if (!("once" in form.dataset)) target?.replaceChildren();
  edited.delete(form);
  const response = await ask(form.dataset.post, fields);
  if (target) {
    if ("once" in form.dataset) form.reset();
    await pour(response, target, form);
    return refreshParts();
  }
  if (form.closest("[data-live]")) return answered(parse(await response.text()).firstElementChild);
  keepTyped(form);
  if (form.dataset.then) location.assign(form.dataset.then);
  else location.reload();
  // The form stays busy until the page has gone.
  await new Promise(() => {});
}

/** Shows each piece of an answer as it arrives, until the text of its `form` changes. */
async function pour(response, target, form) {
  target.replaceChildren();
  const show = "latest" in target.dataset ? "replaceChildren" : "append";
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    if (edited.has(form)) return reader.cancel();
    const pieces = (rest + read.value).split(SEPARATOR);
    rest = pieces.pop();
    for (const piece of pieces) target[show](parse(piece));
  }
  if (!edited.has(form)) target.append(parse(rest));
}

export async function attempt(form, work) {
  const alert = form.querySelector("[role=alert]");
  alert.textContent = "";
  form.ariaBusy = "true";
  await work().catch((error) => {
    alert.textContent = error.message;
  });
  form.ariaBusy = null;
}

const textFields = () => document.querySelectorAll("form[data-post] input:not([type])");
const nameOf = (field) =>
  `${location.pathname} ${field.form.dataset.post} ${field.form.dataset.into} ${field.name}`;

/** Saves what is typed in any form but `sent`, for when this page is loaded again. */
function keepTyped(sent) {
  const typed = [...textFields()].filter((field) => field.form !== sent && field.value);
  sessionStorage.setItem(TYPED, JSON.stringify(typed.map((field) => [nameOf(field), field.value])));
}

export function restoreTyped() {
  const typed = new Map(JSON.parse(sessionStorage.getItem(TYPED)));
  sessionStorage.removeItem(TYPED);
  for (const field of textFields()) field.value ||= typed.get(nameOf(field)) ?? "";
}

/** Gives each day of a search the reader's offset from UTC, at its start or at its end. */
function setZones(form) {
  for (const zone of form.querySelectorAll("[data-zone-of]")) {
    const { name, value } = form.elements[zone.dataset.zoneOf];
    const moment = new Date(`${value}T${name === "until" ? "23:59" : "00:00"}`);
    zone.value = value ? moment.getTimezoneOffset() : "";
  }
}

function save(text, name) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.post && !form.dataset.flow) return setZones(form);
  event.preventDefault();
  if (form.ariaBusy) return;
  const fields = Object.fromEntries(new FormData(form, event.submitter));
  attempt(
    form,
    () => flows[form.dataset.flow]?.(fields) ?? post(form, fields, event.submitter?.dataset ?? {}),
  );
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button");
  // The second half of a double click may land on a button that nobody has read.
  if (button?.form && event.detail > 1) return event.preventDefault();
  if (button?.dataset.save)
    save(button.form.elements[button.dataset.save].value, button.dataset.name);
  if (!button?.matches("[data-copy]")) return;
  await navigator.clipboard.writeText(button.previousElementSibling.textContent);
  button.textContent = "Copied";
});

// A result is of the text as it was sent. A secret stays, since it cannot be shown again.
document.addEventListener("input", ({ target: { form } }) => {
  if (!form?.dataset.into || "once" in form.dataset) return;
  edited.add(form);
  document.getElementById(form.dataset.into).replaceChildren();
});
