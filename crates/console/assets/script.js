// Starts every page.

import { attempt, restoreTyped } from "./forms.js";
import { keepPlace, poll } from "./live.js";
import { page, showTimes } from "./page.js";
import { readInvitation } from "./passkeys.js";

const POLL_MS = 2000;

showTimes(document);
document
  .querySelector("nav [aria-current]")
  ?.scrollIntoView({ block: "nearest", inline: "center" });
restoreTyped();
keepPlace();

const joining = document.querySelector("[data-flow=join]");
if (joining) {
  attempt(joining, () => readInvitation(joining));
  // Another invitation differs only in its fragment, for which a browser loads nothing.
  addEventListener("hashchange", () => location.reload());
}

while (page.csrf) {
  const trouble = await poll().catch((error) => error.message);
  Object.assign(document.getElementById("offline"), {
    hidden: !trouble,
    textContent: trouble ?? "",
  });
  showTimes(document);
  await new Promise((done) => setTimeout(done, POLL_MS));
}
