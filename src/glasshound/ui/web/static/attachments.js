// Files for the next prompt: picked, dropped, pasted, recorded, or an example's.
// Each is uploaded at once, so that a reload has only its id and its name to keep.

import { attempt, byId, showError, fetchText, session } from "./shared.js";

const box = byId("box");
const RATE = 16000; // samples a second, which speech models take
const key = `attached:${session}`;
const chips = new Map(); // each chip's upload, which gives its id

export const hasFiles = () => chips.size > 0;

function store() {
  const stored = [...chips.keys()].filter(({ dataset }) => dataset.id);
  sessionStorage.setItem(key, JSON.stringify(stored.map((chip) => [chip.dataset.id, chip.firstElementChild.textContent])));
}

/** Show what the server holds under this id, or will once the promise is kept. */
export function addChip(id, name) {
  const chip = byId("chip").content.firstElementChild.cloneNode(true);
  chip.firstElementChild.textContent = name;
  chip.lastElementChild.onclick = () => {
    detach(chip);
    byId("text").focus();
  };
  chips.set(chip, id);
  byId("attached").append(chip);
  Promise.resolve(id).then(
    (known) => {
      chip.dataset.id = known;
      store();
    },
    (error) => {
      detach(chip);
      showError(error);
    },
  );
  return chip;
}

export function attach(file) {
  if (file.size > box.dataset.maxBytes) return showError(new Error(box.dataset.tooLarge.replace("{name}", () => file.name)));
  const query = new URLSearchParams({ name: file.name });
  return addChip(fetchText(`/uploads?${query}`, { method: "POST", body: file }).then(JSON.parse), file.name);
}

export function detach(chip) {
  chips.delete(chip);
  chip?.remove();
  store();
}

export const detachSent = (ids) => [...chips.keys()].filter(({ dataset }) => ids.includes(dataset.id)).forEach(detach);
export const uploaded = () => Promise.all(chips.values());

for (const [id, name] of JSON.parse(sessionStorage.getItem(key)) ?? []) addChip(id, name);

function take(event, files) {
  if (!files.length) return;
  event.preventDefault();
  [...files].forEach(attach);
}

byId("attach").onclick = () => byId("files").click();
byId("files").onchange = (event) => {
  take(event, event.target.files);
  event.target.value = "";
};
// A spreadsheet's cells come as text and as a picture, and the text is meant.
box.onpaste = (event) => event.clipboardData.types.includes("text/plain") || take(event, event.clipboardData.files);
document.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
document.ondrop = (event) => take(event, event.dataTransfer.files);

// The microphone

let recorder;

byId("record").onclick = ({ currentTarget: button }) =>
  attempt(button, async () => {
    if (recorder) return recorder.stop();
    const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch(() => {
      throw new Error(box.dataset.noMicrophone);
    });
    recorder = new MediaRecorder(stream);
    recorder.ondataavailable = async ({ data }) => {
      stream.getTracks().forEach((track) => track.stop());
      recorder = null;
      button.ariaPressed = false;
      await toWav(data).then(attach, () => showError(new Error(box.dataset.noMicrophone)));
    };
    recorder.start();
    button.ariaPressed = true;
  });

/** Each browser records in a format of its own, and every audio model accepts WAV. */
async function toWav(recording) {
  const sound = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(await recording.arrayBuffer());
  const samples = Int16Array.from(sound.getChannelData(0), (level) => Math.max(-1, Math.min(level, 1)) * 32767);
  const [words, halves] = [Uint32Array, Uint16Array].map((kind) => (...values) => kind.of(...values));
  const format = ["fmt ", words(16), halves(1, 1), words(RATE, 2 * RATE), halves(2, 16)]; // PCM, mono, 16 bits
  const parts = ["RIFF", words(36 + samples.byteLength), "WAVE", ...format, "data", words(samples.byteLength), samples];
  return new File(parts, "recording.wav");
}
