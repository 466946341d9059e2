// Keeps the page current by changing only what differs, and sends its forms. A page that is not current says so.
// The session's secret is kept for this origin alone, port included, and goes in a header with each request.
const EVERY_MS = 2000, HIDDEN_MS = 10000, PATIENCE_MS = 10000, HOLD_MS = 3000;
const SESSION = `streamdet ${new URL(".", location).pathname}`;
const banner = document.getElementById("banner"), toast = document.getElementById("toast");
let turn = 0; // Only the newest request for a page may show its answer.
let shownUrl = null; // The address that the page was last drawn for.
let pressedAt = -Infinity;

function ask(url, options) {
  const session = localStorage.getItem(SESSION);
  return fetch(url, { ...options, headers: session ? { "Streamdet-Session": session } : {} });
}

function say({ message, tone }) {
  toast.hidden = false;
  toast.className = tone;
  toast.firstElementChild.textContent = message;
}

function warn(reason) {
  const asOf = document.getElementById("page").dataset.asOf;
  const message = reason && `${reason} ${asOf ? `This page is as it was at ${asOf}. ` : ""}Trying again.`;
  document.body.classList.toggle("stale", Boolean(reason));
  if (banner.textContent !== message) banner.textContent = message;
  if (reason && !document.title.startsWith("No answer")) document.title = `No answer · ${document.title}`;
}

function morph(fresh, sameUrl) {
  const focused = document.activeElement;
  Idiomorph.morph(document.getElementById("page"), fresh.getElementById("page"), {
    callbacks: {
      beforeNodeMorphed(old, next) {
        if (old.dataset?.plot && old.id === next.id) {
          if (old.dataset.plot !== next.dataset.plot) old.dataset.plot = next.dataset.plot;
          if (!sameUrl) old.select?.(null);
          return false;
        }
        return !(sameUrl && old.hasAttribute?.("data-keep") && old.id === next.id); // It holds what was typed.
      },
      beforeAttributeUpdated: (name, element) => !(name === "open" && element.matches("details")),
    },
  });
  if (focused.isConnected && document.activeElement !== focused) focused.focus({ preventScroll: true });
  document.title = fresh.title;
  const icon = document.querySelector("link[rel=icon]"), wanted = fresh.querySelector("link[rel=icon]");
  if (icon.href !== wanted.href) icon.href = wanted.href;
}

// Returns whether the page was drawn.
async function refresh() {
  const mine = ++turn, url = location.href;
  try {
    const reply = await ask(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    // Between a press and its release, nothing may move: the click would be lost, or land on something else.
    while (performance.now() - pressedAt < HOLD_MS) await new Promise((resolve) => setTimeout(resolve, 30));
    if (mine !== turn) return false;
    if (reply.status >= 500 || !fresh.getElementById("page")) {
      warn("The detector is not answering.");
      return false;
    }
    morph(fresh, url === shownUrl);
    shownUrl = url;
    warn("");
    return true;
  } catch {
    if (mine === turn) warn("The server is not answering.");
    return false;
  }
}

async function go(url, stay) {
  history.pushState(null, "", url);
  toast.hidden = true;
  if (!(await refresh()) || stay) return;
  scrollTo(0, 0);
  document.getElementById("main").focus({ preventScroll: true });
}

// Does `work` for a control, once at a time, and tells of a refusal.
async function busy(control, work) {
  if (control.classList.contains("busy")) return;
  control.classList.add("busy");
  document.body.classList.add("working");
  try {
    await work();
  } catch (error) {
    const lost = "The server did not answer. Look at the page before you try again: the change may have been made.";
    say({ message: error instanceof TypeError ? lost : error.message, tone: "bad" });
  } finally {
    control.classList.remove("busy");
    document.body.classList.remove("working");
  }
}

async function accepted(url, options) {
  const reply = await ask(url, options);
  if (reply.ok) return reply;
  const isOurs = reply.headers.get("Content-Type") === "application/json";
  throw new Error(isOurs ? (await reply.json()).message : `Refused (${reply.status}): ${await reply.text()}`.slice(0, 200));
}

async function post(url, data) {
  const file = data.get("file");
  if (file) url += `?${new URLSearchParams({ source: data.get("source"), name: file.name })}`;
  return (await accepted(url, { method: "POST", body: file ?? new URLSearchParams(data) })).json();
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target, button = event.submitter, data = new FormData(form, button);
  const url = button?.getAttribute("formaction") ?? form.getAttribute("action");
  if ((button?.getAttribute("formmethod") ?? form.getAttribute("method")) !== "post") {
    const given = [...data].filter(([name, value]) => value || name === "source");
    return go(`${url}?${new URLSearchParams(given)}`, true);
  }
  if (shownUrl !== location.href) {
    return say({ message: "This is still the page that you came from. Wait until the new one has loaded.", tone: "bad" });
  }
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  busy(form, async () => {
    const card = form.closest(".card");
    say({ message: "Working…", tone: "" });
    const said = await post(url, data);
    if (url === "sign-out") localStorage.removeItem(SESSION);
    await refresh();
    say(said);
    if (document.activeElement === document.body) {
      // Its button has gone, and the keyboard goes on from where that was.
      const near = card?.isConnected ? card.querySelector("a[href], button") : null;
      (near ?? document.getElementById("main")).focus({ preventScroll: true });
    }
  });
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link?.isConnected || link.protocol === "blob:" || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (!link.download) return go(link.href, link.hasAttribute("data-stay"));
  busy(link, async () => {
    const href = URL.createObjectURL(await (await accepted(link.href)).blob());
    Object.assign(document.createElement("a"), { href, download: link.download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  });
});

async function signIn() {
  const link = location.hash.slice(1);
  if (!location.pathname.endsWith("/sign-in") || !link) return;
  history.replaceState(null, "", "sign-in");
  await busy(toast, async () => {
    localStorage.setItem(SESSION, (await post("sign-in", new URLSearchParams({ link }))).session);
    location.replace("./");
  });
}

toast.lastElementChild.addEventListener("click", () => (toast.hidden = true));
addEventListener("keydown", (event) => event.key === "Escape" && (toast.hidden = true));
addEventListener("pointerdown", () => (pressedAt = performance.now()));
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (pressedAt = -Infinity));
addEventListener("popstate", () => location.hash || refresh());
addEventListener("hashchange", signIn);
document.addEventListener("visibilitychange", () => document.hidden || refresh());

// The browser fetched this page without the session, so one who has signed in gets it again at once.
await signIn();
if (localStorage.getItem(SESSION)) {
  document.body.classList.add("arriving");
  await refresh();
  document.body.classList.remove("arriving");
} else {
  shownUrl = location.href;
}
for (let seen = turn; ; seen = turn) {
  // A hidden tab goes on, so that its title can show an alarm.
  await new Promise((resolve) => setTimeout(resolve, document.hidden ? HIDDEN_MS : EVERY_MS));
  if (seen === turn) await refresh();
}
