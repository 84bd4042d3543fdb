// Does the server's work for an exported page: the tabs, each whole request, and each token's popover.

const byId = (id) => document.getElementById(id);
const once = (make, made) => () => (made ??= make());
const stored = once(() => JSON.parse(byId("inputs").textContent));
const tokens = once(() => JSON.parse(byId("tokens").textContent));
const narrow = matchMedia("(width < 56rem)"); // the chat is then a tab too
const unprintable = new RegExp(byId("inputs").dataset.unprintable, "g");
const printable = (text) =>
  text.replaceAll("\r\n", "\n").replace(unprintable, (one) => `\\u${one.charCodeAt(0).toString(16).padStart(4, "0")}`);

// Tabs

const tabs = [...byId("tabs").children];
const nameOf = (tab) => tab.id.replace("-tab", "");

function route() {
  const hash = location.hash.slice(1);
  const [kind] = hash.split("-");
  const points = ["turn", "step", "summary"].includes(kind);
  const target = points && byId(hash);
  byId("nowhere").textContent = points && !target ? byId("nowhere").dataset.message.replace("{anchor}", () => hash) : "";
  const named = kind !== "chat" && tabs.map(nameOf).includes(kind);
  const shown = named ? kind : points || !narrow.matches ? "loop" : "chat";
  for (const tab of tabs) {
    tab.ariaSelected = nameOf(tab) === shown;
    tab.tabIndex = nameOf(tab) === shown ? 0 : -1;
    byId(`${nameOf(tab)}-pane`).hidden = nameOf(tab) !== shown && (narrow.matches || nameOf(tab) !== "chat");
  }
  document.querySelector(".pointed")?.classList.remove("pointed");
  if (target) {
    target.classList.add("pointed");
    target.scrollIntoView();
  }
  if (shown === "context" && byId("whole")) showInput(hash);
}

for (const tab of tabs) {
  tab.onclick = () => (location.hash = nameOf(tab));
  tab.onkeydown = ({ key }) => {
    const seen = tabs.filter((one) => one.checkVisibility());
    const next = { ArrowRight: seen[seen.indexOf(tab) + 1] ?? seen[0], ArrowLeft: seen.at(seen.indexOf(tab) - 1) }[key];
    next?.focus();
    next?.click();
  };
}

// Requests. journal/request_delta.py describes a layout.

function rebuilt(layout, fresh, before) {
  if (!layout) return fresh;
  if (!layout.length) return before;
  let taken = 0;
  return layout.flatMap((part) => (Array.isArray(part) ? before.slice(...part) : fresh.slice(taken, (taken += part))));
}

/** The request in parts, each with whether it is new since the step before. A request for a summary has no step. */
function requestParts(requests, pieces) {
  let [before, body] = [new Map(), new Map()];
  const shown = requests.at(-1).step;
  for (const { fields, step } of requests) {
    body = new Map(fields.map(([name, fresh, layout]) => [name, rebuilt(layout, fresh, body.get(name))]));
    if (shown && step && step !== shown) before = body;
  }
  const indented = (piece, by) => pieces[piece].replaceAll("\n", `\n${by}`);
  const fields = [...body].flatMap(([name, value], place) => {
    const [old, end] = [before.get(name), place + 1 < body.size ? ",\n" : "\n"];
    if (!Array.isArray(value)) return [[`  ${name}: ${indented(value, "  ")}${end}`, value !== old]];
    const known = new Set([old].flat());
    const items = value.map((item, at) => [`    ${indented(item, "    ")}${at + 1 < value.length ? "," : ""}\n`, !known.has(item)]);
    return [[`  ${name}: [\n`, old === undefined], ...items, [`  ]${end}`, old === undefined]];
  });
  return [["{\n", !before.size], ...fields, ["}", !before.size]];
}

/** The same for a local model's prompt. `kept` counts characters, and a string's own length does not. */
function contextParts(contexts, pieces) {
  const shown = contexts.at(-1).step;
  const compared = contexts.findLast(({ step }) => shown && step && step !== shown);
  const characters = [];
  let before = [];
  for (const context of contexts) {
    characters.length = Math.min(context.kept, characters.length);
    for (const character of pieces[context.text]) characters.push(character);
    if (context === compared) before = [...characters];
  }
  let common = 0;
  while (common < before.length && before[common] === characters[common]) common++;
  return [[characters.slice(0, common).join(""), false], [characters.slice(common).join(""), true]];
}

function showInput(anchor) {
  const { inputs, pieces } = stored();
  const found = inputs.findIndex((input) => input.anchor === anchor);
  const place = found < 0 ? inputs.findLastIndex((input) => input.session === inputs[0].session) : found;
  const { session, fields } = inputs[place];
  const chooser = byId("context-chosen");
  if (!chooser.length) inputs.forEach((input) => chooser.add(new Option(input.name, input.anchor)));
  chooser.selectedIndex = place;
  chooser.onchange = () => (location.hash = chooser.value);
  for (const [id, other] of [["context-earlier", inputs[place - 1]], ["context-later", inputs[place + 1]]]) {
    Object.assign(byId(id), { disabled: !other, onclick: () => (location.hash = other.anchor) });
  }
  [byId("as-read").hidden, byId("as-sent").hidden] = [Boolean(fields), !fields];

  const chain = inputs.slice(0, place + 1).filter((input) => input.session === session && !input.fields === !fields);
  const whole = byId("whole");
  whole.replaceChildren();
  for (const [text, isNew] of (fields ? requestParts : contextParts)(chain, pieces)) {
    const run = document.createElement(isNew ? "ins" : "span");
    whole.append(Object.assign(run, { className: isNew ? "age-new" : "age-old", textContent: printable(text) }));
  }
  whole.scrollTop = (whole.querySelector(".age-new")?.offsetTop ?? 0) - 120;
}

// Tokens

const visible = (text) => printable(text).replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥") || "…";
const percent = (share) => (share < 0.0001 ? "< 0.01%" : share > 0.9999 ? "> 99.99%" : `${(100 * share).toFixed(2)}%`);

document.addEventListener("token-wanted", ({ target, detail: { session, seq, id: name } }) => {
  const [id, probability, rank, draft, top, place] = tokens()[session][seq];
  const kept = Object.assign(byId("token-facts").cloneNode(true), { id: name });
  const find = (selector) => kept.content.querySelector(selector);
  find(".chosen code").textContent = visible(target.textContent);
  const figures = [id < 0 ? null : id, probability === null ? null : percent(probability), rank];
  [...find(".facts").children].forEach((fact, at) => (figures[at] === null ? fact.remove() : (fact.lastChild.textContent = figures[at])));
  const blank = find(".top li");
  const rows = top.map(([text, share, cut], at) => {
    const row = Object.assign(blank.cloneNode(true), { className: cut ? "cut" : "", ariaCurrent: at === place ? "true" : null });
    row.querySelector("code").textContent = visible(text);
    row.querySelector("small").hidden = !cut;
    row.querySelector("progress").value = share;
    row.lastChild.textContent = percent(share);
    return row;
  });
  blank.replaceWith(...rows);
  if (draft) {
    find(".guess code").textContent = visible(draft.text);
    find(".guess").querySelectorAll("span")[draft.kept ? 1 : 0].remove();
  } else find(".guess").remove();
  document.body.append(kept);
});

addEventListener("hashchange", route);
narrow.onchange = route;
route();
