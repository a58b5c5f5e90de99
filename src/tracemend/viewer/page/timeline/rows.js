// Stacks ranks, processes and tracks into rows, and finds the lines of those that are on screen.

/**
 * @typedef {object} Track As in layout.py.
 * @property {string} process
 * @property {string} name
 * @property {"slices" | "instants" | "async" | "counter"} kind
 * @property {number} first
 * @property {number} count
 * @property {number | null} pid
 * @property {number | null} tid
 * @property {[number, number] | null} bounds
 *
 * @typedef {object} Row It shows `count` levels from `first`, each `pitch` high.
 * @property {"rank" | "process" | "track"} kind
 * @property {string} key
 * @property {number} rank
 * @property {string} title
 * @property {string} detail
 * @property {boolean} folded
 * @property {number} first
 * @property {number} count
 * @property {number} pitch
 * @property {number} height
 * @property {number} top Among the rows that scroll, or among the pinned.
 * @property {Track} [track]
 *
 * @typedef {{row: Row, y: number, pinned: boolean}} Placed
 * @typedef {Placed & {level: number}} Line
 */

export const PADDING = 4;
const BOOKKEEPING = "profiler"; // the process that starts folded
const PITCH = 18;
const DEEP = 12;
const FOLDED_HEIGHT = 40;
const PINNED_SHARE = 0.6;

export class Rows {
  /** @type {Row[]} */
  scrolling = [];
  /** @type {Row[]} */
  pinned = [];
  /** @type {Map<number, Row[]>} */
  #ofRank = new Map();

  /**
   * @param {import("./model.js").Model} model
   * @param {Map<number, Track[]>} tracks Of the ranks that have been read.
   * @param {number} room The height on screen.
   */
  constructor(model, tracks, room) {
    this.model = model;
    this.room = room;
    for (const { rank, host } of model.ranks) {
      const folded = !model.open.has(rank);
      /** @type {Row[]} */
      const own = [{ ...lines(0, 2, 12), kind: "rank", key: `${rank}`, rank, title: `Rank ${rank}`, detail: host ?? "", folded }];
      if (model.pinned.has(`${rank}`)) this.pinned.push({ ...own[0] });
      let process = own[0];
      for (const track of tracks.get(rank) ?? []) {
        if (process.kind === "rank" || process.title !== track.process) {
          const key = `${rank}p${track.first}`;
          const shut = model.toggled.has(key) !== (track.process === BOOKKEEPING);
          const about = { key, rank, title: track.process, detail: "", folded: shut };
          process = { ...lines(0, 0, 0), ...about, kind: "process", height: 22 };
          if (!folded) own.push(process);
        }
        const row = trackRow(model, rank, track);
        if (!folded && !process.folded) own.push(row);
        if (model.pinned.has(row.key)) this.pinned.push({ ...row, title: `${rank} · ${row.title}` });
      }
      this.#ofRank.set(rank, own);
      for (const row of own) this.scrolling.push(row);
    }
    const squeeze = (room * PINNED_SHARE) / stack(this.pinned);
    for (const row of squeeze < 1 ? this.pinned : []) {
      Object.assign(row, lines(row.first, row.count, Math.max(Math.floor(row.pitch * squeeze), 1)));
    }
    this.pinnedHeight = Math.min(stack(this.pinned), room * 0.8);
    this.height = this.pinnedHeight + stack(this.scrolling);
  }

  /** The rows on screen, the pinned last. @returns {Placed[]} */
  placed() {
    const shift = this.pinnedHeight - Math.round(this.model.scroll);
    const seen = this.scrolling.filter((row) => row.top + row.height + shift > this.pinnedHeight && row.top + shift < this.room);
    return [
      ...seen.map((row) => ({ row, y: row.top + shift, pinned: false })),
      ...this.pinned.filter((row) => row.top < this.pinnedHeight).map((row) => ({ row, y: row.top, pinned: true })),
    ];
  }

  /** The lines on screen. @returns {Line[]} */
  lines() {
    return this.placed().flatMap(({ row, y, pinned }) => {
      const [top, bottom] = pinned ? [0, this.pinnedHeight] : [this.pinnedHeight, this.room];
      const first = Math.max(Math.floor((top - y - PADDING) / row.pitch), 0);
      const stop = Math.min(Math.ceil((bottom - y - PADDING) / row.pitch), row.count);
      return Array.from({ length: row.count && stop - first }, (_, index) => {
        return { row, pinned, level: row.first + first + index, y: y + PADDING + (first + index) * row.pitch };
      });
    });
  }

  /**
   * Where a level is, on or off the screen. Its rank's row stands in for one that is not shown.
   * @param {number} rank @param {number} level @returns {Line | undefined}
   */
  locate(rank, level, standIn = 0) {
    /** @param {Row} row */
    const holds = (row) => row.rank === rank && level >= row.first && level < row.first + (row.track?.count ?? row.count);
    const pinned = this.pinned.find(holds);
    const row = pinned ?? this.#ofRank.get(rank)?.find(holds);
    if (!row) return level === standIn ? undefined : this.locate(rank, standIn, standIn);
    const shift = pinned ? 0 : this.pinnedHeight - Math.round(this.model.scroll);
    const line = Math.min(level - row.first, row.count - 1);
    return { row, level, pinned: !!pinned, y: row.top + shift + PADDING + line * row.pitch };
  }
}

// Deep tracks start folded where other ranks need the room.
/** @param {import("./model.js").Model} model @param {number} rank @param {Track} track @returns {Row} */
function trackRow(model, rank, track) {
  const key = `${rank}t${track.first}`;
  const crowded = model.ranks.length > 1 && track.count > DEEP;
  const folded = track.count > 1 && crowded !== model.toggled.has(key);
  const count = folded ? Math.min(track.count, FOLDED_HEIGHT) : track.count;
  const unfolded = { slices: PITCH, async: PITCH, instants: 14, counter: 36 }[track.kind];
  const pitch = folded ? Math.min(Math.floor(FOLDED_HEIGHT / count), 6) : unfolded;
  const [title, detail] = track.kind === "async" || track.kind === "instants" ? [track.kind, track.name] : [track.name, ""];
  return { ...lines(track.first, count, pitch), kind: "track", key, rank, title, detail, folded, track };
}

/** @param {number} first @param {number} count @param {number} pitch */
function lines(first, count, pitch) {
  return { first, count, pitch, height: count * pitch + 2 * PADDING, top: 0 };
}

/** Puts rows below each other, and gives their height. @param {Row[]} rows */
function stack(rows) {
  return rows.reduce((top, row) => (row.top = top) + row.height, 0);
}
