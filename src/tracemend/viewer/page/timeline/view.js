// The timeline: its elements, its keys, and the loop that keeps the frame complete.

import { embedded, request } from "../shell/data.js";
import { el, fill, tooltip } from "../shell/dom.js";
import { duration, exact } from "../shell/format.js";
import { remember } from "../shell/router.js";
import { busy } from "../shell/state.js";
import { onTheme } from "../shell/theme.js";
import { rankList } from "../parts/parts.js";
import { paintMinimap, paintRuler } from "./axis.js";
import { TONES } from "./colours.js";
import { eventPanel, readSelection } from "./details.js";
import { heldKeys, watchPointer } from "./gestures.js";
import { placeLabels } from "./labels.js";
import { Model, toggle } from "./model.js";
import { paintTracks } from "./paint.js";
import { rangePanel } from "./range.js";
import { Scene } from "./scene.js";
import { searchBox } from "./search.js";

/** @import {Run} from "../shell/router.js" */

const PAUSE_MS = 500;

/** @param {HTMLElement} root @param {Run} run */
export async function mount(root, run) {
  const kept = embedded ? await request("timeline/kept") : null;
  const ranks = run.ranks.filter(({ rank }) => kept?.ranks.includes(rank) ?? true);
  if (ranks.length) return new Timeline(root, { ...run, ranks }, kept?.left_out);
  fill(root, el("p", { class: "empty" }, "This run has no timed events. A profiler's trace has them."));
  return { show() {} };
}

