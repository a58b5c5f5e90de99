// The timeline's state, and its form in the URL. Times are nanoseconds from the run's start.

/**
 * @import {Levels} from "./source.js"
 * @typedef {{start: number, end: number, levels: Levels[]}} Range
 */

const SHORTEST = 10;
const FEW_RANKS = 4;
const MANY_RANKS = 16;
const FEW_EVENTS = 2e6;

export class Model {
  from = 0;
  to = 1;
  scroll = 0;
  /** The ranks whose tracks are shown. @type {Set<number>} */
  open = new Set();
  /** The keys of the rows that the user has folded, or unfolded. @type {Set<string>} */
  toggled = new Set();
  /** @type {Set<string>} */
  pinned = new Set();
  /** @type {{rank: number, row: number} | null} */
  selected = null;
  /** Without levels it only marks a place. @type {Range | null} */
  range = null;
  text = "";
  showsPath = false;

  /** @param {import("../shell/router.js").Run["ranks"]} ranks @param {number} duration */
  constructor(ranks, duration) {
    this.ranks = ranks;
    this.duration = Math.max(duration, SHORTEST);
    // Files on unrelated clocks may lie decades apart, where numbers are too coarse for nanoseconds.
    this.shortest = Math.max(SHORTEST, duration / 2 ** 48);
  }

  get span() {
    return this.to - this.from;
  }

  /** Shows this range, or the nearest within the run. @param {number} from @param {number} to */
  move(from, to) {
    const span = Math.min(Math.max(to - from, this.shortest), this.duration);
    this.from = Math.min(Math.max((from + to - span) / 2, 0), this.duration - span);
    this.to = this.from + span;
  }

  /** @param {number} share Of the width. */
  pan(share) {
    this.move(this.from + share * this.span, this.to + share * this.span);
  }

  /** @param {number} factor @param {number} share Where in the width time stands still. */
  zoom(factor, share) {
    const span = Math.max(this.span * factor, this.shortest);
    const from = this.from + share * (this.span - span);
    this.move(from, from + span);
  }

  /** Shows a range with some room around it. @param {number} start @param {number} end */
  frame(start, end) {
    const room = (end - start || this.duration / 200) * 0.15;
    this.move(start - room, end + room);
  }

  /** @param {URLSearchParams} params */
  read(params) {
    /** @param {string} key */
    const list = (key) => params.get(key)?.split(",").filter(Boolean) ?? [];
    /** @param {string} key */
    const numbers = (key) => list(key).map(Number).filter(Number.isFinite).map(Math.round);
    const known = new Set(this.ranks.map(({ rank }) => rank));
    const [place, range, [rank, row], levels] = ["at", "range", "select", "levels"].map(numbers);
    const [start, end] = place.length ? place : range;
    const open = params.has("rank") ? numbers("rank") : params.has("open") ? numbers("open") : this.#firstOpen();

    this.move(numbers("from")[0] ?? 0, numbers("to")[0] ?? this.duration);
    if (place.length === 2) this.frame(start, end);
    this.scroll = numbers("scroll")[0] ?? 0;
    this.open = known.intersection(new Set(open));
    this.toggled = new Set(list("toggled"));
    this.pinned = new Set(list("pinned").filter((key) => known.has(parseInt(key))));
    this.selected = known.has(rank) && row >= 0 ? { rank, row } : null;
    this.range = end >= start ? { start, end, levels: [] } : null;
    for (let at = 0; at + 2 < levels.length; at += 3) this.range?.levels.push([levels[at], levels[at + 1], levels[at + 2]]);
    this.text = params.get("find") ?? "";
    this.showsPath = params.has("path");
  }

  /** @returns {import("../shell/data.js").Params} */
  params() {
    const { selected, range } = this;
    const optional = {
      scroll: Math.round(this.scroll),
      toggled: [...this.toggled].join(),
      pinned: [...this.pinned].join(),
      select: selected ? [selected.rank, selected.row].join() : "",
      range: range ? [range.start, range.end].join() : "",
      levels: range?.levels.flat().join() ?? "",
      find: this.text,
      path: +this.showsPath,
    };
    const given = Object.fromEntries(Object.entries(optional).filter(([, value]) => value));
    return { from: Math.round(this.from), to: Math.round(this.to), open: [...this.open], ...given };
  }

  /** The ranks that the first screen is about. */
  get firstRanks() {
    return this.ranks.slice(0, MANY_RANKS).map(({ rank }) => rank);
  }

  /** The tracks of the last rank push no other off the screen. */
  #firstOpen() {
    const { ranks } = this;
    if (ranks.length > MANY_RANKS) return [];
    const small = ranks.length <= FEW_RANKS && ranks.reduce((sum, { events }) => sum + events, 0) < FEW_EVENTS;
    return this.firstRanks.slice(small ? 0 : -1);
  }
}

/** @template Key @param {Set<Key>} set @param {Key} key */
export function toggle(set, key) {
  if (!set.delete(key)) set.add(key);
}
