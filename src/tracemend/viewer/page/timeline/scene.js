// All that a frame is drawn from, and the requests that complete it.

import { embedded, request } from "../shell/data.js";
import { Rows } from "./rows.js";
import { saved } from "./saved.js";
import { END, ITEM, START, firstReaching, served } from "./source.js";

/**
 * @import {Levels, Tile} from "./source.js"
 * @import {Line, Track} from "./rows.js"
 * @typedef {{steps: [step: number, start: number, end: number][], extent: number[], busy: number[][]}} Summary
 * @typedef {[rank: number, pid: number | null, tid: number | null, times: number[]]} PathThread
 */

const MARGIN = 0.15; // of the width, fetched on each side, so that a pan starts with no gap
const MOST_TILES = 600;
const SPARSE = 0.8; // of the run
const SLIVER = 0.001;
const REACH = 3; // pixels

export class Scene {
  source = embedded ? saved : served;
  width = 1;
  /** @type {Map<number, Summary>} */
  summaries = new Map();
  /** @type {Map<number, Track[]>} */
  tracks = new Map();
  /** @type {import("./details.js").Selection | null} */
  selection = null;
  /** @type {PathThread[]} */
  path = [];
  /** @type {Map<string, Tile>} */
  #tiles = new Map();

  /** @param {import("./model.js").Model} model */
  constructor(model) {
    this.model = model;
    this.rows = new Rows(model, this.tracks, 0);
  }

  arrange(room = this.rows.room) {
    this.rows = new Rows(this.model, this.tracks, room);
  }

  /** CSS pixels from the left of the tracks. @param {number} time */
  x(time) {
    return ((time - this.model.from) / this.model.span) * this.width;
  }

  /** @param {number} x */
  time(x) {
    return this.model.from + (x / this.width) * this.model.span;
  }

  /** The summary that the minimap shows: that of the first rank on screen. */
  get summary() {
    return this.summaries.get(this.rows.placed()[0]?.row.rank) ?? this.summaries.values().next().value;
  }

  /** It may be of an earlier window. @param {Line} line */
  tile({ row, level }) {
    return this.#tiles.get(`${row.rank}:${level}`);
  }

  /** The item at a point, or the nearest within reach. @param {number} x @param {number} y */
  itemAt(x, y) {
    const line = this.rows.lines().findLast((each) => y >= each.y && y < each.y + each.row.pitch);
    const tile = line && this.tile(line);
    if (!line || !tile) return null;
    const [{ items }, time, reach] = [tile, this.time(x), (REACH / this.width) * this.model.span];
    let [best, least] = [-1, reach];
    for (let at = firstReaching(items, time - reach); at < items.length && items[at + START] <= time + reach; at += ITEM) {
      const end = line.row.track?.kind === "counter" ? (items[at + ITEM] ?? Infinity) : items[at + END];
      const distance = Math.max(items[at + START] - time, time - end, 0);
      if (distance <= least) [best, least] = [at, distance];
    }
    return best < 0 ? null : { line, tile, item: items.subarray(best, best + ITEM) };
  }

  /** Reads the tracks of the open and pinned ranks, on which the place of all rows depends. */
  async readTracks() {
    const pinned = [...this.model.pinned].filter((key) => key.includes("t")).map((key) => parseInt(key));
    const lacking = [...new Set([...this.model.open, ...pinned])].filter((rank) => !this.tracks.has(rank));
    await Promise.all(lacking.map(async (rank) => this.tracks.set(rank, await request("timeline/tracks", { rank }))));
    if (lacking.length) this.arrange();
    return lacking.length > 0;
  }

  /** A profiler may leave a last mark long after its slices, so this shows only the slices. @param {number[]} ranks */
  async fit(ranks) {
    const { model } = this;
    await Promise.all(ranks.map((rank) => this.#readSummary(rank)));
    const extents = ranks.map((rank) => this.summaries.get(rank)?.extent ?? []).filter((each) => each.length);
    let [start, end] = [Math.min(...extents.flat()), Math.max(...extents.flat())];
    // Ranks on unrelated clocks would each be thinner than a pixel.
    if (extents.length && extents.every(([first, last]) => last - first < (end - start) * SLIVER)) [start, end] = extents[extents.length - 1];
    const room = (end - start) * 0.01;
    if (start < end && end - start < model.duration * SPARSE) model.move(start - room, end + room);
  }

  /** Fetches some of what the frame lacks. Says whether it lacked anything. */
  async fetchMore() {
    if (await this.readTracks()) return true;
    const lines = this.rows.lines();
    const window = this.#window();
    const stale = lines.filter((line) => this.summaries.has(line.row.rank) && !this.#isCurrent(line, window.grain));
    const unread = [...new Set(lines.map(({ row }) => row.rank))].filter((rank) => !this.summaries.has(rank));
    // A few ranks at a time: the first are drawn early, and those that were scrolled past are never read.
    const reading = unread.slice(0, 4).map((rank) => this.#readSummary(rank));
    await Promise.all([stale.length && this.#fetch(stale, window), ...reading]);
    return stale.length + unread.length > 0;
  }

  /** @param {number} rank */
  async #readSummary(rank) {
    if (!this.summaries.has(rank)) this.summaries.set(rank, await request("timeline/rank", { rank }));
  }

  /** Grains are powers of two at fixed places, so that a pan merges the same slices as before. */
  #window() {
    const { from, to, span } = this.model;
    const grain = 2 ** Math.max(Math.ceil(Math.log2(span / this.width)), 0);
    const start = Math.floor((from - span * MARGIN) / grain) * grain;
    return { start, end: Math.ceil((to + span * MARGIN) / grain) * grain, grain };
  }

  /** @param {Line} line @param {number} grain */
  #isCurrent(line, grain) {
    const tile = this.tile(line);
    return tile && tile.grain <= grain && tile.start <= this.model.from && tile.end >= this.model.to;
  }

  /** @param {Line[]} lines @param {import("./source.js").Window} window */
  async #fetch(lines, window) {
    /** @type {Levels[]} */
    const levels = [];
    for (const { row, level } of lines.toSorted((a, b) => a.row.rank - b.row.rank || a.level - b.level)) {
      const last = levels.at(-1);
      if (last && last[0] === row.rank && last[1] + last[2] >= level) last[2] = level - last[1] + 1;
      else levels.push([row.rank, level, 1]);
    }
    const tiles = await this.source.tiles(levels, window);
    const keys = levels.flatMap(([rank, first, count]) => Array.from({ length: count }, (_, at) => `${rank}:${first + at}`));
    keys.forEach((key, at) => this.#tiles.set(key, tiles[at]));
    if (this.#tiles.size > MOST_TILES) {
      const shown = new Set(this.rows.lines().map(({ row, level }) => `${row.rank}:${level}`));
      this.#tiles = new Map(this.#tiles.entries().filter(([key]) => shown.has(key)));
    }
  }
}
