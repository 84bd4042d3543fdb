// Sends what the user does: prompts, commands, steering, decisions and answers.

import { attach, detachAll, hasFiles, uploaded } from "./attachments.js";
import { handleCompletionKey, suggest } from "./completions.js";
import { go, toEnd } from "./panes.js";
import { attempt, body, byId, isRunning, post, session, sendCommand, token } from "./shared.js";
import { storeChoices, choose, chosen } from "./sidebar.js";
import { resumeProgress, withProgress } from "./working.js";

const [text, dialog] = [byId("text"), byId("dialog")];
let draft = `draft:${session}`;
const unread = []; // steering that the journal does not show yet
let entered = ""; // the latest command
let read = 0; // steering messages that the journal has shown since the page opened

const callOf = (form) => form.closest("[data-call]").dataset.call;

export const senders = {
  async prompt() {
    const typed = text.value;
    if (!typed.trim() && !hasFiles()) return;
    byId("answered").hidden = true;
    const before = read;
    const reply = await enter(typed, { steers: isRunning(), uploads: await uploaded() });
    if (reply.steered && read - before <= unread.length) unread.push(typed);
    showUnread(0);
    text.value = text.value.replace(typed, "");
    suggest();
    applyReply(reply);
  },
  decide: (form, choice) =>
    sendCommand("decide", {
      call_id: callOf(form),
      allow: choice !== "reject",
      always: choice === "always",
      reason: form.elements.reason?.value,
    }),
  answer(form, choice) {
    const given = (set) => [...set.querySelectorAll(":checked, [type=text]")].map((input) => input.value.trim());
    const answers = [...form.querySelectorAll("fieldset")].map((set) => given(set).filter(Boolean));
    return sendCommand("answer", { call_id: callOf(form), answers: choice === "decline" ? null : answers });
  },
  async dialog(form, choice) {
    const answer = choice === "cancel" ? null : new FormData(form).getAll("answer");
    dialog.close();
    dialog.replaceChildren(); // it may hold an API key
    const task = form.dataset.dialog;
    applyReply(await withProgress(task, entered, post("/dialogs", { dialog: task, answer })));
  },
};

function enter(typed, more) {
  const task = crypto.randomUUID();
  const request = post("/turns", { text: typed, session: session || null, chosen, task, ...more });
  const name = typed.match(/^\s*(\/[\w-]+(?: \d+)?)(?:\s|$)/)?.[1]; // the rest may be an API key
  return withProgress(task, name ? (entered = name) : "", request);
}

/** Run a command as if it had been typed, and show it above its output. */
export async function command(typed) {
  byId("answered").hidden = true;
  applyReply(await enter(typed), typed);
}

export const postAndApply = async (path, content) => applyReply(await post(path, content));

/** Steering that a turn ended without reading goes back to the box. */
export function showUnread(arrived) {
  read += arrived;
  unread.splice(0, arrived);
  if (!isRunning() && unread.length) text.value = [...unread.splice(0), text.value].join("\n").trim();
  byId("unread").hidden = !unread.length;
}

function applyReply(reply, echo) {
  if (reply.chosen && !reply.forked && reply.session !== "") choose(reply.chosen);
  if (reply.copy) navigator.clipboard.writeText(reply.copy);
  if (reply.said) {
    byId("said").innerHTML = reply.said;
    if (echo) byId("said").prepend(Object.assign(document.createElement("p"), { className: "echo", textContent: echo }));
    byId("said").scrollTop = 0;
    byId("answered").hidden = false;
  }
  if (reply.dialog) {
    dialog.innerHTML = reply.dialog;
    dialog.showModal();
    const told = dialog.querySelector(".told");
    if (told) told.scrollTop = told.scrollHeight; // as in a terminal, what is asked about comes last
  }
  if (reply.forked) {
    storeChoices(reply.session, reply.chosen);
    return location.assign(`/s/${reply.session}${byId("chat-tab").ariaSelected === "true" ? "" : "#loop"}`);
  }
  if (reply.started) {
    detachAll();
    ["chat", "loop"].forEach(toEnd);
  }
  if (reply.session === undefined || reply.session === session) return;
  if (reply.started || !reply.session) storeChoices(reply.session, reply.chosen);
  if (reply.started) [draft, "chosen:"].forEach((key) => sessionStorage.removeItem(key)); // the next new session starts afresh
  draft = `draft:${reply.session}`;
  sessionStorage.setItem("typing", "yes");
  if (reply.started && reply.first_run) sessionStorage.setItem("said", reply.said); // for the session's own page
  location.assign(reply.session ? `/s/${reply.session}${reply.started ? location.hash : ""}` : "/");
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  event.preventDefault();
  if (form.dataset.send) attempt(form, () => senders[form.dataset.send](form, event.submitter?.value));
});

dialog.oncancel = (event) => {
  event.preventDefault();
  dialog.querySelector("[value=cancel]").click();
};

byId("stop").onclick = () => attempt(byId("stop"), () => sendCommand("stop")).then(() => text.focus());
byId("awaited").onclick = () => {
  const form = byId("chat-pane").querySelector("[data-call]");
  if (!form.checkVisibility()) go("chat");
  form.scrollIntoView();
  form.querySelector("input, button").focus();
};
byId("dismiss").onclick = () => {
  byId("answered").hidden = true;
  text.focus();
};

text.onkeydown = (event) => {
  // The Enter that ends a composition belongs to the input method. In Safari only the key code shows this.
  if (event.isComposing || event.keyCode === 229) return;
  if (handleCompletionKey(event)) event.preventDefault();
  else if (event.key === "Escape") byId("answered").hidden = true;
  else if (event.key === "Enter" && !event.shiftKey) {
    event.preventDefault();
    text.form.requestSubmit();
  }
};

for (const example of body.querySelectorAll("[data-example]")) {
  const { prompt, file } = example.dataset;
  example.onclick = () =>
    attempt(example, async () => {
      detachAll();
      if (file) attach(new File([await (await fetch(`/static/samples/${file}`)).blob()], file));
      text.value = prompt;
      text.focus();
    });
}

addEventListener("pagehide", () => {
  sessionStorage.setItem(draft, text.value);
  const asking = dialog.querySelector("form")?.dataset.dialog; // its command holds the session
  if (asking) navigator.sendBeacon(`/dialogs?token=${token}`, JSON.stringify({ dialog: asking, answer: null }));
});
text.value ||= sessionStorage.getItem(draft) ?? "";
attempt(text.form, async () => applyReply((await resumeProgress()) ?? {}));
