// The module tree: its controls, its keys, and its state in the URL.

import { embedded, request } from "../shell/data.js";
import { el, fill } from "../shell/dom.js";
import { count, plural } from "../shell/format.js";
import { link, remember } from "../shell/router.js";
import { nothing, withCode } from "../parts/parts.js";
import { details } from "./details.js";
import { rowList } from "./rows.js";
import { Tree } from "./tree.js";

/** @type {Record<string, string>} */
const KINDS = { "comm-debug": "CommDebugMode log", trace: "Profiler trace", "execution-trace": "Execution trace" };

/** @param {HTMLElement} root */
export function mount(root) {
  return new Modules(root);
}

class Modules {
  /** @type {[string, string][]} */
  keys = [
    ["↑  ↓", "The module above or below"],
    ["←  →", "Fold or unfold; Shift + click on the arrow takes all below"],
    ["/", "Find by path, type, collective or placement"],
    ["N  P", "Next and previous match; also Enter and Shift + Enter"],
    ["C", "Only where there is communication"],
    ["J", "Join like layers"],
  ];
  #tree = new Tree([], []);
  /** Which tree is loaded. @type {Record<string, string>} */
  #asked = {};
  #selected = 0;
  #communicating = false;
  #turn = 0;
  #list = rowList({ select: (at) => this.#select(at), toggle: (at, deep) => (this.#tree.toggle(at, deep), this.#list.draw()) });
  #panel = el("aside");
  #tally = el("output", { class: "muted" });
  #search = el("input", {
    type: "search",
    placeholder: "Find a module  ( / )",
    "aria-label": "Find a module",
    spellcheck: "false",
    oninput: () => this.#filter(),
    onkeydown: (event) => (event.key === "Enter" ? this.#step(event.shiftKey ? -1 : 1) : event.key === "Escape" && event.target.blur()),
  });
  #depth = el("input", { type: "number", min: 0, "aria-label": "Depth", oninput: () => this.#expand() });
  #only = el("button", { title: "Hide what has no collectives (C)", onclick: () => this.#toggleOnly() }, "Only with communication");
  #joined = el("button", { title: "Add up the layers that repeat (J)", onclick: () => this.#reload({ joined: this.#asked.joined ? "" : "1" }) }, "Join like layers");

  /** @param {HTMLElement} root */
  constructor(root) {
    this.root = root;
  }

  /** @param {URLSearchParams} params */
  async show(params) {
    const turn = ++this.#turn;
    const asked = Object.fromEntries([...params].filter(([key, value]) => value && (key === "joined" || (key === "rank" && !embedded))));
    if (!this.#tree.nodes.length || link("", asked) !== link("", this.#asked)) {
      const answer = await request("modules/tree", asked);
      if (turn !== this.#turn) return;
      this.#asked = asked;
      this.#tree = new Tree(answer.nodes ?? [], answer.depths ?? []);
      if (answer.reason) return void fill(this.root, nothing("This run has no modules", answer.reason));
      this.#lay(answer);
    } else if (link("modules", Object.fromEntries(params)) === link("modules", this.#params())) return this.#list.mark(this.#selected);
    this.#search.value = params.get("find") ?? "";
    this.#depth.value = params.get("depth") ?? `${this.#tree.fittingDepth}`;
    this.#communicating = params.has("comm");
    this.#filter();
    const node = Number.parseInt(params.get("node") ?? "");
    if (!this.#tree.kept[node]) return;
    this.#tree.reveal(node);
    this.#select(node);
  }

  /** @param {KeyboardEvent} event */
  onKey({ key }) {
    const [tree, at] = [this.#tree, this.#selected];
    if (!tree.nodes.length) return false;
    const move = (/** @type {number} */ by) => this.#select(tree.rows[tree.rows.indexOf(at) + by] ?? at);
    const toggle = () => (tree.toggle(at), this.#list.draw());
    /** @type {Record<string, () => unknown>} */
    const actions = {
      ArrowUp: () => move(-1),
      ArrowDown: () => move(1),
      ArrowLeft: () => (tree.open[at] && tree.branches(at) ? toggle() : this.#select(Math.max(tree.parent[at], 0))),
      ArrowRight: () => tree.branches(at) && (tree.open[at] ? move(1) : toggle()),
      "/": () => this.#search.select(),
      n: () => this.#step(1),
      p: () => this.#step(-1),
      c: () => this.#toggleOnly(),
      j: () => this.#joined.click(),
    };
    actions[key]?.();
    return key in actions;
  }

  /** @param {{ranks: number[], origin: Record<string, any>}} answer */
  #lay({ ranks, origin }) {
    const options = ranks.map((rank) => el("option", { value: rank, selected: rank === origin.rank }, `Rank ${rank}`));
    const select = !embedded && ranks.length > 1 && el("select", { "aria-label": "Rank", onchange: (event) => this.#reload({ rank: event.target.value }) }, options);
    const deepest = `${this.#tree.widths.length - 1}`;
    const all = el("button", { onclick: () => ((this.#depth.value = deepest), this.#expand()) }, "All");
    const source = [
      `${KINDS[origin.kind]} ${origin.files[0].split("/").at(-1)}`,
      origin.rank != null && `rank ${origin.rank}`,
      origin.steps && `totals of ${plural(origin.steps, "step")}`,
    ];
    const notes = origin.notes.map((/** @type {string} */ note) => el("p", { class: "caveat" }, withCode(note)));
    this.#depth.max = deepest;
    this.#joined.ariaPressed = `${!!this.#asked.joined}`;
    this.#list.load(this.#tree);
    fill(
      this.root,
      el("div", { class: "toolbar" }, select, this.#search, this.#tally, el("span", { class: "spring" }), el("label", {}, "Depth ", this.#depth), all, this.#only, this.#joined),
      notes,
      el("div", { class: "halves" }, this.#list.element, this.#panel),
      el("footer", {}, source.filter(Boolean).join(" · ")),
    );
  }

  /** @param {Record<string, string>} change */
  #reload(change) {
    const { node, ...rest } = { ...this.#params(), ...change };
    location.hash = link("modules", Object.fromEntries(Object.entries(rest).filter(([, value]) => value)));
  }

  #toggleOnly() {
    this.#communicating = !this.#communicating;
    this.#filter();
  }

  #expand() {
    this.#tree.expand(Number(this.#depth.value));
    this.#select(this.#tree.rows.includes(this.#selected) ? this.#selected : 0);
  }

  #filter() {
    const [tree, text] = [this.#tree, this.#search.value];
    tree.filter(text, this.#communicating);
    if (!text) tree.expand(Number(this.#depth.value));
    const kept = tree.kept.reduce((sum, one) => sum + one, 0);
    const share = (this.#communicating ? `${count(kept)} of ` : "") + plural(tree.nodes.length, "node");
    this.#tally.value = text ? `${tree.matches.length ? count(tree.matches.length) : "None"} found` : share;
    this.#only.ariaPressed = `${this.#communicating}`;
    this.#list.element.scrollTop = 0;
    this.#select(tree.matches.find((at) => tree.nodes[at].name === text) ?? tree.matches[0] ?? 0);
  }

  /** @param {number} direction */
  #step(direction) {
    const { matches } = this.#tree;
    const next = direction > 0 ? (matches.find((at) => at > this.#selected) ?? matches[0]) : (matches.findLast((at) => at < this.#selected) ?? matches.at(-1));
    if (next == null) return;
    this.#tree.reveal(next);
    this.#select(next);
  }

  /** @param {number} at */
  #select(at) {
    this.#selected = at;
    this.#list.mark(at);
    fill(this.#panel, details(this.#tree.nodes[at]));
    remember("modules", this.#params());
  }

  /** @returns {Record<string, string>} */
  #params() {
    const all = { ...this.#asked, depth: this.#depth.value, find: this.#search.value, comm: this.#communicating ? "1" : "", node: `${this.#selected || ""}` };
    return Object.fromEntries(Object.entries(all).filter(([, value]) => value));
  }
}
