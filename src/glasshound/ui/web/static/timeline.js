// The timeline's figures under the pointer or the focus, and its keys. An export has this too, so it imports nothing.

const columnAt = (target) => target.closest?.(".chronicle .columns a");

function tell({ target, type }) {
  const column = columnAt(target);
  if (!column) return;
  const has = type === "pointerover" || type === "focusin";
  column.closest(".chronicle").querySelector(".picked").textContent = has ? column.ariaLabel : "";
  if (type === "focusin") for (const other of column.parentElement.children) other.tabIndex = other === column ? 0 : -1;
}

for (const type of ["pointerover", "pointerout", "focusin", "focusout"]) document.addEventListener(type, tell);

document.addEventListener("keydown", (event) => {
  const column = columnAt(event.target);
  if (!column || event.altKey || event.metaKey) return;
  const all = [...column.parentElement.children];
  const place = all.indexOf(column);
  const next = all[{ ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: all.length - 1 }[event.key]];
  if (next) event.preventDefault();
  next?.focus();
});
