// The theme's control, and the diagram, contents and language link that follow the chapter being read.

const root = document.documentElement;
const theme = document.getElementById("theme");
theme.value = root.dataset.theme;
theme.addEventListener("change", () => choice("theme", (root.dataset.theme = theme.value)));

const chapters = [...document.querySelectorAll(".chapter")];

function mark(all, current, how) {
  for (const one of document.querySelectorAll(all)) one.ariaCurrent = one.matches(current) ? how : null;
}

function follow() {
  const chapter = chapters.findLast((one) => one.getBoundingClientRect().top < innerHeight * 0.45);
  mark(".contents a", `[href="#${chapter?.id}"]`, "location");
  mark(".stage", `.is-${chapter?.dataset.stage}`, "step");
  // The link is above the first chapter, so a reader who scrolls up to it keeps the chapter in the address.
  const hash = chapter ? `#${chapter.id}` : location.hash;
  for (const link of document.querySelectorAll("a[hreflang]")) link.setAttribute("href", link.getAttribute("href").split("#")[0] + hash);
}

addEventListener("scroll", follow, { passive: true });
addEventListener("resize", follow);
follow();
