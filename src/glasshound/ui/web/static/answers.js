// Approvals and questions. What is typed in one outlasts a reload, and goes to the prompt box if the form closes unsent.

import { addToDraft, senders } from "./composer.js";
import { byId, isRunning, sendCommand, session } from "./shared.js";

const key = `answers:${session}`;
const typed = JSON.parse(sessionStorage.getItem(key)) ?? {}; // by the form's id, each input's text or whether it is ticked
const store = () => sessionStorage.setItem(key, JSON.stringify(typed));
const holderOf = (element) => element.closest("[data-call]");
const inputsOf = (holder) => [...holder.querySelectorAll("input")];

/** Send the command. `carried` says whether it holds what was typed, which is then no longer kept. */
async function send(form, type, fields, carried) {
  const { id, dataset } = holderOf(form);
  const kept = typed[id];
  if (carried) delete typed[id]; // first, since the form may close before the reply comes
  try {
    await sendCommand(type, { call_id: dataset.call, ...fields });
  } catch (error) {
    if (kept) typed[id] = kept;
    throw error;
  } finally {
    store();
  }
}

senders.decide = (form, choice) =>
  send(form, "decide", { allow: choice !== "reject", always: choice === "always", reason: form.elements.reason?.value }, choice === "reject");

senders.answer = (form, choice) => {
  const given = (set) => [...set.querySelectorAll(":checked, [type=text]")].map((input) => input.value.trim());
  const answers = [...form.querySelectorAll("fieldset")].map((set) => given(set).filter(Boolean));
  return send(form, "answer", { answers: choice === "decline" ? null : answers }, choice !== "decline");
};

byId("chat-pane").addEventListener("input", ({ target }) => {
  const holder = holderOf(target);
  if (!holder) return;
  // A single-choice question takes an option or the user's own words, whichever came last.
  const set = target.closest("fieldset");
  if (target.type === "radio") set.querySelector("[type=text]").value = "";
  else if (target.type === "text" && target.value.trim()) set?.querySelectorAll("[type=radio]").forEach((one) => (one.checked = false));
  typed[holder.id] = inputsOf(holder).map((input) => (input.type === "text" ? input.value : input.checked));
  store();
});

export function keepAnswers() {
  for (const [id, values] of Object.entries(typed)) {
    if (byId(id) && isRunning()) continue;
    values.filter((value) => value.trim?.()).forEach(addToDraft);
    delete typed[id];
    store();
  }
}

for (const [id, values] of Object.entries(typed)) {
  if (byId(id)) inputsOf(byId(id)).forEach((input, place) => (input[input.type === "text" ? "value" : "checked"] = values[place]));
}
