// The tabs, what the URL's hash shows in them, and their scrolling.

import { byId, showError, fetchText, keepingFocus, latestOnly, session } from "./shared.js";

const narrow = matchMedia("(width < 56rem)"); // the chat is then a tab too
const NEAR = 40; // pixels from the end, within which a pane follows what is added
const scrollerOf = (name) => byId(`${name}-pane`).querySelector(".scroller");
let shown = "loop";
let version; // the seq of the last event that changed the views

// Tabs

export function select(tab) {
  for (const other of tab.parentElement.children) {
    other.ariaSelected = other === tab;
    other.tabIndex = other === tab ? 0 : -1;
    byId(other.getAttribute("aria-controls")).hidden = other !== tab;
  }
}

document.addEventListener("keydown", ({ key, target, altKey, metaKey }) => {
  if (target.role !== "tab" || altKey || metaKey) return;
  const tabs = [...target.parentElement.children].filter((tab) => tab.checkVisibility());
  const place = tabs.indexOf(target);
  const next = { ArrowRight: tabs[place + 1] ?? tabs[0], ArrowLeft: tabs.at(place - 1), Home: tabs[0], End: tabs.at(-1) }[key];
  next?.focus();
  next?.click();
});

export function route() {
  const hash = location.hash.slice(1);
  const [kind] = hash.split("-");
  const target = session && ["turn", "step", "summary"].includes(kind);
  shown = kind === "loop" || byId(`${kind}-view`) ? kind : target || !narrow.matches ? "loop" : "chat";
  select(byId(`${shown}-tab`));
  if (!narrow.matches) byId("chat-pane").hidden = false;
  byId("chat-pane").role = narrow.matches ? "tabpanel" : null;
  // The tabs come just before their panes, or the Tab key would go through the whole chat on its way there.
  const first = byId(narrow.matches ? "chat-pane" : "loop-pane");
  if (first.previousElementSibling !== byId("tabs")) first.before(byId("tabs"));
  document.querySelector(".pointed")?.classList.remove("pointed");
  byId("nowhere")?.replaceChildren();
  load();
  return target && reveal(hash).catch(showError);
}

/** Scroll to a turn or a card, after unfolding it and those that it is in. */
async function reveal(id) {
  const { cards, missing } = byId(id) ? { cards: [id] } : JSON.parse(await fetchText(`/s/${session}/way?to=${encodeURIComponent(id)}`));
  const isWanted = () => location.hash === `#${id}`;
  if (missing && isWanted()) byId("nowhere").textContent = missing;
  for (const card of cards) if (byId(card)?.dataset.rest) await unfold(byId(card));
  if (!isWanted() || !byId(id)) return;
  byId(id).classList.add("pointed");
  holdInView(byId(id), "start");
}

// The cards around a target change their height as they unfold and are first painted, which would push it out of sight.

const HOLD_MS = 5000;
let held = null;

export function holdInView(element, block) {
  following.delete(scrollerOf("loop"));
  held = { element, block, until: Date.now() + HOLD_MS };
  element.scrollIntoView({ block });
}

const holder = new ResizeObserver(() => held?.until > Date.now() && held.element.scrollIntoView({ block: held.block }));
holder.observe(scrollerOf("loop"));
holder.observe(scrollerOf("loop").firstElementChild);
for (const type of ["wheel", "pointerdown", "keydown"]) addEventListener(type, () => (held = null), { capture: true, passive: true });

export async function go(hash) {
  if (location.hash !== `#${hash}`) history.pushState(null, "", `#${hash}`);
  await route();
  document.querySelector(".pointed a")?.focus({ preventScroll: true });
}

/** Like `go`, but the focus and the browser's history stay as they are. */
export function pointAt(hash) {
  history.replaceState(null, "", `#${hash}`);
  return route();
}

addEventListener("popstate", route);
narrow.onchange = route;
document.addEventListener("change", ({ target }) => target.matches("select[data-go]") && go(target.value));
document.addEventListener("click", (event) => {
  const link = event.target.closest("button[data-go], a[href^='#']:not(.markdown a)");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (link.matches(".skip")) byId("text").focus();
  else go(link.dataset.go ?? link.hash.slice(1));
});

// A tab with a view is fetched whole, and only while it is shown. That takes longer as a session grows, and steps may
// come faster, so a view is fetched again only after a rest as long as its last fetch.

