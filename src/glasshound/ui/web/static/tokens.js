// A token's popover. A run of tokens is one stop for Tab, and the arrow keys move within it.
// This imports nothing, so that a static page can embed it. Such a page has, or builds, a template for each token.

const popover = document.getElementById("popover");
let current = null;
let pinned = false; // by a click or the keyboard, so that the pointer does not move it

async function factsOf(token) {
  const [{ session }, { seq }] = [token.closest(".output").dataset, token.dataset];
  const id = `token-${session}-${seq}`;
  if (!document.getElementById(id)) token.dispatchEvent(new CustomEvent("token-wanted", { bubbles: true, detail: { session, seq, id } }));
  const kept = document.getElementById(id);
  if (kept) return kept.innerHTML;
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`/s/${session}/tokens/${seq}`, { headers }).catch(() => null);
  return response?.ok && response.text();
}

async function show(token, pin) {
  pinned = Boolean(token) && pin;
  if (token === current) return;
  current?.classList.remove("current");
  current = token;
  popover.hidden = true;
  if (!token) return;
  token.classList.add("current");
  const html = await factsOf(token);
  if (!html || token !== current) return;
  popover.innerHTML = html;
  popover.hidden = false;
  place();
}

function place() {
  if (popover.hidden) return;
  const { left, top, bottom } = current.getBoundingClientRect();
  const { offsetWidth: width, offsetHeight: height } = popover;
  const typing = popover.contains(document.activeElement); // a phone's keyboard may have pushed the token out of sight
  const frame = current.closest(".scroller")?.getBoundingClientRect() ?? { top: 0, bottom: innerHeight };
  popover.style.visibility = !typing && (bottom < frame.top || top > frame.bottom) ? "hidden" : "";
  popover.style.left = `${Math.max(8, Math.min(left - 16, document.documentElement.clientWidth - width - 8))}px`;
  popover.style.top = `${bottom + height + 16 < innerHeight ? bottom + 8 : Math.max(8, top - height - 8)}px`;
}

// A run may also hold text for which a server reported no token.
const tokensOf = (run) => [...run.querySelectorAll(".token")];
const beside = (tokens, by) => tokens[tokens.indexOf(current) + by];
const moves = {
  ArrowRight: (run) => beside(tokensOf(run), 1),
  ArrowLeft: (run) => beside(tokensOf(run), -1),
  Home: (run) => run.querySelector(".token"),
  End: (run) => tokensOf(run).at(-1),
};

document.addEventListener("keydown", (event) => {
  const run = event.target;
  if (event.key === "Escape" && popover.contains(run)) return event.isComposing || current.closest(".output").focus();
  if (event.key === "Escape") return show(null);
  if (event.key === "Enter" && current?.closest(".output") === run) {
    event.preventDefault();
    popover.querySelector("button, input")?.focus();
  }
  if (!moves[event.key] || event.altKey || event.metaKey || !run.matches(".measured .output")) return;
  event.preventDefault();
  const token = run.contains(current) ? (moves[event.key](run) ?? current) : moves.Home(run);
  token.scrollIntoView({ block: "nearest" });
  show(token, true);
});

document.addEventListener("focusin", ({ target, relatedTarget }) => {
  if (popover.contains(target)) pinned = true;
  else if (popover.contains(relatedTarget) && target.contains(current)) return;
  else if (target.matches(".measured .output:focus-visible")) show(moves.Home(target), true);
  else if (!target.contains(current)) show(null);
});

document.addEventListener("click", ({ target }) => popover.contains(target) || show(target.closest(".token"), true));
document.addEventListener("mouseover", ({ target }) => pinned || popover.contains(target) || show(target.closest(".token"), false));
document.addEventListener("scroll", place, true);
