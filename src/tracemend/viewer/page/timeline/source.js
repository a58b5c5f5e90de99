// What the timeline asks the server. saved.js answers the same from a standalone page's data.

import { request } from "../shell/data.js";

/**
 * @typedef {[rank: number, first: number, count: number]} Levels A level is one line of a rank.
 * @typedef {{start: number, end: number, grain: number}} Window
 * @typedef {Window & {items: Float64Array, names: string[], tones: string[]}} Tile
 * @typedef {[time: number, rank: number, row: number]} Hit
 * @typedef {{count: number, index: number, hit: Hit | null, ranks: number}} Found
 * @typedef {Record<"parent" | "label" | "count" | "total", number[]> & Record<"names" | "tones", string[]>} Tree
 * @typedef {Record<"collective" | "rank" | "start" | "dur" | "wait" | "row" | "level", number[]>} Calls
 * @typedef {Record<"row" | "label" | "level" | "start" | "dur" | "self" | "step" | "parent" | "collective", number[]>
 *   & Record<"names" | "cats" | "tones" | "args", string[]>
 *   & {unfinished: boolean[], arrows: [number[], number[]]}} Sheet Facts of some rows, in order.
 */

/** An item's fields, as in levels.py. A counter has LOW, HIGH and VALUE for END, COUNT and LABEL. */
export const [START, END, COUNT, ROW, LABEL, ITEM] = [0, 1, 2, 3, 4, 5];
export const [LOW, HIGH, VALUE] = [END, COUNT, LABEL];

export const served = {
  /** A tile for each level. @param {Levels[]} levels @param {Window} window */
  async tiles(levels, window) {
    return unpack(await request("timeline/window", { ...window, levels: levels.flat() }), window);
  },
  /** @param {number} rank @param {number} row @returns {Promise<Sheet>} */
  sheet: (rank, row) => request("timeline/event", { rank, row }),
  /** @param {number} id @param {number[]} open @returns {Promise<Calls>} */
  calls: (id, open) => request("timeline/collective", { id, open }),
  /** @param {string} text @param {number[]} open @param {Hit} after @param {boolean} back @returns {Promise<Found>} */
  search: (text, open, [time, rank, row], back) =>
    request("timeline/search", { text, open, time, rank, row, back: back ? 1 : "" }),
  /** @param {Levels[]} levels @param {number} start @param {number} end @returns {Promise<Tree[]>} */
  trees: (levels, start, end) => request("timeline/trees", { levels: levels.flat(), start, end }),
};

/** @param {Hit} a @param {Hit} b */
export function compareHits(a, b) {
  return a[0] - b[0] || a[1] - b[1] || a[2] - b[2];
}

/** @param {ArrayBuffer} buffer @param {Window} window @returns {Tile[]} */
export function unpack(buffer, window) {
  const text = new TextDecoder();
  let offset = 8 + Number(text.decode(buffer.slice(0, 8)));
  /** @type {{counts: number[], names: string[], tones: string[]}} */
  const { counts, names, tones } = JSON.parse(text.decode(buffer.slice(8, offset)));
  return counts.map((count) => {
    const items = new Float64Array(buffer, offset, count * ITEM);
    offset += items.byteLength;
    return { ...window, items, names, tones };
  });
}

/**
 * Of sorted records of `stride` numbers, the offset of the first that does not start below a value.
 * @param {ArrayLike<number>} records @param {number} value
 */
export function bisect(records, value, stride = 1) {
  let [low, high] = [0, records.length / stride];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (records[middle * stride] < value) low = middle + 1;
    else high = middle;
  }
  return low * stride;
}

/** The offset from which items may reach a time. @param {Float64Array} items @param {number} time */
export function firstReaching(items, time) {
  return Math.max(bisect(items, time, ITEM) - 2 * ITEM, 0);
}
