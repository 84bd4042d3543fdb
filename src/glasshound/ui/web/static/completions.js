// The list of slash commands, while one's name is being typed.

import { byId } from "./shared.js";
import { sidebarState } from "./sidebar.js";

const [text, list] = [byId("text"), byId("completions")];

function option([name, usage, about], place) {
  const item = Object.assign(document.createElement("li"), { id: `completion-${place}`, role: "option" });
  const [code, note] = ["code", "span"].map((tag) => item.appendChild(document.createElement(tag)));
  [code.textContent, note.textContent, item.dataset.name] = [`/${name} ${usage}`, about, name];
  item.onmousedown = (event) => {
    event.preventDefault();
    take(item);
  };
  return item;
}

export function suggest() {
  const typed = text.value.match(/^\/(\S*)$/)?.[1].toLowerCase();
  list.replaceChildren(...sidebarState.commands.filter(([name]) => typed !== undefined && name.toLowerCase().startsWith(typed)).map(option));
  list.hidden = !list.children.length;
  text.removeAttribute("aria-activedescendant");
}

function take(item) {
  text.value = `/${item.dataset.name} `;
  suggest();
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
