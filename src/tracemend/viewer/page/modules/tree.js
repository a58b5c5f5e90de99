// A tree as a list with parents first, and which of its nodes are in sight.

/** @typedef {Record<string, any>} Node As `tracemend tree --json` has it, without its children. */

const SCREENFUL = 60;

export class Tree {
  /** The places of the nodes in sight. @type {number[]} */
  rows = [];
  /** The places of the nodes that match the search. @type {number[]} */
  matches = [];
  /** @type {string[] | undefined} */
  #texts;

  /** @param {Node[]} nodes @param {number[]} depths */
  constructor(nodes, depths) {
    this.nodes = nodes;
    this.depths = depths;
    this.parent = new Int32Array(nodes.length);
    /** For each node, the place after its last descendant. */
    this.end = new Int32Array(nodes.length).fill(nodes.length);
    this.open = new Uint8Array(nodes.length);
    this.kept = new Uint8Array(nodes.length).fill(1);
    /** How many nodes each depth has. @type {number[]} */
    this.widths = [];
    /** @type {number[]} */
    const above = [];
    depths.forEach((depth, at) => {
      for (const done of above.splice(depth)) this.end[done] = at;
      this.parent[at] = above.at(-1) ?? -1;
      this.widths[depth] = (this.widths[depth] ?? 0) + 1;
      above.push(at);
    });
  }

  /** The deepest level with which all still fits a screen or two. */
  get fittingDepth() {
    let sum = 0;
    const over = this.widths.findIndex((width) => (sum += width) > SCREENFUL);
    return over < 0 ? this.widths.length - 1 : Math.max(over - 1, 1);
  }

  /** Whether the filters leave a node any children. @param {number} at */
  branches(at) {
    for (let child = at + 1; child < this.end[at]; child = this.end[child]) if (this.kept[child]) return true;
    return false;
  }

  /** @param {number} depth */
  expand(depth) {
    this.depths.forEach((own, at) => (this.open[at] = +(own < depth)));
    this.#list();
  }

  /** @param {number} at @param {boolean} deep Whether all below it follow. */
  toggle(at, deep = false) {
    this.open.fill(1 - this.open[at], at, deep ? this.end[at] : at + 1);
    this.#list();
  }

  /** @param {number} at */
  reveal(at) {
    for (let above = this.parent[at]; above >= 0; above = this.parent[above]) this.open[above] = 1;
    this.#list();
  }

  /**
   * Keeps the nodes that hold a text, with what is above and below them, and opens the way to them.
   * @param {string} text @param {boolean} communicating Whether to keep only those with collectives.
   */
  filter(text, communicating) {
    const { nodes, parent, kept, open } = this;
    const wanted = text.toLowerCase();
    const texts = wanted ? (this.#texts ??= nodes.map(searchedText)) : [];
    const passes = (/** @type {number} */ at) => !communicating || Object.keys(nodes[at].collectives).length > 0;
    let below = wanted ? 0 : nodes.length;
    this.matches = [];
    if (wanted) open.fill(0);
    for (let at = 0; at < nodes.length; at++) {
      if (texts[at]?.includes(wanted) && passes(at)) {
        this.matches.push(at);
        below = Math.max(below, this.end[at]);
        for (let above = parent[at]; above >= 0 && !open[above]; above = parent[above]) open[above] = kept[above] = 1;
      }
      kept[at] = +(at < below && passes(at));
    }
    this.#list();
  }

  #list() {
    this.rows = [];
    for (let at = 0; at < this.nodes.length; at = this.kept[at] && this.open[at] ? at + 1 : this.end[at]) {
      if (this.kept[at]) this.rows.push(at);
    }
  }
}

/** @param {Node} node */
function searchedText({ name, type, own_collectives = {}, parameters = [] }) {
  return [name, type, ...Object.keys(own_collectives), ...parameters.flat()].join("\n").toLowerCase();
}

/** `c10d_functional.all_reduce` as `all_reduce`. @param {string} name */
export function lastPart(name) {
  return name.slice(name.lastIndexOf(".") + 1);
}
