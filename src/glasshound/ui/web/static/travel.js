// Forks, and the controls that stand for a slash command.

import { command, postAndApply, senders } from "./composer.js";
import { toEnd } from "./panes.js";
import { attempt, byId, fetchText, session } from "./shared.js";
import { chosenForFork } from "./sidebar.js";

const [forking, rewinding, popover] = ["fork", "rewind", "popover"].map(byId);

const fork = (form, change) => postAndApply("/forks", { session, chosen: chosenForFork(), step: Number(form.dataset.step), ...change });
const forkAtToken = (form, choice) => fork(form, { seq: Number(form.dataset.seq), ...choice });
const run = (typed) => attempt(byId("box"), () => command(typed));
const isEdited = (field) => field.value !== field.defaultValue;

senders.token = (form) => forkAtToken(form, { text: form.elements.text.value });

// The form stays open on a failure, with all that was typed.
senders.fork = async (form) => {
  const { model, prompt, reload, settings, worktree } = form.elements;
  const edited = (key) => [...form.querySelectorAll(`[data-${key}]`)].filter(isEdited).map((one) => [one.dataset[key], one.value]);
  const note = form.querySelector(".note");
  note.textContent = "";
  try {
    await fork(form, {
      model: model.value,
      prompt: isEdited(prompt) ? prompt.value : null,
      results: Object.fromEntries(edited("result")),
      settings: [...edited("setting").map((pair) => pair.join("=")), ...settings.value.split("\n").filter((line) => line.trim())],
      reload: reload.checked,
      worktree: worktree.value,
    });
    forking.close();
  } catch ({ message }) {
    note.textContent = message;
    note.scrollIntoView({ block: "nearest" });
  }
};

senders.rewind = (form) => {
  rewinding.close();
  run(`/rewind ${form.dataset.turn} ${form.elements.what.value}`.trim());
};

async function openForkDialog(step) {
  forking.innerHTML = await fetchText(`/s/${session}/steps/${step}/fork`);
  forking.showModal();
}

function openRewindDialog({ dataset, ariaLabel }) {
  const form = rewinding.querySelector("form");
  form.reset();
  form.dataset.turn = dataset.rewind;
  byId("rewind-title").textContent = ariaLabel;
  rewinding.showModal();
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  const { fork, rewind, candidate, command, close } = button?.dataset ?? {};
  if (fork) attempt(forking, () => openForkDialog(fork));
  else if (rewind) openRewindDialog(button);
  else if (candidate) attempt(popover, () => forkAtToken(popover.querySelector("form"), { token_id: Number(candidate) }));
  else if (command) run(command);
  else if (close === "") button.closest("dialog").close();
});

// The user has scrolled up to a turn, or is in another tab, and what became of the history is said at the chat's end.
new MutationObserver((records) => {
  const result = records.flatMap(({ addedNodes }) => [...addedNodes]).findLast((one) => one.matches?.(".is-rewind, .is-history_edit"));
  if (!result) return;
  toEnd("chat");
  if (byId("chat-pane").checkVisibility()) return;
  byId("said").replaceChildren(Object.assign(result.cloneNode(true), { id: "" }));
  byId("answered").hidden = false;
}).observe(byId("turns-all-chat-in"), { childList: true });
