// Sends what the user does: prompts, commands and steering.

import { addChip, attach, detach, detachSent, hasFiles, uploaded } from "./attachments.js";
import { handleCompletionKey, suggest } from "./completions.js";
import { forgetRecall, handleHistoryKey } from "./history.js";
import { go, toEnd } from "./panes.js";
import { attempt, body, byId, isRunning, post, session, sendCommand, token } from "./shared.js";
import { storeChoices, choose, chosen } from "./sidebar.js";
import { resumeProgress, withProgress } from "./working.js";

const [text, dialog] = [byId("text"), byId("dialog")];
let draft = `draft:${session}`;
const unread = []; // steering that the journal does not show yet
let entered = ""; // the latest command
let read = 0; // steering messages that the journal has shown since the page opened
let offered = []; // the ids of the attachments that went with the latest request
let example = {}; // the text and the chip that an example put in the box

export const senders = {
  async prompt() {
    const typed = text.value;
    if (!typed.trim() && !hasFiles()) return;
    byId("answered").hidden = true;
    const before = read;
    const reply = await enter(typed, { typed: true, steers: isRunning(), uploads: await uploaded() });
    if (reply.steered && read - before <= unread.length) unread.push(typed);
    settleSteering(0);
    if (!reply.unsent) text.value = text.value.replace(typed, "");
    forgetRecall();
    suggest();
    applyReply(reply);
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
  offered = more?.uploads ?? [];
  const request = post("/turns", { text: typed, session: session || null, chosen, task, ...more });
  const name = typed.match(/^\s*(\/[\w-]+(?: \d+)?(?=\s|$)|!)/)?.[1]; // the rest may be an API key
  return withProgress(task, name ? (entered = name) : "", request);
}

/** Run a command as if it had been typed, and show it above its output. */
export async function command(typed) {
  byId("answered").hidden = true;
  applyReply(await enter(typed), typed);
}

export const postAndApply = async (path, content) => applyReply(await post(path, content));

export function addToDraft(more) {
  text.value = [text.value.trimEnd(), more].filter(Boolean).join("\n");
}

/** Steering that came too late for its turn goes back to the box. That of a killed turn stays queued in the journal. */
export function settleSteering(arrived) {
  read += arrived;
  unread.splice(0, arrived);
  if (body.dataset.state === "idle") unread.splice(0).forEach(addToDraft);
  if (body.dataset.state === "dead") unread.length = 0;
}

function applyReply(reply, echo) {
  if (reply.chosen && !reply.forked && reply.session !== "") choose(reply.chosen);
  if (reply.attached) addChip(...reply.attached);
  if (reply.copy) navigator.clipboard.writeText(reply.copy);
  if (reply.said) {
    byId("said").innerHTML = reply.said;
    if (echo) byId("said").prepend(Object.assign(document.createElement("p"), { className: "echo", textContent: echo }));
    byId("said").scrollTop = 0;
    byId("answered").classList.remove("tucked");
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
    detachSent(offered);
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

byId("answered").onkeydown = ({ key }) => key === "Escape" && byId("dismiss").click();
// Wide output gives the tabs back as soon as the user turns to them. It is not dismissed, since it may have cost money.
for (const type of ["click", "keydown"]) {
  document.addEventListener(type, ({ target }) => byId("answered").classList.toggle("tucked", !target.closest(".dock")));
}

text.onkeydown = (event) => {
  // The Enter that ends a composition belongs to the input method. In Safari only the key code shows this.
  if (event.isComposing || event.keyCode === 229) return;
  if (handleCompletionKey(event) || handleHistoryKey(event)) event.preventDefault();
  else if (event.key === "Escape") byId("answered").hidden = true;
  else if (event.key === "Enter" && !event.shiftKey) {
    event.preventDefault();
    text.form.requestSubmit();
  }
};

// An example takes the place of an earlier one that is unchanged. It follows anything that the user wrote.
for (const button of body.querySelectorAll("[data-example]")) {
  const { prompt, file } = button.dataset;
  button.onclick = () =>
    attempt(button, async () => {
      const sample = file && new File([await (await fetch(`/static/samples/${file}`)).blob()], file);
      if (text.value === example.after) {
        text.value = example.before;
        detach(example.chip);
      }
      const before = text.value;
      addToDraft(prompt);
      example = { before, after: text.value, chip: sample ? attach(sample) : null };
      text.focus();
    });
}

addEventListener("pagehide", () => {
  sessionStorage.setItem(draft, text.value.replace(/^(\s*\/(?:login|mcp\s+add\s+\S+))\s.*/is, "$1")); // the rest may be an API key
  const asking = dialog.querySelector("form")?.dataset.dialog; // its command holds the session
  if (asking) navigator.sendBeacon(`/dialogs?token=${token}`, JSON.stringify({ dialog: asking, answer: null }));
});
text.value ||= sessionStorage.getItem(draft) ?? "";
attempt(text.form, async () => applyReply((await resumeProgress()) ?? {}));
