// The titles at the left of the rows on screen, with their buttons.

import { el, fill } from "../shell/dom.js";
import { toggle } from "./model.js";

/** @import {Row} from "./rows.js" */

/** Rows are made anew whenever they change, so each has one label. @type {WeakMap<Row, HTMLElement>} */
const made = new WeakMap();

/** @param {HTMLElement} gutter @param {import("./scene.js").Scene} scene @param {() => void} rearrange */
export function placeLabels(gutter, { rows, model }, rearrange) {
  const labels = rows.placed().map(({ row, y, pinned }) => {
    const label = made.get(row) ?? labelOf(row, model, rearrange);
    made.set(row, label);
    // The title of a tall track stays in sight.
    const hidden = pinned ? 0 : Math.min(Math.max(rows.pinnedHeight - y, 0), Math.max(row.height - 26, 0));
    Object.assign(label.style, { top: `${y + hidden}px`, height: `${row.height - hidden}px` });
    label.classList.toggle("pinned", pinned);
    return label;
  });
  if (labels.length === gutter.childElementCount && labels.every((label, at) => gutter.children[at] === label)) return;
  const { focus } = /** @type {HTMLElement} */ (document.activeElement ?? gutter).dataset;
  fill(gutter, labels);
  if (focus) gutter.querySelector(`[data-focus="${focus}"]`)?.closest("button")?.focus({ preventScroll: true });
}

/** @param {Row} row @param {import("./model.js").Model} model @param {() => void} rearrange */
function labelOf(row, model, rearrange) {
  const folds = !row.track || row.track.count > 1;
  const fold = () => {
    if (row.kind === "rank") toggle(model.open, row.rank);
    else toggle(model.toggled, row.key);
    rearrange();
  };
  const pin = () => {
    toggle(model.pinned, row.key);
    rearrange();
  };
  const title = [`Rank ${row.rank}`, row.track?.process, row.kind !== "rank" && row.title, row.detail].filter(Boolean).join(" · ");
  const folding = { onclick: fold, "aria-expanded": `${!row.folded}`, "data-focus": row.key };
  const pinning = { onclick: pin, "aria-pressed": `${model.pinned.has(row.key)}`, "data-focus": `pin${row.key}` };
  return el(
    "div",
    { class: `label ${row.kind}`, "data-key": row.key },
    el(folds ? "button" : "span", { class: "title", title, ...(folds && folding) }, row.title, el("small", {}, row.detail)),
    row.kind !== "process" && el("button", { class: "pin", title: "Pin to the top", ...pinning }, "pin"),
  );
}
