// Answers the timeline from a standalone page, which holds each rank whole.

import { request } from "../shell/data.js";
import { ITEM, ROW, compareHits, unpack } from "./source.js";

/** @import {Hit, Tile} from "./source.js" */

const WHOLE = { start: -Infinity, end: Infinity, grain: 0 };
/** @type {WeakMap<ArrayBuffer, Tile[]>} */
const tilesOf = new WeakMap();

/** @type {typeof import("./source.js").served} */
export const saved = {
  async tiles(levels) {
    const found = levels.map(async ([rank, first, count]) => {
      const buffer = await request("timeline/window", { rank });
      const tiles = tilesOf.get(buffer) ?? unpack(buffer, WHOLE);
      tilesOf.set(buffer, tiles);
      return tiles.slice(first, first + count);
    });
    return (await Promise.all(found)).flat();
  },

  sheet: (rank) => request("timeline/event", { rank }),

  calls: () => request("timeline/collective"),

  async search(text, _, after, back) {
    const { ranks } = await request("timeline/kept");
    /** @type {Hit[]} */
    const hits = [];
    for (const rank of ranks) {
      const sheet = await saved.sheet(rank, 0);
      const passing = sheet.names.map((name) => name.toLowerCase().includes(text.toLowerCase()));
      sheet.label.forEach((label, at) => {
        if (passing[label] && sheet.level[at] >= 0) hits.push([sheet.start[at], rank, sheet.row[at]]);
      });
    }
    hits.sort(compareHits);
    const index = back
      ? hits.findLastIndex((hit) => compareHits(hit, after) < 0)
      : Math.max(hits.findIndex((hit) => compareHits(hit, after) > 0), 0);
    const place = index < 0 ? hits.length - 1 : index;
    return { count: hits.length, index: place, hit: hits[place] ?? null, ranks: ranks.length };
  },

  /** Each slice is a path of its own here: the flame graph adds up those that are alike. */
  trees(levels, start, end) {
    const trees = Map.groupBy(levels, ([rank]) => rank).entries().map(async ([rank, spans]) => {
      const sheet = await saved.sheet(rank, 0);
      const summaries = spans.filter(([, first]) => !first);
      const summed = new Set((await saved.tiles(summaries, WHOLE)).flatMap(rowsOf));
      /** @param {number} at */
      const isChosen = (at) =>
        summed.has(sheet.row[at]) ||
        spans.some(([, first, count]) => sheet.level[at] >= first && sheet.level[at] < first + count);
      const chosen = [...sheet.row.keys()]
        .filter((at) => sheet.dur[at] >= 0 && sheet.start[at] < end && isChosen(at))
        .filter((at) => sheet.start[at] >= start || sheet.start[at] + sheet.dur[at] > start)
        .sort((a, b) => sheet.start[a] - sheet.start[b] || sheet.dur[b] - sheet.dur[a]);
      const places = new Map(chosen.map((at, place) => [sheet.row[at], place]));
      return {
        parent: chosen.map((at) => places.get(sheet.parent[at]) ?? -1),
        label: chosen.map((at) => sheet.label[at]),
        count: chosen.map(() => 1),
        total: chosen.map((at) => Math.min(sheet.start[at] + sheet.dur[at], end) - Math.max(sheet.start[at], start)),
        names: sheet.names,
        tones: sheet.tones,
      };
    });
    return Promise.all(trees);
  },
};

/** @param {Tile} tile */
function rowsOf({ items }) {
  return [...items.filter((_, at) => at % ITEM === ROW)];
}
