// Keeps `data-state` on the body: "ready" whenever the frame shown is complete.

import { byId, el, fill } from "./dom.js";

let holds = 0;

/** The page is loading until the result is called. */
export function hold() {
  let held = true;
  if (!holds++) document.body.dataset.state = "loading";
  return () => {
    if (held && !--holds) document.body.dataset.state = "ready";
    held = false;
  };
}

/**
 * The page is loading until the work, which includes its drawing, is done. A failure is shown.
 * @param {Promise<unknown>} work
 */
export function busy(work) {
  return work.catch(complain).finally(hold());
}

/** Shows a message until it is closed. @param {unknown} problem */
function complain(problem) {
  if (problem instanceof Error && problem.name !== "Error") console.error(problem);
  const banner = byId("problem");
  const close = el("button", { onclick: () => (banner.hidden = true) }, "Close");
  fill(banner, el("span", {}, problem instanceof Error ? problem.message : `${problem}`), close);
  banner.hidden = false;
}
