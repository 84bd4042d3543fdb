// Suggestions for the slash command's name, or the `@path`, that is being typed.

import { byId, latestOnly, post, session } from "./shared.js";
import { chosen, sidebarState } from "./sidebar.js";

const [text, list] = [byId("text"), byId("completions")];
const beforeCaret = () => text.value.slice(0, text.selectionStart);

/** Taking it puts `insert` in place of `replaces`, which ends at the caret. */
function option({ label, about, insert, replaces }, place) {
  const item = Object.assign(document.createElement("li"), { id: `completion-${place}`, role: "option" });
  const [code, note] = ["code", "span"].map((tag) => item.appendChild(document.createElement(tag)));
  [code.textContent, note.textContent] = [label, about];
  Object.assign(item.dataset, { insert, replaces });
  item.onmousedown = (event) => {
    event.preventDefault();
    take(item);
  };
  return item;
}

const show = latestOnly((found) => {
  list.replaceChildren(...found.map(option));
  list.hidden = !found.length || document.activeElement !== text;
  text.removeAttribute("aria-activedescendant");
});

async function suggestions() {
  const name = text.value.match(/^\/(\S*)$/)?.[1].toLowerCase();
  if (name !== undefined) {
    const commands = sidebarState.commands.filter(([one]) => one.toLowerCase().startsWith(name));
    return commands.map(([one, usage, about]) => ({ label: `/${one} ${usage}`, about, insert: `/${one} `, replaces: text.value }));
  }
  const line = beforeCaret().slice(-500).split("\n").at(-1).toWellFormed();
  if (!/@("[^"]*|\S*)$/.test(line)) return [];
  const paths = await post("/completions", { text: line, session: session || null, chosen });
  return paths.map(({ path, text, replaces }) => ({ label: path, insert: path.endsWith("/") ? text : `${text} `, replaces }));
}

export const suggest = () => show(suggestions());

function take(item) {
  const { insert, replaces } = item.dataset;
  const end = text.value === replaces ? replaces.length : text.selectionStart;
  const start = text.value.lastIndexOf(replaces, end - replaces.length);
  if (start >= 0 && !/\s/.test(text.value.slice(start + replaces.length, end))) text.setRangeText(insert, start, end, "end");
  text.dispatchEvent(new Event("input"));
}

/** Return whether the list handled the key. */
export function handleCompletionKey({ key, shiftKey }) {
  if (list.hidden || shiftKey) return false;
  const items = [...list.children];
  const current = items.find((item) => item.ariaSelected);
  const step = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (step) {
    const next = items.at((Math.max(items.indexOf(current), -Math.max(step, 0)) + step) % items.length);
    items.forEach((item) => (item.ariaSelected = item === next || null));
    text.setAttribute("aria-activedescendant", next.id);
    next.scrollIntoView({ block: "nearest" });
  } else if (key === "Tab" || (key === "Enter" && current)) take(current ?? items[0]);
  else if (key === "Escape") list.hidden = true;
  else return false;
  return true;
}

text.addEventListener("input", suggest);
text.addEventListener("blur", () => (list.hidden = true));
