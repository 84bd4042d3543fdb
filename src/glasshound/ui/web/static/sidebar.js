// The sidebar stores the user's choices for this session. It shows the running turn's settings, or else the next turn's.

import { select } from "./panes.js";
import { body, byId, codeSpans, showError, latestOnly, post, retitle, session, sendCommand } from "./shared.js";

const form = byId("choices");
const NAMED = ["model", "backend", "agent", "harness"]; // the other fields are settings
const SAMPLING = ["temperature", "top_p", "top_k"];

export let chosen = JSON.parse(sessionStorage.getItem(`chosen:${session}`)) ?? {};
export let sidebarState = { values: {}, commands: [] };
let turn = JSON.parse(body.dataset.turn); // null unless one is running

/** Store the choices for a session, or with "" for a new one. */
export const storeChoices = (to, kept = chosen) => sessionStorage.setItem(`chosen:${to}`, JSON.stringify(kept));

export function choose(next) {
  if (body.dataset.state === "deleted") return;
  if (next !== chosen) {
    chosen = next;
    storeChoices(session);
  }
  return show(fetchState(turn ?? chosen, Boolean(turn)));
}

const fetchState = (choices, steers) => post("/sidebar", { text: "", session: session || null, chosen: choices, steers });
const withMode = (mode) => ({ ...chosen, settings: { ...chosen.settings, mode } });

/** A fork uses the approval mode that the sidebar shows. */
export const chosenForFork = () => (turn?.settings.mode ? withMode(turn.settings.mode) : chosen);

/** Follow the stream. A mode that was changed in mid-turn, from any front end, also holds for this tab's next turn. */
export function showTurn(now) {
  if (JSON.stringify(now) === JSON.stringify(turn)) return;
  const modeChanged = now && turn && now.settings.mode !== turn.settings.mode;
  turn = now;
  choose(modeChanged ? withMode(now.settings.mode) : chosen);
  if (turn) fill();
}

async function setMode(mode) {
  try {
    await sendCommand("set_mode", { mode: await mode });
  } catch (error) {
    showError(error);
    fill();
  }
}

let lastProblem = "";
const show = latestOnly((known) => {
  for (const [id, name] of [["agent", "agents"], ["models", "models"]]) {
    if (String(known[name]) !== String(sidebarState[name])) byId(id).replaceChildren(...known[name].map((pair) => new Option(...pair)));
  }
  sidebarState = known;
  retitle(known.title || undefined);
  fill();
  const { values, help, problem } = known;
  form.classList.toggle("is-local", known.local);
  byId("record").hidden = !(known.reads.includes("audio") && navigator.mediaDevices);
  byId("no-model")?.toggleAttribute("hidden", Boolean(values.model));
  if (problem || byId("problem").dataset.message === lastProblem) showError({ message: (lastProblem = problem), remedy: known.remedy });
  for (const example of document.querySelectorAll("[data-example]")) example.hidden = !known.examples.includes(example.dataset.example);
  for (const note of form.querySelectorAll(".help")) {
    note.replaceChildren(...codeSpans(help[note.id.replace(/-help$/, "")] ?? ""));
    note.parentElement.querySelector(".explain").hidden = !note.textContent;
  }
  form.dataset.filled = "";
});

function fill(except) {
  const shown = turn ?? chosen;
  const ownValue = (name) => (NAMED.includes(name) ? shown[name] : shown.settings?.[name]);
  const valueOf = (name) => ownValue(name) ?? sidebarState.values[name] ?? "";
  for (const input of form.querySelectorAll("[name]")) {
    const { name, type } = input;
    const value = valueOf(name);
    input.disabled = turn ? name !== "mode" || !value : name === "backend" && value === "gguf";
    if (input === except) continue;
    if (type === "checkbox") input.checked = value === "true";
    else if (name === "model") showModel(input, ownValue(name));
    else if (input !== document.activeElement || type !== "number") input.value = value;
    input.classList.toggle("unset", value === "");
  }
  const isRecorded = turn?.settings.mode === ""; // another program runs it
  byId("of-turn").hidden = !turn || isRecorded;
  byId("of-program").hidden = !isRecorded;
  byId("folder").textContent = shown.folder ?? sidebarState.folder ?? byId("folder").textContent;
  const sandbox = valueOf("sandbox") === "true" && "sandbox";
  // The mode comes first, since a long model name is cut short.
  byId("in-force").textContent = [valueOf("mode"), sandbox, valueOf("model"), !isRecorded && valueOf("agent")].filter(Boolean).join(" · ");
}

// A browser offers only the names that match what is typed, so the current one is a placeholder.
const hint = byId("model").placeholder;
function showModel(input, own) {
  if (input !== document.activeElement) input.value = own ?? "";
  input.placeholder = sidebarState.values.model || hint;
  input.classList.toggle("has-default", Boolean(sidebarState.values.model));
}

form.oninput = ({ target }) => {
  const { name } = target;
  const value = target.type === "checkbox" ? String(target.checked) : target.value;
  const holder = NAMED.includes(name) ? chosen : (chosen.settings ??= {});
  if (value || target.type === "select-one") holder[name] = value;
  else delete holder[name];
  if (name === "model") {
    delete chosen.backend;
    SAMPLING.forEach((key) => delete chosen.settings?.[key]); // each model has its own
  }
  storeChoices(session);
  fill(target);
};
form.onchange = ({ target }) => (turn && target.name === "mode" ? setMode(target.value) : choose(chosen));
form.onsubmit = (event) => event.preventDefault();
form.onclick = ({ target }) => {
  if (!target.matches(".explain")) return;
  const note = byId(target.getAttribute("aria-controls"));
  target.ariaExpanded = note.hidden;
  note.hidden = !note.hidden;
};
byId("reset").onclick = () => {
  choose({ ...chosen, settings: {} });
  if (turn?.settings.mode) setMode(fetchState(chosen, false).then(({ values }) => values.mode));
};
addEventListener("focus", () => choose(chosen)); // a setting may have been saved elsewhere

// Tabs

for (const tab of byId("side").querySelectorAll("[role=tab]")) {
  tab.onclick = () => {
    select(tab);
    sessionStorage.setItem("side", tab.id);
  };
}

// Language and theme

const remember = ({ dataset }, value) => (document.cookie = `${dataset.cookie}=${value}; Path=/; Max-Age=31536000; SameSite=Strict`);

byId("language").onclick = ({ target }) => {
  remember(target, target.lang);
  location.reload();
};
byId("theme").onchange = ({ target }) => remember(target, (document.documentElement.dataset.theme = target.value));

select(byId(sessionStorage.getItem("side") ?? "settings-tab"));
choose(chosen);
