// Find: asks the server, lists its hits, and marks each in its card. Also copies a link to a card.

import { go, holdInView, pointAt } from "./panes.js";
import { byId, fetchText, session, showError } from "./shared.js";

const TYPING_MS = 150;
const MARKED = 100; // matches on each side of the current one; a common letter has thousands
const form = byId("find");
let listed = null; // the query whose hits are in the list
let current = -1; // the hit that is shown
let typing;
let work = Promise.resolve(); // one thing at a time, so that a quick Enter waits for its hits

const inTurn = (task) => (work = work.then(task).catch(showError));
const query = () => new URLSearchParams([...new FormData(form)].filter(([, value]) => value.trim())).toString();
const list = () => byId("hits").firstElementChild;
const hitAt = (place) => byId("hits").querySelector(`[data-card][data-hit="${place}"]`);

async function search(skip = 0) {
  const asked = query();
  byId("hits").innerHTML = asked && (await fetchText(`/s/${session}/find?${asked}&skip=${skip}`));
  byId("hits").scrollTop = 0;
  if (asked !== listed) {
    current = -1;
    unmark();
  }
  listed = asked;
  byId("find-count").textContent = list()?.dataset.count ?? "";
  byId("find-earlier").hidden = byId("find-later").hidden = !Number(list()?.dataset.total);
  byId("find-close").hidden = !asked;
}

async function move(by) {
  const to = query() === listed ? current + by : Math.min(by, 0);
  // A turn may have added hits since they were listed.
  if (query() !== listed || to < 0 || to >= Number(list()?.dataset.total)) await search();
  const total = Number(list()?.dataset.total);
  if (total) await show(to < 0 ? total - 1 : to % total);
}

async function show(place) {
  const wasInList = byId("hits").contains(document.activeElement);
  if (!hitAt(place)) await search(place - (place % list().dataset.size));
  const hit = hitAt(place);
  if (!hit) return;
  current = place;
  for (const other of byId("hits").querySelectorAll("[data-card]")) {
    other.ariaCurrent = other === hit ? "true" : null;
    other.tabIndex = other === hit ? 0 : -1;
  }
  hit.scrollIntoView({ block: "nearest" });
  if (wasInList) hit.focus();
  const count = byId("find-count");
  count.textContent = count.dataset.place.replace("{place}", place + 1).replace("{total}", list().dataset.total);
  await pointAt(hit.dataset.card);
  unmark();
  const parts = [...document.querySelectorAll(hit.dataset.in)];
  parts.forEach((part) => part.closest("details")?.setAttribute("open", ""));
  const found = hit.dataset.match ? mark(parts, hit.dataset.match, Number(hit.dataset.occurrence)) : null;
  if (!found) parts.at(-1)?.classList.add("found");
  if (parts.length) holdInView(found ?? parts.at(-1), "center");
}

/** Mark the matches, which may run across tokens, and return the start of the current one. */
function mark(parts, phrase, occurrence) {
  const nodes = parts.flatMap(textNodes);
  const pattern = new RegExp(phrase.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "giu");
  const all = [...nodes.map((node) => node.data).join("").matchAll(pattern)];
  const chosen = Math.min(occurrence, all.length - 1);
  const matches = all.slice(Math.max(0, chosen - MARKED), chosen + MARKED).reverse(); // splitting keeps earlier offsets
  let [end, first] = [nodes.reduce((sum, node) => sum + node.length, 0), null];
  for (const node of nodes.reverse()) {
    const start = end - node.length;
    for (const match of matches.filter(({ index, 0: text }) => index < end && index + text.length > start)) {
      const range = new Range();
      range.setStart(node, Math.max(match.index - start, 0));
      range.setEnd(node, Math.min(match.index + match[0].length - start, node.length));
      const marker = Object.assign(document.createElement("mark"), { className: match === all[chosen] ? "hit now" : "hit" });
      range.surroundContents(marker);
      if (match === all[chosen]) first = marker;
    }
    end = start;
  }
  return first;
}

function textNodes(element) {
  const [walker, nodes] = [document.createTreeWalker(element, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

function unmark() {
  const markers = [...document.querySelectorAll("mark.hit")];
  const parents = new Set(markers.map((marker) => marker.parentNode));
  markers.forEach((marker) => marker.replaceWith(...marker.childNodes));
  parents.forEach((parent) => parent.normalize());
  document.querySelector(".found")?.classList.remove("found");
}

async function listTools() {
  const chooser = byId("find-tool");
  const known = [...chooser.options].map((option) => option.value);
  const tools = JSON.parse(await fetchText(`/s/${session}/tools`));
  tools.forEach((tool, place) => known.includes(tool) || chooser.add(new Option(tool, tool), place + 1));
}

function clear() {
  form.reset();
  inTurn(search);
  byId("find-text").focus();
}

async function copyLink(card) {
  const link = `${location.origin}/s/${session}#${card}`;
  const note = byId("copied");
  const { done, refused } = note.querySelector("template").dataset;
  const said = await navigator.clipboard.writeText(link).then(() => done, () => refused);
  note.hidden = false;
  note.firstElementChild.textContent = `${said} ${link}`;
}

if (form) {
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => inTurn(() => query() !== listed && search()), TYPING_MS);
  };
  form.addEventListener("focusin", ({ relatedTarget }) => form.contains(relatedTarget) || listTools().catch(showError));
  form.addEventListener("focusin", () => form.classList.add("is-used")); // a phone shows the filters from then on
  form.onkeydown = (event) => {
    if (event.isComposing) return; // Enter and Esc then belong to the input method
    if (event.key === "Escape") clear();
    if (event.key === "Enter" && event.target.matches("input")) inTurn(() => move(event.shiftKey ? -1 : 1));
  };
  byId("find-earlier").onclick = () => inTurn(() => move(-1));
  byId("find-later").onclick = () => inTurn(() => move(1));
  byId("find-close").onclick = clear;
  byId("hits").onclick = ({ target }) => {
    const hit = target.closest("[data-hit]");
    if (hit) inTurn(() => show(Number(hit.dataset.hit)));
  };
  byId("hits").onkeydown = (event) => {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") clear();
    if (!by) return;
    event.preventDefault();
    inTurn(() => move(by));
  };
  byId("copied").querySelector("button").onclick = () => (byId("copied").hidden = true);
  byId("loop-pane").addEventListener("click", ({ target }) => {
    const button = target.closest("[data-copy-link]");
    if (button) copyLink(button.dataset.copyLink);
  });
  // The browser's own search would miss the folded cards. It is still there: in the Find box, and on the other tabs.
  document.addEventListener("keydown", (event) => {
    const isShortcut = event.key === "f" && (event.ctrlKey || event.metaKey) && !event.altKey;
    const overCards = ["loop-tab", "chat-tab"].some((tab) => byId(tab).ariaSelected === "true");
    if (!isShortcut || !overCards || form.contains(event.target) || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    if (byId("loop-pane").hidden) go("loop");
    byId("find-text").focus();
    byId("find-text").select();
  });
}
