"use strict";

const REFRESH_MILLISECONDS = 2000;

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// A row must not move from under the pointer or the keyboard, nor a selection vanish.
function inUse(live) {
  return live.contains(document.activeElement) || live.querySelector("form:hover") || !getSelection().isCollapsed;
}

async function refresh() {
  const live = document.getElementById("live");
  if (!live) return;
  if (!document.hidden) {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) }).catch(() => null);
    const text = response?.ok ? await response.text().catch(() => "") : "";
    if (response?.redirected) return location.reload();
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("live");
    document.getElementById("offline").hidden = Boolean(fresh);
    if (fresh && !inUse(live) && !fresh.isEqualNode(live)) {
      const scrolled = [...live.querySelectorAll(".card, .classes")].map((box) => [box.scrollLeft, box.scrollTop]);
      live.replaceChildren(...fresh.childNodes);
      live.querySelectorAll(".card, .classes").forEach((box, place) => box.scrollTo(...(scrolled[place] ?? [0, 0])));
    }
  }
  setTimeout(refresh, REFRESH_MILLISECONDS);
}

setTimeout(refresh, REFRESH_MILLISECONDS);
