// Pages are rendered by the server. This keeps them fresh, and turns their buttons into calls of the API.
"use strict";

const POLL_MS = 2000;
const TOAST_MS = 6000;
const one = (selector) => document.querySelector(selector);
const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

async function send(method, url, body) {
  const headers = { Authorization: `Bearer ${localStorage.token ?? ""}` };
  const answer = await fetch(url, { method, headers, body: body ? JSON.stringify(body) : undefined }).catch(() => {
    throw new Error("The server did not answer. Look before you try again.");
  });
  const result = await answer.json().catch(() => ({ error: { message: `the server answered ${answer.status}` } }));
  if (answer.ok) return result;
  const message = result.error.message;
  throw Object.assign(new Error(`${message[0].toUpperCase()}${message.slice(1)}.`), { status: answer.status });
}

// Keeping the page fresh

let refreshes = 0;
let isCalling = false;

async function fetchPage() {
  const before = refreshes;
  const answer = await fetch(location.href).catch(() => null);
  if (answer?.status === 401) location.reload();
  const text = answer?.ok ? await answer.text().catch(() => null) : null;
  one("#offline").hidden = Boolean(text);
  document.body.classList.toggle("offline", !text);
  // A page that was asked for before a decision must not replace one from after it.
  return text && before === refreshes ? new DOMParser().parseFromString(text, "text/html") : null;
}

// What the reader has typed, scrolled to or focused stays.
function replace(region, fresh) {
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const kept = [...region.querySelectorAll("textarea, .tail")].map(({ id, value, scrollTop }) => ({ id, value, scrollTop }));
  region.replaceWith(fresh);
  for (const state of kept) Object.assign(document.getElementById(state.id) ?? {}, state);
  const sameRole = (other) => other.id === focused.id && other.href === focused.href && other.dataset.call === focused.dataset.call;
  if (focused) [...fresh.querySelectorAll("a, button, .tail")].find(sameRole)?.focus({ preventScroll: true });
}

async function refresh() {
  refreshes += 1;
  const page = await fetchPage();
  if (!page) return;
  one("#changed").hidden = true;
  replace(one("#sections"), page.querySelector("#sections"));
  replace(one("#main"), page.querySelector("#main"));
  if (document.activeElement === document.body) one("#main").focus({ preventScroll: true });
}

async function poll() {
  const isBusy = () => isCalling || one("#dialog").open;
  const page = !document.hidden && !isBusy() && one("main [data-live]") && (await fetchPage());
  for (const region of page && !isBusy() ? document.querySelectorAll("[data-live]") : []) {
    const fresh = page.getElementById(region.id);
    const isSelected = !getSelection().isCollapsed && getSelection().containsNode(region, true);
    if (!fresh || isSelected || fresh.isEqualNode(region)) continue;
    // A decision must not slide under a pointer that was on its way to another.
    const wouldShift = region.dataset.mark !== fresh.dataset.mark && [region, fresh].every((each) => each.querySelector("[data-call]"));
    if (wouldShift) one("#changed").hidden = false;
    else if (!region.querySelector("button:active, a:active, textarea:focus")) replace(region, fresh);
  }
  setTimeout(poll, POLL_MS);
}

// Telling and asking

let toastTimer;

function toast(text, tone) {
  const box = one("#toast");
  box.textContent = text;
  box.className = tone;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.textContent = ""), tone === "bad" ? 2 * TOAST_MS : TOAST_MS);
}

// Resolves to whether it was confirmed. `field` is the label of a text to ask for; without `yes` it only tells.
// A line is a text, or a list of texts and elements.
function dialog({ title, lines, yes, field, isDanger }) {
  const box = one("#dialog");
  const [confirm, cancel] = box.querySelectorAll("button");
  one("#dialog-title").textContent = title;
  const paragraph = (line) => {
    const made = document.createElement("p");
    made.append(...[line].flat());
    return made;
  };
  one("#dialog-text").replaceChildren(...lines.filter(Boolean).map(paragraph));
  one("#dialog-field").hidden = !field;
  one("#dialog-field span").textContent = field ?? "";
  Object.assign(one("#dialog-field input"), { required: Boolean(field), value: "" });
  Object.assign(confirm, { textContent: yes ?? "Close", className: isDanger ? "danger" : "primary" });
  cancel.hidden = !yes;
  box.returnValue = "";
  box.showModal();
  if (yes && !field) cancel.focus();
  return new Promise((done) => box.addEventListener("close", () => done(box.returnValue === "yes"), { once: true }));
}

const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const listed = (lead, items) =>
  items.length > 0 && `${lead}: ${items.slice(0, 10).join("; ")}${items.length > 10 ? `; and ${items.length - 10} more` : ""}.`;

