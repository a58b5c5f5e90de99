// The selected range: a table by name, and a flame graph.

import { el, surface, tooltip } from "../shell/dom.js";
import { duration, plural } from "../shell/format.js";
import { table } from "../shell/table.js";
import { colour } from "../shell/theme.js";
import { caption, css, pixel } from "./colours.js";

/** @typedef {{name: string, tone: string, total: number, count: number, children: Map<string, Path>}} Path */

const PITCH = 18;
const MOST_LINES = 400;

/** @param {import("./source.js").Tree[]} trees @returns {{element: HTMLElement, draw: () => void}} */
export function rangePanel(trees) {
  const root = merged(trees);
  if (!root.children.size) return { element: el("p", { class: "empty" }, "No slice lies in this range."), draw() {} };
  const flame = flameGraph(root);
  const element = el("div", { class: "halves" }, el("div", {}, table(byName(root))), el("div", {}, flame.canvas));
  return { element, draw: flame.draw };
}

/** @param {import("./source.js").Tree[]} trees */
function merged(trees) {
  /** @type {Path} */
  const root = { name: "All", tone: "frame", total: 0, count: 0, children: new Map() };
  for (const tree of trees) {
    /** @type {Path[]} */
    const paths = [];
    tree.label.forEach((label, at) => {
      const [parent, name] = [paths[tree.parent[at]] ?? root, tree.names[label]];
      const path = parent.children.get(name) ?? { name, tone: tree.tones[label], total: 0, count: 0, children: new Map() };
      parent.children.set(name, (paths[at] = path));
      for (const each of parent === root ? [path, root] : [path]) {
        each.total += tree.total[at];
        each.count += tree.count[at];
      }
    });
  }
  return root;
}

/** A name's total counts the time of calls within calls of the same name once. @param {Path} root */
function byName(root) {
  /** @type {Map<string, {name: string, calls: number, total_ns: number, self_ns: number}>} */
  const rows = new Map();
  /** @type {Set<string>} */
  const above = new Set();
  /** A name on this stack is one to leave. @type {(Path | string)[]} */
  const pending = [...root.children.values()];
  for (let path; (path = pending.pop()) !== undefined; ) {
    if (typeof path === "string") {
      above.delete(path);
      continue;
    }
    const row = rows.get(path.name) ?? { name: path.name, calls: 0, total_ns: 0, self_ns: 0 };
    rows.set(path.name, row);
    if (!above.has(path.name)) {
      row.total_ns += path.total;
      above.add(path.name);
      pending.push(path.name);
    }
    let own = path.total;
    for (const child of path.children.values()) {
      own -= child.total;
      pending.push(child);
    }
    row.calls += path.count;
    row.self_ns += Math.max(own, 0);
  }
  return [...rows.values()].sort((a, b) => b.self_ns - a.self_ns || a.name.localeCompare(b.name));
}

/** A click on a path gives it the whole width, and one on the top line goes back out. @param {Path} root */
function flameGraph(root) {
  const canvas = el("canvas", { class: "flame", role: "img", "aria-label": "Flame graph" });
  let top = root;
  /** @type {{path: Path, left: number, width: number, line: number}[]} */
  let boxes = [];

  function draw() {
    boxes = [{ path: top, left: 0, width: canvas.clientWidth, line: 0 }];
    for (let { path, left, width, line } of boxes) {
      const children = [...path.children.values()].sort((a, b) => b.total - a.total);
      const whole = Math.max(path.total, children.reduce((sum, { total }) => sum + total, 0));
      for (const child of line < MOST_LINES ? children : []) {
        const share = (child.total / whole) * width;
        if (share >= 0.5) boxes.push({ path: child, left, width: share, line: line + 1 });
        left += share;
      }
    }
    canvas.style.height = `${(boxes[boxes.length - 1].line + 1) * PITCH}px`;
    const { context } = surface(canvas);
    for (const { path, left, width, line } of boxes) {
      context.fillStyle = css(pixel(path.name, path.tone));
      context.fillRect(left, line * PITCH, width - +(width > 3), PITCH - 1);
      context.fillStyle = colour("text");
      caption(context, path.name, left, left + width, line * PITCH + 8.5);
    }
  }

  /** @param {MouseEvent} event */
  const pathAt = ({ offsetX: x, offsetY: y }) =>
    boxes.find(({ left, width, line }) => line === Math.floor(y / PITCH) && x >= left && x < left + width)?.path;
  canvas.addEventListener("pointermove", (event) => {
    const path = pathAt(event);
    if (!path) return tooltip(event);
    const share = `${((100 * path.total) / root.total).toFixed(1)}% of all, in ${plural(path.count, "call")}`;
    tooltip(event, el("b", {}, duration(path.total)), " ", path.name, el("div", { class: "muted" }, share));
  });
  canvas.addEventListener("pointerleave", (event) => tooltip(event));
  canvas.addEventListener("click", (event) => {
    const path = pathAt(event);
    top = path === top ? root : (path ?? top);
    draw();
  });
  return { canvas, draw };
}
