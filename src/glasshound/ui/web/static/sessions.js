// The list of sessions. It is fetched while it is in sight, whenever the stream says that it has changed.

import { attempt, byId, fetchText, keepingFocus, latestOnly, post, retitle, session, showError } from "./shared.js";

const [panel, list, search, dialog] = ["history", "sessions", "search", "manage"].map(byId);
// The filters last while the user goes from one result to the next.
const filters = JSON.parse(sessionStorage.getItem("session-filters")) ?? { search: "", project: "", page: 0 };
let drawn;

const draw = latestOnly((html) => {
  if (html !== drawn) keepingFocus(list, search, () => (list.innerHTML = drawn = html));
  filters.project = byId("project").value;
});

async function refresh() {
  if (panel.checkVisibility() && !dialog.open) await draw(fetchText(`/sessions?${new URLSearchParams({ ...filters, shown: session })}`));
}

async function filter(changes) {
  sessionStorage.setItem("session-filters", JSON.stringify(Object.assign(filters, { page: 0 }, changes)));
  await refresh();
  panel.scrollTop = 0;
}

search.value = filters.search;
search.oninput = () => filter({ search: search.value });
list.onchange = ({ target }) => filter({ project: target.value });
list.onclick = async ({ target }) => {
  const { page, manage } = target.dataset;
  if (manage) open(manage).catch(showError);
  if (page) {
    await filter({ page });
    list.querySelector("a")?.focus({ preventScroll: true });
  }
};

new ResizeObserver(refresh).observe(search); // it has no size while it is out of sight
new MutationObserver(() => {
  retitle(byId("session-news").dataset.title || undefined);
  refresh();
}).observe(byId("history-tab"), { childList: true });

// Renaming and deleting

async function open(id) {
  dialog.innerHTML = await fetchText(`/s/${id}/manage`);
  dialog.showModal();
  byId("session-name").select();
}

dialog.onclose = refresh;
dialog.onclick = (event) => {
  const { target } = event;
  if (event.detail > 1 && target.matches(".danger")) return event.preventDefault(); // a double click is no confirmation
  if (target.matches("button[value=cancel]")) dialog.close();
  if (!target.matches("button[value=delete]")) return;
  for (const form of dialog.querySelectorAll("form")) form.hidden = !form.hidden;
  dialog.querySelector(".note").textContent = "";
  dialog.querySelector("form:not([hidden]) [value=cancel]").focus(); // so that a stray Enter deletes nothing
};
dialog.onsubmit = ({ target: form }) =>
  attempt(form, () =>
    post(form.dataset.path, Object.fromEntries(new FormData(form))).then(
      () => dialog.close(),
      ({ message }) => (dialog.querySelector(".note").textContent = message),
    ),
  );
