// @ts-check
// Opens the view that the address names, and keeps it up to date.

import { draw, el, fill, plain } from "./lib/dom.js";
import { keepSecret, lockedOut, lost, op, Problem } from "./lib/op.js";
import { empty, failure } from "./lib/parts.js";

/**
 * A view draws itself into root. Its params are the parts of the address after its name.
 * It may return a function that brings it up to date. What either throws is shown.
 * @typedef {{title: string, open(root: HTMLElement, params: string[]): Promise<Refresh | void>}} View
 * @typedef {() => unknown} Refresh
 */

/** Each route's module, and the tab that it is under. @type {Map<string, [string, string]>} */
const routes = new Map([
  ["network", ["network", "network"]],
  ["tools", ["catalogue", "tools"]],
  ["ledger", ["ledger", "ledger"]],
  ["receipt", ["receipt", "ledger"]],
  ["standing", ["standing", "network"]],
  ["negotiations", ["negotiations", "negotiations"]],
  ["approvals", ["approvals", "approvals"]],
]);

const refreshEvery = 2000;

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const main = part("view");

/**
 * The open view, with how many drawings of it are under way or wait, and the last of them.
 * @type {{refresh?: Refresh | void, pending: number, last: Promise<void>}}
 */
let current = { pending: 0, last: Promise.resolve() };

/** @param {unknown} error */
const cutOff = (error) => error instanceof Problem && (error.type === lost || error.type === lockedOut);

/**
 * Shows what keeps the page from being up to date, or that nothing does.
 * @param {unknown} [error]
 */
function report(error) {
  draw(part("trouble"), String(error), () => error !== undefined && failure(error));
  draw(part("live"), cutOff(error), (off) => (off ? "Offline" : "Live"));
  document.body.classList.toggle("offline", cutOff(error));
}

async function countApprovals() {
  const waiting = (await op("approvals"))?.length ?? 0;
  draw(part("waiting"), waiting, (n) => [n, el("span", { class: "unseen" }, " waiting")]);
  part("waiting").hidden = waiting === 0;
}

/** The parts of the address after its "#", or none if they cannot be read. */
function address() {
  try {
    return (location.hash.replace(/^#\/?/, "") || "network").split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return [];
  }
}

async function open() {
  const [name, ...params] = address();
  const [module, tab] = routes.get(name) ?? [];
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${tab}` ? "page" : null;
  }
  // Each view has a root of its own, so one that answers late draws where nobody sees it.
  const root = el("div", { class: "view", "data-view": name, "aria-busy": "true" });
  /** @type {typeof current} */
  const mine = (current = { pending: 1, last: Promise.resolve() });
  fill(main, root);
  let trouble;
  try {
    if (!module) {
      fill(root, empty("There is no such view", "Pick one at the top of the page."));
      return;
    }
    const counted = countApprovals().catch(() => {}); // the next tick reports it
    /** @type {View} */
    const view = (await import(`./views/${module}.js`).catch(async (error) => {
      await op("network"); // which throws something clearer if the node is lost
      throw error;
    })).default;
    if (mine === current) document.title = plain(`${view.title} · Souk`);
    mine.refresh = await view.open(root, params);
    await counted;
  } catch (error) {
    if (cutOff(error)) {
      trouble = error;
      mine.refresh = open;
      fill(root);
    } else {
      fill(root, failure(error));
    }
  } finally {
    mine.pending--;
    root.removeAttribute("aria-busy");
    if (mine === current) report(trouble);
  }
}

/** Brings the page up to date, after the refresh that is under way if there is one. */
export function refresh() {
  const mine = current;
  mine.pending++;
  return (mine.last = mine.last.then(async () => {
    let trouble;
    try {
      await countApprovals();
      if (mine === current) await mine.refresh?.();
    } catch (error) {
      trouble = error;
    }
    mine.pending--;
    if (mine === current) report(trouble);
  }));
}

function tick() {
  if (!document.hidden && current.pending === 0) refresh();
}

await keepSecret();
addEventListener("hashchange", () => {
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
  open();
});
// A view that has changed something sends "refresh", so that the rest shows it at once.
addEventListener("refresh", refresh);
document.addEventListener("visibilitychange", tick);
part("skip").addEventListener("click", () => main.focus());
setInterval(tick, refreshEvery);
open();
