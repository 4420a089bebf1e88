// Keeps a page up to date. The server renders everything: this fetches the page again and swaps what changed.
"use strict";

const POLL_MS = 5000;
const FOCUSABLE = "a, button, summary, [tabindex]";
const select = (selector, root = document) => root.querySelector(selector);
const selectAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const lastStep = () => select("#steps > li:last-child")?.dataset.step ?? "0-0";
const rendered = new Map(selectAll("[data-live]").map((part) => [part.id, part.outerHTML]));
let stream = null;
let busy = false;
let refreshAgain = false;

// What the reader has opened stays open, and what has the focus keeps it.
function swap(part, fresh) {
  const name = (element) => element.getAttribute("href") ?? element.textContent.trim().split(/\s/)[0];
  const counterpart = (element, selector) => {
    const alike = (root) => selectAll(selector, root).filter((other) => name(other) === name(element));
    return alike(fresh)[alike(part).indexOf(element)];
  };
  for (const details of selectAll("details", part)) {
    counterpart(details, "details")?.toggleAttribute("open", details.open);
  }
  const focused = part.contains(document.activeElement) && counterpart(document.activeElement, FOCUSABLE);
  part.replaceWith(fresh);
  if (focused) focused.focus({ preventScroll: true });
}

function show(page) {
  const status = select("#status", page)?.textContent;
  if (status && status !== select("#status").textContent) select("#spoken").textContent = status;
  document.title = page.title;
  select("#steps")?.append(...selectAll("#steps > li", page));
  for (const fresh of selectAll("[data-live]", page)) {
    const part = document.getElementById(fresh.id);
    if (!part || rendered.get(fresh.id) === fresh.outerHTML) continue;
    rendered.set(fresh.id, fresh.outerHTML);
    swap(part, fresh);
  }
}

async function refresh() {
  refreshAgain = busy;
  if (busy) return;
  busy = true;
  try {
    const url = new URL(location);
    if (select("#steps")) url.searchParams.set("after", lastStep());
    const response = await fetch(url, { signal: AbortSignal.timeout(15000) });
    if (response.redirected || response.status === 404) return location.reload(); // signed out, or expired
    if (response.ok) show(new DOMParser().parseFromString(await response.text(), "text/html"));
    select("#stale").hidden = response.ok;
  } catch {
    select("#stale").hidden = false;
  }
  listen();
  await new Promise((resolve) => setTimeout(resolve, 200)); // a burst of events makes one request
  busy = false;
  if (refreshAgain) refresh();
}

// A browser has six connections to a host, so a tab that is not in view gives up its own.
function listen() {
  const url = !document.hidden && select("[data-events]")?.dataset.events;
  if (!url) stream?.close();
  if (!url || (stream && stream.readyState !== EventSource.CLOSED)) return;
  stream = new EventSource(`${url}?after=${lastStep()}`);
  for (const event of ["step", "run"]) stream.addEventListener(event, refresh);
}

function poll() {
  if (!document.hidden && rendered.size && !select("[data-ended]")) refresh();
}

setInterval(() => getSelection().isCollapsed && poll(), POLL_MS);
document.addEventListener("visibilitychange", () => (document.hidden ? listen() : poll()));
document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
listen();