let loaded;
const fill = latestOnly(([name, html, moved]) => {
  const view = byId(`${name}-view`);
  const keyed = () => [...view.querySelectorAll("details")].map((details, place) => [details.id || place, details]);
  const open = new Map(keyed().map(([key, details]) => [key, details.open]));
  const [before, top] = [view.querySelector(".whole")?.dataset.seq, view.querySelector(".whole")?.scrollTop];
  keepingFocus(view, scrollerOf(name), () => (view.innerHTML = html));
  for (const [key, details] of keyed()) details.open = open.get(key) ?? details.open;
  const prompt = view.querySelector(".whole");
  // A prompt opens a little above the part that was asked for, or else its first new one.
  const start = prompt?.querySelector(".asked-for") ?? prompt?.querySelector(".age-own, .age-new");
  if (prompt) prompt.scrollTop = prompt.dataset.seq === before ? top : start?.offsetTop - 120;
  if (moved) scrollerOf(name).scrollTop = 0;
});

function load() {
  if (!session || !byId(`${shown}-view`)) return;
  const [name, seq] = location.hash.slice(1).split("-");
  const path = `/s/${session}/${name}${seq ? `/${encodeURIComponent(seq)}` : ""}`;
  if (loaded?.path === path && (loaded.version === version || loaded.busy)) return;
  const moved = loaded?.path !== path;
  const [asked, began] = [(loaded = { path, version, busy: true }), performance.now()];
  const shownOrWhyNot = fetchText(path).catch(({ message }) => {
    loaded = null;
    return Object.assign(document.createElement("p"), { className: "empty", textContent: message }).outerHTML;
  });
  fill(shownOrWhyNot.then((html) => [name, html, moved]));
  const rested = () => {
    asked.busy = false;
    if (loaded === asked) load();
  };
  shownOrWhyNot.then(() => setTimeout(rested, performance.now() - began));
}

export function viewsChanged(views) {
  version = views;
  load();
}

// A pane stays at its end until the user scrolls up or opens something.

const following = new Set([scrollerOf("chat"), scrollerOf("loop")]);
export const toEnd = (name) => following.add(scrollerOf(name)) && (scrollerOf(name).scrollTop = 1e9);

const tops = new Map(); // each one's latest position

/** The browser scrolls up when something is removed, which must not be taken for the user's doing. */
export const onRemoved = () => following.forEach((scroller) => tops.set(scroller, scroller.scrollTop));

for (const scroller of following) {
  scroller.onscroll = () => {
    if (scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR) following.add(scroller);
    else if (scroller.scrollTop < tops.get(scroller)) following.delete(scroller);
    tops.set(scroller, scroller.scrollTop);
  };
  scroller.addEventListener("click", ({ target }) => target.closest("summary") && following.delete(scroller));
  const sizes = new ResizeObserver(() => session && following.has(scroller) && (scroller.scrollTop = 1e9));
  sizes.observe(scroller);
  sizes.observe(scroller.firstElementChild);
}

// A folded element is fetched once two checks in a row find it in about the same place, so not during a fast scroll.
// An IntersectionObserver would measure every one of them in each frame.

const MARGIN = 400; // pixels
const asked = new WeakMap();
let [near, looking] = [new Map(), null];

function isNear(folded) {
  const { top, bottom, height } = folded.getBoundingClientRect();
  return height && bottom > -MARGIN && top < innerHeight + MARGIN && !asked.has(folded);
}

function look() {
  const before = near;
  near = new Map([...document.querySelectorAll("[data-rest]")].filter(isNear).map((one) => [one, one.getBoundingClientRect().top]));
  near.forEach((top, folded) => Math.abs(top - before.get(folded)) < MARGIN && unfold(folded));
  looking = near.size ? setTimeout(look, 100) : null;
}

const lookSoon = () => (looking ??= setTimeout(look, 100));
document.addEventListener("scroll", lookSoon, true);
for (const scroller of following) new ResizeObserver(lookSoon).observe(scroller);

const unfold = (folded) => asked.get(folded) ?? asked.set(folded, fetchRest(folded)).get(folded);

async function fetchRest(folded) {
  try {
    const whole = document.createElement("template");
    whole.innerHTML = await fetchText(folded.dataset.rest);
    // A card and its heading stay, since the browser anchors its scrolling to them.
    const [inside, fresh] = [folded, whole.content].map((one) => one.querySelector(".card"));
    if (inside) inside.append(...[...fresh.children].slice(1));
    else folded.replaceWith(whole.content);
    delete folded.dataset.rest;
    onInserted(folded);
  } catch (error) {
    showError(error);
  }
}

/** Show the legend if the new element has tokens, and check for folded ones. */
export function onInserted(element) {
  const has = (selector) => element.matches(selector) || element.querySelector(selector);
  if (has(".measured")) byId("legend").hidden = false;
  if (has(".measured.is-local")) byId("legend").classList.add("is-local");
  lookSoon();
}
