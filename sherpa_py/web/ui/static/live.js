// Keeps a page current by fetching it again and changing only what differs, so that focus, scroll,
// selection and typed text stay. The pages work without it.
"use strict";

const EVERY_MS = 5000;
const TIMEOUT_MS = 8000;
const TYPING_MS = 150;
const SILENT = "The server is not answering.";
let timer;
let latest = 0;

const isInAForm = () => document.getElementById("action").open;
const keyOf = (node) => node.dataset?.key ?? `${node.nodeName} ${node.getAttribute?.("class") ?? ""}`;

function patch(node, fresh) {
  if (node.classList?.contains("reading") || node.hasAttribute?.("data-keep")) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const spare = new Map();
  for (const child of node.childNodes) {
    if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
    spare.get(keyOf(child)).push(child);
  }
  const children = [...fresh.childNodes].map((child) => {
    const kept = spare.get(keyOf(child))?.shift();
    if (kept) patch(kept, child);
    return kept ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  // Moving a node drops its focus, so the others move around the one that holds it.
  let place = node.firstChild;
  for (const child of children) {
    if (child === place || child.contains(document.activeElement)) place = child.nextSibling;
    else node.insertBefore(child, place);
  }
}

function warn(problem) {
  const since = document.querySelector("#updated time").textContent;
  const banner = document.getElementById("stale");
  const advice = problem === SILENT ? (banner.dataset.advice ?? "") : "";
  const text = problem ? `${problem} This page is from ${since}, and keeps trying. ${advice}`.trim() : "";
  if (banner.textContent !== text) banner.textContent = text; // or a screen reader would repeat it
}

// The fresh page, or a sentence that says why there is none.
async function load() {
  try {
    const address = location.origin + location.pathname + location.search;
    const reply = await fetch(address, { redirect: "manual", signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (reply.type === "opaqueredirect") {
      // A fetch may not follow to another host, but the browser may. That would empty an open form.
      if (!isInAForm()) location.reload();
      return "Another server leads now.";
    }
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (reply.status < 500 && page.getElementById("updated")) return page;
    return page.getElementById("refusal")?.textContent ?? `The server answers with status ${reply.status}.`;
  } catch {
    return SILENT;
  }
}

async function refresh() {
  const mine = ++latest;
  const page = await load();
  if (mine !== latest) return;
  refreshIn(EVERY_MS);
  if (typeof page === "string") return warn(page);
  document.title = page.title;
  for (const id of ["updated", "main", "zone"]) patch(document.getElementById(id), page.getElementById(id));
  warn("");
}

// Also drops a reply that is on its way, which may be for an earlier search.
function refreshIn(delay) {
  latest++;
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, delay);
}

function search(event) {
  if (!event.target.closest("[role=search]")) return;
  event.preventDefault();
  const address = new URL(location.href);
  const words = document.getElementById("search").value;
  address.searchParams.delete("page");
  if (words) address.searchParams.set("q", words);
  else address.searchParams.delete("q");
  history.replaceState(null, "", address);
  refreshIn(TYPING_MS);
}

// The server writes times in the zone that this cookie names. Returns whether the page is in that zone.
function nameZone() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  document.cookie = `sherpa_zone=${encodeURIComponent(zone)}; path=/ui; max-age=31536000; samesite=lax`;
  return document.getElementById("zone").textContent === zone;
}

document.addEventListener("input", search);
document.addEventListener("submit", search);
document.addEventListener("visibilitychange", () => refreshIn(0));
document.addEventListener("acted", () => refreshIn(0));
document.addEventListener("keydown", (event) => {
  const box = document.getElementById("search");
  const isTyping = event.target === box || isInAForm();
  if (event.key === "/" && box && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    box.focus();
    box.select();
  }
});
refreshIn(nameZone() ? EVERY_MS : 0);
