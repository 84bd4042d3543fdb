// Timers that count up from `data-since`, or down to `data-until`. Both are in seconds, by the server's clock.

const skew = document.querySelector("[data-now]").dataset.now - (performance.timeOrigin + performance.getEntriesByType("navigation")[0].responseStart) / 1000;
const running = document.getElementsByClassName("clock"); // it follows the page, so no search is needed

export const now = () => Date.now() / 1000 + skew;

export function tick() {
  for (const clock of running) {
    const { since, until } = clock.dataset;
    const seconds = Math.max(0, Math.floor(until ? until - now() : now() - since) || 0);
    const text = `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
    if (clock.textContent !== text) clock.textContent = text;
  }
}

setInterval(tick, 500);
tick();
