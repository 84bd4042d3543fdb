// The server renders everything. This follows its event stream and applies the patches.

import { keepAnswers } from "./answers.js";
import "./changes.js";
import { tick } from "./clocks.js";
import { settleSteering } from "./composer.js";
import { onInserted, onRemoved, route, viewsChanged } from "./panes.js";
import { body, byId, keepingFocus, retitle, session, token } from "./shared.js";
import { choose, chosen, showTurn } from "./sidebar.js";
import "./sessions.js";
import "./find.js";
import "./timeline.js";
import "./tokens.js";
import "./travel.js";

let source;

function follow() {
  source?.close();
  // A browser allows a host only six connections, so a hidden tab gives its own up once there is nothing to wait for.
  if (document.hidden && body.dataset.state !== "running") return;
  source = new EventSource(`/stream?session=${session}&after=${body.dataset.after}&token=${token}`);
  source.onerror = () => {
    body.dataset.state = "offline";
    if (source.readyState === EventSource.CLOSED) setTimeout(follow, 3000); // after a refusal it does not try again
  };
  source.onmessage = ({ data, lastEventId }) => {
    const { state, turn, views, patches } = JSON.parse(data);
    const steered = patches.filter(([action, , html]) => action === "append" && /^<div id="steering-\d+-chat"/.test(html));
    patches.forEach(apply);
    if (patches.some(([action, , html]) => action === "replace" && !html)) onRemoved();
    body.dataset.after = lastEventId;
    showTurn(turn);
    if (body.dataset.state !== state) setState(state);
    settleSteering(steered.length);
    keepAnswers();
    tick();
    viewsChanged(views);
  };
}

function setState(state) {
  const was = body.dataset.state;
  body.dataset.state = state;
  retitle();
  if (was === "offline") choose(chosen);
  const ending = ["running", "waiting"].includes(was) ? body.querySelectorAll(".turn:last-child :is(.answer, .how)") : [];
  byId("spoken").textContent = [...ending].map((one) => one.textContent).join(" ");
  if (document.hidden) follow();
}

function apply([action, id, html]) {
  const target = byId(id);
  if (!target) return; // it is in a card that is still folded
  if (action === "mark") return html ? (target.dataset.mark = html) : delete target.dataset.mark;
  if (action === "append") {
    target.insertAdjacentHTML("beforeend", html);
    if (target.lastChild?.id) onInserted(target.lastChild);
    return;
  }
  keepingFocus(target, byId("text"), () => (target.outerHTML = html));
  if (html) onInserted(byId(id));
}

document.addEventListener("visibilitychange", follow);
// A restarted server has a new token, and new signatures for images and downloads.
addEventListener("storage", ({ key, newValue }) => key === "token" && newValue && location.reload());
body.dataset.ready = "";
onInserted(body);
route();
if (!session || sessionStorage.getItem("typing")) byId("text").focus({ preventScroll: true });
if (sessionStorage.getItem("said")) {
  byId("said").innerHTML = sessionStorage.getItem("said");
  byId("answered").hidden = false;
}
["typing", "said"].forEach((key) => sessionStorage.removeItem(key));
requestAnimationFrame(() => setTimeout(follow)); // after the first paint, so as not to delay it
