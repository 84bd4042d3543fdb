// The progress and the Stop button of a slow command.

import { now, tick } from "./clocks.js";
import { attempt, byId, fetchText, post, session } from "./shared.js";

const POLL = 400; // milliseconds
const box = byId("working");
const key = `working:${session}`;

/** Show a task's progress until `request` is answered. A prompt has no `text`, and shows only if it has progress. */
export async function withProgress(task, text, request) {
  let over = false;
  const since = now();
  const isTaken = () => !box.hidden && box.dataset.task !== task; // by a command that this one waits for
  async function look() {
    const html = await fetchText(`/tasks/${task}`).catch(() => "");
    if (over || isTaken() || !(text || html)) return;
    byId("how-far").innerHTML = html;
    if (box.hidden) {
      box.hidden = false;
      box.dataset.task = task;
      box.querySelector("code").textContent = text;
      box.querySelector(".clock").dataset.since = since;
      tick();
    }
  }
  const looking = setInterval(look, POLL);
  sessionStorage.setItem(key, JSON.stringify([task, text]));
  try {
    const reply = await request;
    sessionStorage.removeItem(key);
    return reply;
  } finally {
    over = true;
    clearInterval(looking);
    if (box.dataset.task === task) {
      if (box.contains(document.activeElement)) byId("text").focus();
      box.hidden = true;
    }
  }
}

/** Return the reply of a command that was still running when the page was reloaded. */
export function resumeProgress() {
  const [task, text] = JSON.parse(sessionStorage.getItem(key)) ?? [];
  return task && withProgress(task, text, post(`/tasks/${task}`, { stop: false }));
}

box.querySelector("button").onclick = () => attempt(box, () => post(`/tasks/${box.dataset.task}`, { stop: true }));
