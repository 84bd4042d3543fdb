// The Changes tab: which files are open, and their diffs. The list is drawn again whenever the session moves on.

import { attempt, byId, fetchText } from "./shared.js";

const FEW = 3; // so many files are open from the start
const MARGIN = "600px"; // an open file's diff is fetched once it is this near the screen
const view = byId("changes-view");
const opened = new Map(); // by name, what the user chose
const fetched = new Map(); // by URL, the version and the element that holds the diff
const files = () => [...view.querySelectorAll(".file")];
let allOpen = false;
let wanted; // the file that a link in the chat named

async function fill(file) {
  const { diff, version } = file.dataset;
  const known = fetched.get(diff);
  if (known) file.lastElementChild.replaceWith(known.inside); // even if it is stale, so that the page does not jump
  if (known?.version === version) return;
  const inside = file.lastElementChild;
  fetched.set(diff, { version, inside });
  try {
    const html = await fetchText(diff);
    if (fetched.get(diff)?.version === version) inside.innerHTML = html;
  } catch ({ message }) {
    fetched.delete(diff);
    inside.replaceChildren(Object.assign(document.createElement("p"), { className: "remark is-error", textContent: message }));
  }
}

const nearScreen = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => isIntersecting && target.open && fill(target)),
  { root: view.parentElement, rootMargin: MARGIN },
);

function restore() {
  const all = files();
  nearScreen.disconnect();
  for (const file of all) {
    file.open = opened.get(file.dataset.name) ?? (allOpen || all.length <= FEW);
    if (file.open && fetched.has(file.dataset.diff)) fill(file);
    nearScreen.observe(file);
  }
  byId("open-files")?.setAttribute("aria-pressed", allOpen);
}

function showWanted() {
  const file = files().find((one) => one.dataset.name === wanted && one.dataset.diff.includes(`/changes/${location.hash.split("-")[1]}?`));
  if (!file) return;
  wanted = undefined;
  file.firstElementChild.focus({ preventScroll: true });
  file.scrollIntoView();
}

new MutationObserver(() => (restore(), showWanted())).observe(view, { childList: true });

document.addEventListener("click", ({ target }) => {
  const [link, summary, more] = ["[data-changed]", ".file > summary", "#changes-view [data-more]"].map((one) => target.closest(one));
  if (link) {
    opened.set((wanted = link.dataset.changed), true);
    restore();
    showWanted();
  } else if (summary) {
    opened.set(summary.parentElement.dataset.name, !summary.parentElement.open);
    if (!summary.parentElement.open) fill(summary.parentElement);
  } else if (target.id === "open-files") {
    allOpen = !allOpen;
    opened.clear();
    if (!allOpen) files().forEach((file) => opened.set(file.dataset.name, false));
    restore();
  } else if (more) {
    attempt(more, async () => {
      more.insertAdjacentHTML("afterend", await fetchText(more.dataset.more));
      const next = more.nextElementSibling;
      const first = next.querySelector("summary") ?? Object.assign(next, { tabIndex: -1 });
      more.remove();
      first.focus({ preventScroll: true });
      restore();
    });
  }
});
