// A device's levels and what is live, from the server or from a standalone page's own data.

import { embedded, request } from "../shell/data.js";

/**
 * @typedef {[event: number, ts: number, allocated: number, reserved: number | null, stretch: number | null]} Point
 * @typedef {[name: string | null, bytes: number, blocks: number | null]} Holder
 * @typedef {{point: Point, holders: Record<string, [largest: Holder[], others: number, bytes: number]>}} Moment
 *
 * @typedef {object} Device
 * @property {string} name
 * @property {number} events
 * @property {number[]} span
 * @property {Point | null} peak
 * @property {number | null} reserved
 * @property {number | null} capacity
 * @property {boolean} has_history
 * @property {Record<string, any>[]} failures
 * @property {number} failure_count
 *
 * @typedef {{source: string, device: number}} Key
 */

/** The events that draw a range, with every peak. @param {Key} key @param {number} from @param {number} to @param {number} columns @returns {Promise<Point[]>} */
export async function pointsOf(key, from, to, columns) {
  if (embedded) return (await request("memory/saved", key)).points;
  return request("memory/window", { ...key, start: Math.floor(from), end: Math.ceil(to), columns });
}

/** A standalone page gives the nearest moment that it holds. @param {Key} key @param {number} event @returns {Promise<Moment>} */
export async function momentOf(key, event) {
  if (!embedded) return request("memory/live", { ...key, event });
  /** @type {Moment[]} */
  const moments = (await request("memory/saved", key)).moments;
  return moments.reduce((best, each) => (Math.abs(each.point[0] - event) < Math.abs(best.point[0] - event) ? each : best));
}

/** The highest point between two times, or else the one that holds then. @param {Point[]} points @param {number} from @param {number} to */
export function highestWithin(points, from, to) {
  const within = points.filter(([, ts]) => ts >= from && ts <= to);
  if (!within.length) return points.findLast(([, ts]) => ts < from);
  return within.reduce((best, each) => (each[2] > best[2] ? each : best));
}
