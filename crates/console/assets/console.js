// All HTML comes from the server, which has escaped it. This file builds none.

const POLL_MS = 2000;
const MAX_CARDS = 100;
const SEPARATOR = "\u001e";
const page = document.body.dataset;

async function ask(path, body) {
  const headers = { "content-type": "application/json", "x-wardkey-csrf": page.csrf ?? "" };
  const init = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, init).catch(() => {
    throw new Error("The server cannot be reached. Load the page again to see what happened.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  showTimes(template.content);
  return template.content;
}

function announce(words) {
  document.getElementById("status").textContent = words;
}

// Passkeys

const fromHex = (digits) =>
  Uint8Array.from(digits.match(/../g), (pair) => Number.parseInt(pair, 16));
const fromBase64 = (text) =>
  Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const toBase64 = (buffer) =>
  btoa(String.fromCharCode(...new Uint8Array(buffer)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

async function usePasskey(method, publicKey) {
  if (!window.PublicKeyCredential)
    throw new Error("This browser cannot use passkeys on this page.");
  return navigator.credentials[method]({ publicKey }).catch((error) => {
    throw new Error(
      error.name === "NotAllowedError"
        ? "The passkey was not used, so nothing changed."
        : error.message,
    );
  });
}

async function sign(challenge, rpId, credential) {
  const allowCredentials = credential ? [{ type: "public-key", id: fromBase64(credential) }] : [];
  const options = {
    challenge: fromHex(challenge),
    rpId,
    allowCredentials,
    userVerification: "required",
  };
  const { response } = await usePasskey("get", options);
  const ceremony = {
    client_data: toBase64(response.clientDataJSON),
    authenticator_data: toBase64(response.authenticatorData),
  };
  const handle = new TextDecoder().decode(response.userHandle ?? undefined);
  return { handle, assertion: { ceremony, signature: toBase64(response.signature) } };
}

let invitation;

async function readInvitation(form) {
  const token = location.hash.slice(1);
  invitation = { token, ...(await (await ask("/join/invitation", { token })).json()) };
  document.getElementById("role").textContent = invitation.role;
  Object.assign(form.elements.name, {
    value: invitation.name ?? "",
    readOnly: invitation.name !== null,
  });
  form.querySelector("fieldset").hidden = false;
  (invitation.name === null ? form.elements.name : form.querySelector("button")).focus();
}

const flows = {
  async join({ name }) {
    const { response, rawId } = await usePasskey("create", {
      challenge: fromHex(invitation.challenge),
      rp: { id: invitation.site, name: "Wardkey" },
      user: { id: new TextEncoder().encode(invitation.handle), name, displayName: name },
      pubKeyCredParams: invitation.algorithms.map((alg) => ({ type: "public-key", alg })),
      authenticatorSelection: { residentKey: "required", userVerification: "required" },
    });
    await ask("/join", {
      token: invitation.token,
      name,
      credential: toBase64(rawId),
      algorithm: response.getPublicKeyAlgorithm(),
      public_key: toBase64(response.getPublicKey()),
      ceremony: {
        client_data: toBase64(response.clientDataJSON),
        authenticator_data: toBase64(response.getAuthenticatorData()),
      },
    });
    location.replace("/");
  },

  async signIn() {
    const { knock, challenge, site } = await (await ask("/sign-in/challenge", {})).json();
    await ask("/sign-in", { knock, ...(await sign(challenge, site)) });
    const next = new URL(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
    location.replace(next.origin === location.origin ? next : "/");
  },
};

// Forms

async function post(form, fields, { challenge, confirm: question = form.dataset.confirm }) {
  if (question && !confirm(question)) return;
  if (challenge) fields.assertion = (await sign(challenge, page.site, page.credential)).assertion;
  const response = await ask(form.dataset.post, fields);
  if (form.dataset.into) return pour(response, document.getElementById(form.dataset.into));
  if (!form.closest("[data-live]")) return location.reload();
  const card = parse(await response.text()).firstElementChild;
  document.getElementById(card.id).replaceWith(card);
  card.focus({ preventScroll: true });
  announce(card.querySelector("footer p")?.textContent ?? "Answered.");
}

/** Shows each piece of an answer as it arrives. */
async function pour(response, target) {
  target.replaceChildren();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const pieces = (rest + read.value).split(SEPARATOR);
    rest = pieces.pop();
    target.append(...pieces.map(parse));
  }
  target.append(parse(rest));
}

async function attempt(form, work) {
  const alert = form.querySelector("[role=alert]");
  alert.textContent = "";
  form.ariaBusy = "true";
  await work().catch((error) => {
    alert.textContent = error.message;
  });
  form.ariaBusy = null;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.post && !form.dataset.flow) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  const fields = Object.fromEntries(new FormData(form, event.submitter));
  attempt(
    form,
    () => flows[form.dataset.flow]?.(fields) ?? post(form, fields, event.submitter?.dataset ?? {}),
  );
});

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
});

