// Joining, signing in and signing an approval.

import { ask } from "./page.js";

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

export async function sign(challenge, rpId, credential) {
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

export async function readInvitation(form) {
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

/** Leaves for the page that was asked for before the sign-in. */
function goOn() {
  const next = new URL(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
  location.replace(next.origin === location.origin ? next : "/");
}

export const flows = {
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
    goOn();
  },

  async signIn() {
    const { knock, challenge, site } = await (await ask("/sign-in/challenge", {})).json();
    await ask("/sign-in", { knock, ...(await sign(challenge, site)) });
    goOn();
  },
};