// To the page of the same kind as this one, in the same scope.
function linkBeside(id, textContent) {
  const scope = new URLSearchParams(location.search).get("scope");
  return Object.assign(document.createElement("a"), { href: id + (scope ? `?${new URLSearchParams({ scope })}` : ""), textContent });
}

// What to say of an answer that is more than "done".
const REPORTS = {
  recheck: ({ total }) => toast(total ? `Rechecked: ${count(total, "record")} changed.` : "Rechecked; nothing changed.", "good"),
  forget: (receipt) =>
    dialog({
      title: "Erased",
      lines: [
        listed("Now in doubt", receipt.in_doubt),
        listed("Still quoted in", receipt.still_quoted_in),
        listed("Out of perdure's reach", receipt.cannot_reach),
      ],
    }),
  start: ({ state, budget_spent }) => {
    if (budget_spent) toast("Its budget is spent, so it does no more work. Its goal is checked again.", "");
    else toast(state === "running" ? "Started." : "It starts as soon as a worker is free.", "good");
  },
  restore: ({ id, label, restored }) =>
    dialog({
      title: `Restored ${count(restored.reverted.length, "path")}`,
      lines: [
        listed("Put back", restored.reverted.map(({ path, change }) => (change === "added" ? `${path} (removed)` : path))),
        listed("Had to be left", Object.entries(restored.left).map(([path, why]) => `${path} (${why})`)),
        listed("Undone, and free to run again", restored.undone.map((action) => action.intent)),
        listed("Not reversed beyond the restored files", restored.not_reversed.map((action) => action.intent)),
        restored.elsewhere > 0 && `Not shown: ${count(restored.elsewhere, "action")} of other agents and scopes.`,
        ["To take this back, restore the checkpoint “", linkBeside(id, label), "”."],
      ],
    }),
};

async function call(element, values = {}) {
  if (isCalling) return;
  const { url, method = "POST", body = {}, done, ask, detail, field, report } = JSON.parse(element.dataset.call);
  const isDanger = element.classList.contains("danger");
  if (ask && !(await dialog({ title: ask, lines: [detail], yes: element.textContent, field: field?.[1], isDanger }))) return;
  if (field) values[field[0]] = one("#dialog-field input").value;
  isCalling = true;
  element.setAttribute("aria-busy", "true");
  try {
    const result = await send(method, url, body && { ...body, ...values });
    element.reset?.();
    await refresh();
    if (report) REPORTS[report](result);
    else toast(done ?? result.message, "good");
  } catch (error) {
    if (error.status === 401) return location.assign("/sign-in");
    if (error.status === 409) await refresh();
    toast(error.message, "bad");
  } finally {
    isCalling = false;
    element.removeAttribute("aria-busy");
  }
}

// Signing in

async function signIn(key, { isLink = false } = {}) {
  const enter = () => (location.pathname === "/sign-in" ? location.replace("/") : location.reload());
  try {
    localStorage.token = (await send("POST", "/sign-in", { key })).token;
    enter();
  } catch (error) {
    // A link that was used already is no trouble to the browser that used it.
    if (isLink && localStorage.token) return signIn(localStorage.token).then(() => (one("#refused").textContent &&= error.message));
    one("#refused").textContent = error.message;
  }
}

function followLink() {
  const code = location.pathname === "/sign-in" && location.hash.slice(1);
  if (!code) return;
  history.replaceState(null, "", "/sign-in");
  signIn(code, { isLink: true });
}

async function signOut() {
  try {
    await send("POST", "/sign-out", { key: localStorage.token ?? "" });
  } catch (error) {
    // Only the server can end the cookie and the token, and the token is needed to try again.
    return toast(`You are still signed in. ${error.status ? error.message : "The server did not answer; try again when it is back."}`, "bad");
  }
  localStorage.removeItem("token");
  location.assign("/sign-in");
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  if (root.dataset.theme === system) localStorage.removeItem("theme");
  else localStorage.theme = root.dataset.theme;
}

addEventListener("click", ({ target, detail: clicks }) => {
  const button = target.closest("button");
  // After the first half of a double click, another decision may be where this one was.
  if (button?.dataset.call && clicks < 2) call(button);
  else if (button?.matches("#changed")) refresh();
  else if (button?.matches("[data-theme-switch]")) switchTheme();
  else if (button?.matches("[data-sign-out]")) signOut();
});

addEventListener("submit", (event) => {
  const form = event.target;
  if (form.id === "sign-in") signIn(one("#key").value);
  else if (form.dataset.call) call(form, Object.fromEntries(new FormData(form)));
  else return;
  event.preventDefault();
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, textarea, select") || !one("[type=search]")) return;
  event.preventDefault();
  one("[type=search]").focus();
});

addEventListener("hashchange", followLink);
addEventListener("DOMContentLoaded", () => {
  followLink();
  one(".tabs [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
  if (one("#main")) setTimeout(poll, POLL_MS);
});