// Times

function showTimes(root) {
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

// The live inbox. No card moves, since a reviewer may be about to press one of its buttons.

async function refresh(list) {
  const fresh = parse(await (await ask(location.href)).text()).getElementById(list.id);
  for (const card of list.querySelectorAll(":scope > *")) {
    const listed = fresh.querySelector(`#${card.id}`);
    if (!listed && card.matches(".answered")) continue;
    const latest = listed ?? parse(await (await ask(card.dataset.card)).text()).firstElementChild;
    if (latest.dataset.version === card.dataset.version || card.querySelector("[aria-busy]"))
      continue;
    latest.style.minHeight = `${card.offsetHeight}px`;
    for (const field of latest.querySelectorAll("input:not([type=hidden])")) {
      field.value = card.querySelector(`[name=${field.name}]`)?.value ?? "";
    }
    const hadFocus = card.contains(document.activeElement);
    card.replaceWith(latest);
    if (hadFocus) latest.focus({ preventScroll: true });
  }
  const added = [...fresh.children].filter((card) => !document.getElementById(card.id)).reverse();
  if (added.length === 0 || list.children.length >= MAX_CARDS) return;
  list.append(...added);
  announce(`${added.length} more to approve.`);
}

const countShown = () => document.querySelectorAll("[data-live] > :not(.answered)").length;
/** How many of those that wait are behind the page's links to older ones. */
let older = page.held - countShown();

async function poll(title) {
  const { held, awaited, events } = await (await ask("/pulse")).json();
  const count = document.getElementById("held");
  count.firstChild.textContent = held < 100 ? held : "99+";
  count.hidden = held === 0;
  document.title = held === 0 ? title : `(${count.firstChild.textContent}) ${title}`;
  // The server looks at the newest 100, so with more it says nothing of the others.
  for (const line of document.querySelectorAll(".client")) {
    const isAwaited = awaited.includes(line.closest("article").id);
    if (isAwaited || held < 100) line.toggleAttribute("data-awaited", isAwaited);
  }
  const list = document.querySelector("[data-live]");
  if (list && !document.hidden && String(events) !== page.events) {
    await refresh(list);
    page.events = events;
    const unlisted = held - countShown();
    older = Math.max(0, Math.min(older, unlisted));
    document.getElementById("unlisted").hidden = location.search !== "" || unlisted <= older;
  }
}

showTimes(document);
document
  .querySelector("nav [aria-current]")
  ?.scrollIntoView({ block: "nearest", inline: "center" });
const joining = document.querySelector("[data-flow=join]");
if (joining) attempt(joining, () => readInvitation(joining));
for (
  const title = document.title;
  page.csrf;
  await new Promise((done) => setTimeout(done, POLL_MS))
) {
  const trouble = await poll(title).catch((error) => error.message);
  Object.assign(document.getElementById("offline"), {
    hidden: !trouble,
    textContent: trouble ?? "",
  });
  showTimes(document);
}