export class Timeline {
  /** @type {[string, string][]} */
  keys = [
    ["W  S", "Zoom at the pointer; also Ctrl + wheel, a pinch, or + and -"],
    ["A  D", "Pan; also a drag, or Shift + wheel"],
    ["↑  ↓", "Scroll"],
    ["0", "Show the whole run"],
    ["F", "Zoom to the selection; also a double click"],
    ["Shift + drag", "Select a range; also a drag on the ruler"],
    ["/", "Find by name; “rank 77” and Enter goes to that rank"],
    ["N  P", "Next and previous match; also Enter and Shift + Enter"],
    ["C", "Highlight the critical path"],
    ["Esc", "Clear the selection"],
  ];
  /** Where in the width the keys zoom. */
  pointer = 0.5;
  parts = {
    minimap: el("canvas", { class: "minimap", title: "Click a step, or drag" }),
    ruler: el("canvas", { class: "ruler", title: "Drag to select a range" }),
    tracks: el("canvas", { class: "tracks", role: "img", "aria-label": "Tracks" }),
    corner: el("div", { class: "corner" }),
    gutter: el("div", { class: "gutter" }),
    spacer: el("div"),
    scroller: el("div", { class: "scroller" }),
    panel: el("aside", { hidden: true }),
    path: el("button", { title: "Highlight the critical path (C)", onclick: () => this.#togglePath() }, "Critical path"),
  };
  #fetching = false;
  #shown = false;
  #prepared = !!embedded;
  #idle = 0;
  #frame = 0;
  #described = 0;
  #drawPanel = () => {};

  /** @param {HTMLElement} root @param {Run} run @param {string} [note] */
  constructor(root, run, note) {
    this.run = run;
    this.model = new Model(run.ranks, run.duration_ns);
    this.scene = new Scene(this.model);
    this.search = searchBox(this);
    this.onHeldKey = heldKeys(this);
    const { minimap, ruler, tracks, corner, gutter, spacer, scroller, panel, path } = this.parts;
    const legend = Object.values(TONES).map(([title, [series]]) => el("span", { style: `--key: var(--series-${series})` }, title));
    const whole = el("button", { title: "Show the whole run (0)", onclick: () => this.#showAll() }, "Whole run");
    fill(
      root,
      el("div", { class: "toolbar" }, this.search.elements, el("span", { class: "legend" }, legend), path, whole),
      note && el("p", { class: "note" }, note),
      fill(scroller, el("div", { class: "stage" }, corner, minimap, ruler, gutter, tracks), spacer),
      panel,
    );
    watchPointer(this);
    scroller.addEventListener("scroll", () => {
      if (Math.abs(scroller.scrollTop - this.model.scroll) < 1 || !scroller.clientHeight) return;
      this.model.scroll = scroller.scrollTop;
      this.update();
    });
    new ResizeObserver(() => this.#refresh()).observe(tracks);
    onTheme(() => this.#refresh());
  }

  /** @param {URLSearchParams} params */
  async show(params) {
    const { model, scene } = this;
    model.read(params);
    this.search.input.value = model.text;
    const chosen = params.has("rank") || params.has("open");
    const framed = params.has("to") || params.has("at");
    await Promise.all([scene.readTracks(), framed || scene.fit(chosen && model.open.size ? [...model.open] : model.firstRanks)]);
    this.#shown = true;
    this.#measure();
    const [rank] = params.has("rank") ? model.open : [];
    if (rank !== undefined) this.#scrollTo(rank);
    else if (!chosen) this.#makeRoom();
    this.update();
    this.search.find(0);
    await Promise.all([this.describe(), this.#readPath().then(() => model.showsPath && !framed && this.#revealPath(rank))]);
  }

  /** If open ranks push the last off the screen, only that one stays open. */
  #makeRoom() {
    const { model, scene } = this;
    const last = scene.rows.scrolling.findLast(({ kind }) => kind === "rank");
    if (!last || last.top + last.height <= scene.rows.room) return;
    model.open = model.open.intersection(new Set([last.rank]));
    scene.arrange();
  }

  /** Unless the rank starts in the upper half already. @param {number} rank */
  #scrollTo(rank) {
    const { model, scene } = this;
    const row = scene.rows.scrolling.find((each) => each.rank === rank);
    if (row && (row.top < model.scroll || row.top > model.scroll + scene.rows.room / 2)) model.scroll = row.top;
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { model } = this;
    /** @type {Record<string, () => unknown>} */
    const actions = {
      "+": () => model.zoom(0.5, this.pointer),
      "=": () => model.zoom(0.5, this.pointer),
      "-": () => model.zoom(2, this.pointer),
      0: () => this.#showAll(),
      ArrowLeft: () => model.pan(-0.1),
      ArrowRight: () => model.pan(0.1),
      ArrowUp: () => (model.scroll -= 60),
      ArrowDown: () => (model.scroll += 60),
      "/": () => this.search.input.select(),
      n: () => this.search.find(1),
      p: () => this.search.find(-1),
      f: () => this.focus(),
      c: () => this.#togglePath(),
      Escape: () => this.select(null),
    };
    if (!Object.hasOwn(actions, event.key)) return this.onHeldKey(event);
    actions[event.key]();
    this.update();
    return true;
  }

  /** Draws the model at once with what is at hand, and again as the rest arrives. */
  update() {
    const { model, scene } = this;
    model.scroll = Math.max(Math.min(model.scroll, scene.rows.height - scene.rows.room), 0);
    tooltip({ clientX: 0, clientY: 0 }); // what it described has moved
    remember("timeline", model.params());
    this.#frame ||= requestAnimationFrame(() => this.#draw());
    if (!this.#fetching) busy(this.#complete());
  }

  /** @param {{rank: number, row: number} | null} event @param {boolean} reveal Whether to bring it into sight. */
  select(event, reveal = false) {
    this.model.selected = event && { rank: event.rank, row: event.row };
    this.model.range = null;
    if (event && reveal) this.model.open.add(event.rank);
    return this.describe(reveal);
  }

  /** Fills the panel with what the model has selected. */
  describe(reveal = false) {
    return busy(this.#describe(reveal));
  }

  focus() {
    const { range } = this.model;
    const event = this.scene.selection?.event;
    if (event) this.model.frame(event.start, event.start + event.dur);
    else if (range) this.model.frame(range.start, range.end);
    this.update();
  }

  async #complete() {
    this.#fetching = true;
    clearTimeout(this.#idle);
    try {
      let fetched = false;
      await Promise.resolve(); // changes that come together take one request
      while (await this.scene.fetchMore()) {
        fetched = true;
        this.#frame ||= requestAnimationFrame(() => this.#draw());
      }
      if (fetched || this.#frame) this.#draw();
      this.#prepareMemory();
    } finally {
      this.#fetching = false;
    }
  }

  /** That competes with pans, so it waits for a pause. The memory view will say if it failed. */
  #prepareMemory() {
    if (this.#prepared) return;
    this.#idle = setTimeout(() => {
      this.#prepared = true;
      request("memory/prepare").catch(() => {});
    }, PAUSE_MS);
  }

  #draw() {
    const { scene, model, parts } = this;
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    if (!parts.tracks.clientWidth) return;
    parts.spacer.style.height = `${Math.max(scene.rows.height - scene.rows.room, 0)}px`;
    if (Math.abs(parts.scroller.scrollTop - model.scroll) >= 1) parts.scroller.scrollTop = model.scroll;
    paintMinimap(parts.minimap, scene);
    paintRuler(parts.ruler, scene);
    paintTracks(parts.tracks, scene);
    placeLabels(parts.gutter, scene, () => this.#refresh());
    parts.path.ariaPressed = `${model.showsPath}`;
    const top = scene.rows.placed()[0]?.row;
    const within = top && top.kind !== "rank" && [`Rank ${top.rank}`, top.track?.process].filter(Boolean).join(" · ");
    fill(parts.corner, el("b", {}, duration(model.span)), el("span", {}, `from ${exact(model.from)}`), el("i", {}, within));
  }

  #measure() {
    this.scene.width = this.parts.tracks.clientWidth || this.scene.width;
    this.scene.arrange(this.parts.tracks.clientHeight || this.scene.rows.room);
  }

  #refresh() {
    if (!this.parts.tracks.clientWidth || !this.#shown) return;
    this.#measure();
    this.#drawPanel();
    this.update();
  }

  /** @param {boolean} reveal */
  async #describe(reveal) {
    const { scene, model, parts } = this;
    const { selected, range } = model;
    const turn = ++this.#described;
    const selection = selected && (await readSelection(scene, selected.rank, selected.row));
    const trees = !selected && range?.levels.length ? await scene.source.trees(range.levels, range.start, range.end) : null;
    await scene.readTracks();
    if (turn !== this.#described) return;
    const summed = trees && rangePanel(trees);
    const ranks = [...new Set(range?.levels.map(([rank]) => rank))];
    const within = model.ranks.length > 1 ? `, in rank${ranks.length > 1 ? "s" : ""} ${rankList(ranks)}` : "";
    const title = selection?.event.name ?? (range && `${exact(range.end - range.start)} from ${exact(range.start)}${within}`);
    const buttons = [el("button", { onclick: () => this.focus() }, "Zoom to it"), el("button", { onclick: () => this.select(null) }, "Close")];
    scene.selection = selection;
    parts.panel.hidden = !selection && !summed;
    fill(parts.panel, el("div", { class: "toolbar" }, el("h2", { title }, title), buttons), selection ? eventPanel(this, selection) : summed?.element);
    this.#drawPanel = summed?.draw ?? (() => {});
    this.#measure();
    if (selection && reveal) this.#reveal(selection.event);
    this.#refresh();
  }

  /** @param {import("./details.js").Event} event */
  #reveal({ rank, level, start, dur }) {
    const { scene, model } = this;
    const tracks = scene.tracks.get(rank) ?? [];
    const { process } = tracks.findLast(({ first }) => first <= level) ?? {};
    const key = `${rank}p${tracks.find((each) => each.process === process)?.first}`;
    if (scene.rows.scrolling.some((row) => row.key === key && row.folded)) toggle(model.toggled, key);
    scene.arrange();
    const row = scene.rows.locate(rank, level)?.row;
    if (row?.track && row.folded) toggle(model.toggled, row.key);
    scene.arrange();
    const line = scene.rows.locate(rank, level);
    const [top, bottom] = [scene.rows.pinnedHeight, scene.rows.room - 30];
    if (line && !line.pinned && (line.y < top || line.y > bottom)) model.scroll += line.y - (top + bottom) / 2;
    // Too thin or too wide to make out: zoom. Otherwise pan, if need be.
    const width = scene.x(start + dur) - scene.x(start);
    if (width > scene.width) model.frame(start, start + dur);
    else if (dur && width < 4) model.move(start - dur * 10, start + dur * 11);
    else if (start < model.from || start + dur > model.to) model.pan((start + dur / 2 - model.from) / model.span - 0.5);
  }

  #showAll() {
    this.model.move(0, this.model.duration);
    this.update();
  }

  #togglePath() {
    this.model.showsPath = !this.model.showsPath;
    this.update();
    busy(this.#readPath().then(() => this.model.showsPath && this.#revealPath()));
  }

  /** The path is of some steps only, and may run through ranks that are far down. @param {number} [rank] The one to show. */
  #revealPath(rank) {
    const { model, scene } = this;
    const edges = scene.path.flatMap(([, , , times]) => [times[0], times[times.length - 1]]);
    const [start, end] = [Math.min(...edges), Math.max(...edges)];
    if (model.from < start || model.to > end) model.frame(start, end);
    const lengths = scene.path.map(([, , , times]) => times.reduce((sum, time, at) => sum + (at % 2 ? time : -time), 0));
    const chief = rank ?? scene.path[lengths.indexOf(Math.max(...lengths))][0];
    this.showRank(chief);
  }

  /** @param {number} rank */
  showRank(rank) {
    const { model, scene } = this;
    if (model.ranks.some((each) => each.rank === rank)) model.open.add(rank); // a saved page may lack it
    scene.arrange();
    this.#scrollTo(rank);
    this.update();
  }

  async #readPath() {
    const { model, scene } = this;
    if (!model.showsPath || scene.path.length) return;
    const { threads, reasons } = await request("timeline/path");
    scene.path = threads;
    model.showsPath &&= threads.length > 0;
    this.update();
    if (!threads.length) throw new Error(`This run has no critical path${reasons.length ? `: ${reasons[0]}` : "."}`);
  }
}
