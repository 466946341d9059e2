// Fetches this page again and swaps in what changed. A page that is not current always says so.
"use strict";
const EVERY_MS = 2000, PATIENCE_MS = 8000;
const main = document.querySelector("main"), banner = document.getElementById("banner");
let heard = new Date();

function show(fresh) {
  const before = [...main.children], after = [...fresh.children];
  if (before.length !== after.length) return main.replaceChildren(...after);
  before.forEach((part, i) => part.isEqualNode(after[i]) || part.replaceWith(after[i]));
}

function say(state, message) {
  document.body.className = state;
  if (banner.textContent !== message) banner.textContent = message;
}

async function refresh() {
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!page.getElementById("banner")) throw new Error("A proxy answered in the server's place.");
    if (getSelection().type === "Range") return say("paused", "Paused while text is selected.");
    show(page.querySelector("main"));
    heard = new Date();
    say("", "");
  } catch {
    say("gone", `The server is not answering. This page is as it was at ${heard.toLocaleString()}. Trying again.`);
  }
}

(async () => {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
    if (!document.hidden) await refresh();
  }
})();
