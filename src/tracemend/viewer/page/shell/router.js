// The URL's fragment holds the view and its state: `#timeline?from=0&to=5000`.

import { views } from "../views.js";
import { embedded } from "./data.js";
import { byId, el, tooltip } from "./dom.js";
import { busy } from "./state.js";

/**
 * @typedef {object} Run
 * @property {string} title
 * @property {string} origin Unix nanoseconds, too large for a number. All other times count from it.
 * @property {number} duration_ns
 * @property {{rank: number, host: string | null, events: number}[]} ranks Those with timed events.
 * @property {string | null} selection
 * @property {boolean} compared Whether there is a run to compare with.
 *
 * @typedef {object} View
 * @property {(params: URLSearchParams) => unknown} show Called, and awaited, when the URL changes.
 * @property {(event: KeyboardEvent) => boolean} [onKey] Says whether it used the key.
 * @property {[string, string][]} [keys] For the help: each key, and what it does.
 *
 * @typedef {{mount: (root: HTMLElement, run: Run) => View | Promise<View>}} ViewModule
 */

/** The view that is shown. @type {View | undefined} */
export let current;

/** @type {Map<string, {root: HTMLElement, view: Promise<View>}>} */
const mounted = new Map();
/** @type {Map<string, HTMLAnchorElement>} */
const tabs = new Map();
let timer = 0;

/** The fragment for a view in some state. @param {string} id @param {import("./data.js").Params} params */
export function link(id, params = {}) {
  const pairs = Object.entries(params).map(([key, value]) => [key, `${value}`]);
  const query = `${new URLSearchParams(pairs)}`.replaceAll("%2C", ",");
  return `#${id}${query && "?"}${query}`;
}

/**
 * The fragment for a place in the timeline.
 * @param {{rank?: number | null, start_ts: number, end_ts: number}} place
 */
export function placeLink({ rank, start_ts, end_ts }) {
  return link("timeline", { at: [start_ts, end_ts], ...(rank == null ? {} : { rank }) });
}

/** Opens a view as it was left. @param {string} id */
export function go(id) {
  tabs.get(id)?.click();
}

/**
 * Puts a view's state in the URL, without a call of `show` and without a step in the history.
 * @param {string} id @param {import("./data.js").Params} params
 */
export function remember(id, params) {
  const fragment = link(id, params);
  tabs.get(id)?.setAttribute("href", fragment);
  if (wanted().id !== id) return;
  clearTimeout(timer); // browsers limit how often the URL may change
  const before = location.hash;
  timer = setTimeout(() => location.hash === before && history.replaceState(null, "", fragment), 150);
}

/** Fetches the opening view's code while the run is read. */
export function preload() {
  wanted().load();
}

/** @param {Run} run */
export function startRouter(run) {
  for (const { id, title } of views) tabs.set(id, el("a", { href: link(id) }, title));
  byId("tabs").append(...tabs.values());
  addEventListener("hashchange", () => busy(show(run)));
  busy(show(run));
}

function wanted() {
  const id = location.hash.slice(1).split("?")[0] || embedded?.view;
  return views.find((view) => view.id === id) ?? views[0];
}

/** @param {Run} run */
async function show(run) {
  const { id, load } = wanted();
  const fragment = location.hash;
  let entry = mounted.get(id);
  if (!entry) {
    const root = byId("views").appendChild(el("section", { id: `view-${id}` }));
    mounted.set(id, (entry = { root, view: load().then((module) => module.mount(root, run)) }));
  }
  for (const [each, { root }] of mounted) root.hidden = each !== id;
  for (const [each, tab] of tabs) tab.ariaCurrent = each === id ? "page" : null;
  if (fragment.startsWith(link(id))) tabs.get(id)?.setAttribute("href", fragment);
  tooltip({ clientX: 0, clientY: 0 });
  byId("problem").hidden = true;
  const view = await entry.view;
  if (fragment !== location.hash) return;
  current = view;
  await view.show(new URLSearchParams(fragment.split("?").slice(1).join("?")));
}
