// Up and Down recall earlier prompts, which the terminal UI shares. The server keeps them, with keys masked.

import { byId, fetchText, showError } from "./shared.js";

const text = byId("text");
let entries; // a promise of the draft and then the history, while the user steps through them
let place = 0;
let recalled;

async function step(by) {
  const draft = text.value;
  const asked = (entries ??= fetchText("/history").then((json) => [draft, ...JSON.parse(json)]));
  const all = await asked;
  if (entries !== asked) return; // the user has typed meanwhile
  place = Math.max(0, Math.min(place + by, all.length - 1));
  text.value = recalled = all[place];
}

export function forgetRecall() {
  [entries, place, recalled] = [undefined, 0, undefined];
}

/** Return whether the key was used. In a draft, the arrows first move the caret to the start. */
export function handleHistoryKey({ key, shiftKey, altKey, ctrlKey, metaKey }) {
  const { value, selectionStart: start, selectionEnd: end } = text;
  if (shiftKey || altKey || ctrlKey || metaKey || start !== end) return false;
  const up = key === "ArrowUp" && (!start || (value === recalled && !value.slice(0, start).includes("\n")));
  const down = key === "ArrowDown" && place > 0 && !value.slice(end).includes("\n");
  if (up || down) {
    step(up ? 1 : -1).catch((error) => {
      forgetRecall();
      showError(error);
    });
  }
  return up || down;
}

// A change to a recalled prompt is kept in its place, and so is the draft, until something is sent.
text.addEventListener("input", () => {
  const [at, value] = [place, text.value];
  if (at) entries.then((all) => (all[at] = value));
  else forgetRecall();
});
