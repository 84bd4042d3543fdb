export const byId = (id) => document.getElementById(id);
export const { body } = document;
export const session = body.dataset.session;
export const token = localStorage.getItem("token"); // see access.js
export const isRunning = () => ["running", "waiting"].includes(body.dataset.state);

/** Return the response's text. A failure is thrown with a translated message. */
export async function fetchText(path, options) {
  const response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${token}` } }).catch(() => {
    throw new Error(byId("offline").textContent);
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { remedy: JSON.parse(response.headers.get("Glasshound-Remedy")) });
  return response.text();
}

export const post = async (path, content) => JSON.parse(await fetchText(path, { method: "POST", body: JSON.stringify(content) }));

/** Send a command to the running turn, whichever process runs it. */
export const sendCommand = (type, fields) => post("/commands", { session, command: { type, ...fields } });

/** Return a message's nodes, with what it has in backticks as code. See also `code_spans` in templating.py. */
export const codeSpans = (message) =>
  message
    .split(/(?<!`)`([^`\n]+)`(?!`)/)
    .map((text, index) => (index % 2 ? Object.assign(document.createElement("code"), { className: "span", textContent: text }) : text));

/** `remedy` is the label and the command of a button that may mend the error. */
export function showError({ message, remedy }) {
  const known = body.dataset.state === "offline" && message === byId("offline").textContent;
  byId("problem").dataset.message = message;
  byId("problem").replaceChildren(...codeSpans(known ? "" : message));
  byId("remedy").hidden = !remedy;
  if (remedy) [byId("remedy").textContent, byId("remedy").dataset.command] = remedy;
}

export function retitle(title = body.querySelector("h1").textContent) {
  body.querySelector("h1").textContent = title;
  document.title = `${body.dataset.state === "waiting" ? "(!) " : ""}${title} · Glasshound`;
}

/** Run an element's action unless it is already running, and show any error. */
export async function attempt(element, work) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  showError({ message: "" });
  try {
    await work();
  } catch (error) {
    showError(error);
  } finally {
    element.ariaBusy = null;
  }
}

/** Return a function that takes promises, and delivers the value of the latest only. */
export function latestOnly(deliver) {
  let latest;
  return async (promise) => {
    latest = promise;
    try {
      const value = await promise;
      if (latest === promise) deliver(value);
    } catch (error) {
      if (latest === promise) showError(error);
    }
  };
}

/** Change the page, and keep the focus on the element of the same id, or else on `fallback`. */
export function keepingFocus(within, fallback, change) {
  const focused = within.contains(document.activeElement) && document.activeElement;
  change();
  if (!focused || focused.isConnected) return;
  const again = byId(focused.id);
  (again && !again.disabled ? again : fallback).focus({ preventScroll: true });
}
