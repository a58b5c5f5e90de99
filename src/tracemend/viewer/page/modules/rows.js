// The tree's lines. Only those on the screen exist, so the tree's size does not matter.

import { el, fill } from "../shell/dom.js";
import { cell, count } from "../shell/format.js";
import { lastPart } from "./tree.js";

/** @import {Node, Tree} from "./tree.js" */

const ROW_HEIGHT = 26;
const SPARE_ROWS = 8;
const INDENT = 16;
const DEEPEST_INDENT = 20;
/** @type {Record<string, [title: string, series: number]>} */
const FIGURES = { calls: ["Calls", 0], cpu_ns: ["CPU", 5], gpu_ns: ["GPU", 1], comm_ns: ["Comm", 2], allocated_bytes: ["Allocated", 3] };

/** @param {{select: (at: number) => void, toggle: (at: number, deep: boolean) => void}} listeners */
export function rowList(listeners) {
  const [head, lines, body] = [el("div", { class: "line head" }), el("div"), el("div", { class: "body" })];
  const element = el("div", { class: "list", role: "tree", "aria-label": "Modules" }, head, fill(body, lines));
  /** @type {Tree | undefined} */
  let tree;
  let selected = -1;
  /** The columns that some node has, each with its largest value. @type {[string, number][]} */
  let figures = [];
  let [communicates, sharded] = [false, false];

  /** @param {Tree} tree @param {number} at @param {Set<number>} matches */
  function line(tree, at, matches) {
    const [node, depth, branches] = [tree.nodes[at], tree.depths[at], tree.branches(at)];
    const toggle = (/** @type {MouseEvent} */ event) => (event.stopPropagation(), listeners.toggle(at, event.shiftKey));
    const type = lastPart(node.type);
    const title = el(
      "div",
      { class: "title" },
      el("i", { class: branches && "twist", onclick: branches && toggle, style: `margin-left: ${Math.min(depth, DEEPEST_INDENT) * INDENT}px` }),
      depth > DEEPEST_INDENT && el("small", {}, `[${depth}]`),
      el(matches.has(at) ? "mark" : "span", { class: "label", title: node.name }, node.label),
      node.repeats > 1 && el("span", { class: "badge good" }, `× ${count(node.repeats)}`),
      !node.label.startsWith(type) && el("small", {}, type),
    );
    const chips = Object.entries(node.collectives).map(([name, times]) =>
      el("span", { class: node.own_collectives?.[name] ? "chip own" : "chip", title: name }, `${lastPart(name)} `, el("b", {}, count(times))),
    );
    const numbers = figures.map(([key, most]) => {
      const series = FIGURES[key][1];
      const style = series > 0 && `--share: ${(100 * (node[key] ?? 0)) / most}%; --key: var(--series-${series})`;
      return el("div", { class: "number", style }, node[key] ? cell(key, node[key]) : "");
    });
    const attributes = {
      class: "line",
      role: "treeitem",
      "aria-level": depth + 1,
      "aria-expanded": branches && `${!!tree.open[at]}`,
      "aria-selected": `${at === selected}`,
      onclick: (/** @type {MouseEvent} */ event) => (event.detail === 2 && branches ? toggle(event) : listeners.select(at)),
    };
    return el("div", attributes, title, communicates && el("div", { class: "chips" }, chips), sharded && el("div", { class: "placed", title: placements(node) }, placements(node)), numbers);
  }

  function draw() {
    if (!tree) return;
    const shown = tree;
    body.style.height = `${tree.rows.length * ROW_HEIGHT}px`;
    const first = Math.max(Math.floor(element.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const rows = tree.rows.slice(first, first + Math.ceil(innerHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
    const matches = new Set(tree.matches.filter((at) => at >= rows[0] && at <= rows[rows.length - 1]));
    lines.style.translate = `0 ${first * ROW_HEIGHT}px`;
    fill(lines, rows.map((at) => line(shown, at, matches)));
  }

  element.addEventListener("scroll", draw);
  addEventListener("resize", draw);
  return {
    element,
    draw,
    /** @param {Tree} next */
    load(next) {
      tree = next;
      const largest = (/** @type {string} */ key) => next.nodes.reduce((most, node) => Math.max(most, node[key] ?? 0), 0);
      figures = Object.keys(FIGURES).map((key) => /** @type {[string, number]} */ ([key, largest(key)])).filter(([, most]) => most);
      const kinds = Object.entries(next.nodes[0].collectives);
      const letters = kinds.reduce((sum, [name, times]) => sum + `${lastPart(name)} ${count(times)}`.length + 3, 0);
      element.style.setProperty("--chips", `${Math.max(letters * 6.8, 90)}px`);
      communicates = kinds.length > 0;
      sharded = next.nodes.some(placements);
      const titles = figures.map(([key]) => el("div", { class: "number" }, FIGURES[key][0]));
      fill(head, el("div", { class: "title" }, "Module"), communicates && el("div", { class: "chips", title: "With those of submodules. Filled where the module calls some itself." }, "Collectives"), sharded && el("div", { class: "placed" }, "Sharding"), titles);
    },
    /** Marks a node, and scrolls to it. @param {number} at */
    mark(at) {
      selected = at;
      draw();
      const top = (tree?.rows.indexOf(at) ?? -1) * ROW_HEIGHT;
      if (top >= 0) element.scrollTop = Math.min(Math.max(element.scrollTop, top + 2 * ROW_HEIGHT - element.clientHeight), top);
      draw();
    },
  };
}

/** @param {Node} node */
function placements({ parameters = [] }) {
  return parameters.flatMap((/** @type {string[]} */ [name, placed]) => (placed ? `${name}: ${placed}` : [])).join("  ");
}
