// Draws a device's memory over time.

import { surface } from "../shell/dom.js";
import { size, tickLabel, ticks } from "../shell/format.js";
import { colour } from "../shell/theme.js";

/** @import {Chart} from "./chart.js" */

export const MARGIN = { left: 72, right: 20, top: 24, bottom: 26 };
const HEADROOM = 1.1;
const NEAR_CAPACITY = 0.6; // below this share, the capacity's line would squash the chart

/** @param {Chart} chart */
export function paint(chart) {
  const { context, width, height } = surface(chart.canvas);
  const { device, points, from, to } = chart;
  const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  if (right <= left || bottom <= top || !device.peak) return;
  const most = Math.max(device.peak[2], device.reserved ?? 0, 1);
  const capacity = device.capacity && most > device.capacity * NEAR_CAPACITY ? device.capacity : 0;
  const ceiling = Math.max(most, capacity) * HEADROOM;
  const y = (/** @type {number} */ bytes) => bottom - (bytes / ceiling) * (bottom - top);
  const x = (/** @type {number} */ ts) => Math.min(Math.max(chart.x(ts), -width), 2 * width);

  /** @param {string} text @param {number} across @param {number} down @param {string} tone @param {CanvasTextAlign} align */
  function write(text, across, down, tone, align) {
    Object.assign(context, { fillStyle: colour(tone), textAlign: align });
    context.fillText(text, across, down);
  }

  /** Beside a place, on the side with room. @param {string} text @param {number} across @param {number} down @param {string} tone */
  function label(text, across, down, tone) {
    const length = context.measureText(text).width;
    const start = across + length + 12 > right ? across - length - 8 : across + 8;
    context.fillStyle = `${colour("background")}d0`;
    context.fillRect(start - 2, down - 7, length + 4, 13);
    write(text, start, down, tone, "left");
  }

  /** @param {number} across @param {number} down @param {string} tone */
  function dot(across, down, tone) {
    Object.assign(context, { fillStyle: colour(tone), strokeStyle: colour("background"), lineWidth: 1.5 });
    context.beginPath();
    context.arc(across, down, 4, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  }

  /**
   * Each column of the screen is filled up to its highest level, and darker down to its lowest.
   * @param {ReturnType<typeof extremes>} levels @param {string} tone @param {string} opacity @param {Float64Array} [floor]
   */
  function area({ lowest, highest }, tone, opacity, floor) {
    for (const isLine of [false, true]) {
      context.fillStyle = colour(tone) + (isLine ? "c0" : opacity);
      highest.forEach((bytes, column) => {
        const down = isLine ? y(lowest[column]) + 1 : y(floor?.[column] ?? 0);
        if (bytes >= 0) context.fillRect(column / devicePixelRatio, y(bytes), 1 / devicePixelRatio, down - y(bytes));
      });
    }
  }

  for (const bytes of ticks(0, ceiling, (ceiling * 44) / (bottom - top))) {
    context.fillStyle = colour("line");
    context.fillRect(left, Math.round(y(bytes)), right - left, 1);
    write(size(bytes), left - 8, y(bytes), "muted", "right");
  }
  for (const ts of ticks(from, to, ((to - from) * 120) / (right - left))) {
    write(tickLabel(ts), x(ts), bottom + 15, "muted", "center");
    context.fillRect(Math.round(x(ts)), bottom, 1, 5);
  }
  context.beginPath();
  context.rect(left, 0, right - left, bottom + 1);
  context.clip();
  for (const [step, start, end] of chart.steps) {
    const [first, last] = [Math.max(x(start), left), Math.min(x(end), right)];
    if (last < first) continue;
    context.fillStyle = colour("muted") + (step % 2 ? "14" : "28");
    context.fillRect(first, 0, last - first, 17);
    if (last - first > 56) write(`Step ${step}`, first + 5, 9, "muted", "left");
  }
  const columnOf = (/** @type {number} */ ts) => Math.floor(x(ts) * devicePixelRatio);
  const allocated = extremes(points, 2, columnOf, chart.canvas.width);
  if (device.reserved != null) area(extremes(points, 3, columnOf, chart.canvas.width), "series-2", "30", allocated.highest);
  area(allocated, "series-1", "58");
  if (capacity) {
    label(`Capacity ${size(capacity)}`, left, y(capacity) - 8, "muted");
    for (let dash = left; dash < right; dash += 8) context.fillRect(dash, Math.round(y(capacity)), 4, 1);
  }
  let labelled = -Infinity;
  for (const { ts } of device.failures) {
    context.fillStyle = colour("danger");
    context.fillRect(x(ts) - 1, top, 2, bottom - top);
    dot(x(ts), top, "danger");
    if (x(ts) - labelled > 200 && x(ts) >= left && x(ts) <= right) label("Out of memory", (labelled = x(ts)), top, "danger");
  }
  if (chart.selected) {
    context.fillStyle = colour("text");
    context.fillRect(Math.round(x(chart.selected[1])), 17, 1, bottom - 17);
  }
  const [, peakTime, peak] = device.peak;
  if (peakTime >= from && peakTime <= to) {
    dot(x(peakTime), y(peak), "series-1");
    label(`Peak ${size(peak)}`, x(peakTime), y(peak) - 9, "text");
  }
  for (const point of [chart.selected, chart.hovered]) if (point) dot(x(point[1]), y(point[2]), "text");
}

/**
 * A level holds until the next event, unless the recording has a break. Columns without one have -1.
 * @param {Chart["points"]} points @param {2 | 3} level @param {(ts: number) => number} columnOf @param {number} columns
 */
function extremes(points, level, columnOf, columns) {
  const [lowest, highest] = [Infinity, -1].map((start) => new Float64Array(columns).fill(start));
  points.forEach((point, at) => {
    const [bytes, next] = [point[level] ?? 0, points[at + 1]];
    const last = Math.min(columnOf((next?.[4] === point[4] ? next : point)[1]), columns - 1);
    for (let column = Math.max(columnOf(point[1]), 0); column <= last; column++) {
      lowest[column] = Math.min(lowest[column], bytes);
      highest[column] = Math.max(highest[column], bytes);
    }
  });
  return { lowest, highest };
}
