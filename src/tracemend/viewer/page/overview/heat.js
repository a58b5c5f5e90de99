// The heat map of ranks by steps. Cells that share a tile show their highest, so none can hide.

import { el, fill, surface, tooltip } from "../shell/dom.js";
import { duration, ticks } from "../shell/format.js";
import { placeLink } from "../shell/router.js";
import { colour, onTheme } from "../shell/theme.js";
import { card, choice } from "../parts/parts.js";

/** @typedef {{first: number, count: number}} Range Of lines or of columns. */

const [LEFT, TOP] = [68, 20];
const [SMALLEST_TILE, TALLEST_TILE, TALLEST] = [3, 26, 384];
const SHADES = 5;
/** @type {Record<string, [title: string, meaning: string]>} */
const MEASURES = {
  own: ["Own time", "The step without its waits for other ranks. A straggler is a strong row."],
  wait: ["Waiting", "The time in which only communication goes on."],
  length: ["Step time", "The whole step, with its waits. A slow step is a strong column."],
};

/** @param {import("../shell/router.js").Run} run @param {ArrayBuffer} packed */
export function heatMap({ ranks }, packed) {
  const [stepCount] = new Float64Array(packed, 0, 1);
  if (ranks.length * stepCount < 2) return null;
  const [steps, starts, ends] = [0, 1, 2].map((at) => new Float64Array(packed, 8 * (1 + at * stepCount), stepCount));
  const cells = ranks.length * stepCount;
  const [length, wait] = [0, 1].map((at) => new Float32Array(packed, 8 * (1 + 3 * stepCount) + 4 * at * cells, cells));
  /** @type {Record<string, Float32Array>} */
  const grids = wait.some((value) => value >= 0) ? { own: length.map((whole, at) => whole - wait[at]), wait, length } : { length };
  const whole = () => [{ first: 0, count: ranks.length }, { first: 0, count: stepCount }];
  let [measure] = Object.keys(grids);
  let [lines, columns] = whole();
  let [low, high] = limits(grids[measure]);
  /** @type {PointerEvent | null} */
  let pressed = null;

  const canvas = el("canvas", { role: "img", "aria-label": "Heat map of ranks by steps" });
  const [frame, scale, meaning] = [el("div", { class: "frame", hidden: true }), el("span", { class: "scale" }), el("span", { class: "muted" })];
  const reset = el("button", { hidden: true, onclick: () => (([lines, columns] = whole()), draw()) }, "Show all");

  /** How many cells a tile takes along an axis, and how long a cell is. @param {Range} range @param {number} room */
  const tiling = ({ count }, room) => ({ per: Math.ceil((count * SMALLEST_TILE) / room), size: room / count });
  const tilings = () => [tiling(lines, canvas.clientHeight - TOP), tiling(columns, canvas.clientWidth - LEFT)];

  /** The highest cell of the tile that starts here. @param {number} line @param {number} column @param {number} down @param {number} across */
  function highest(line, column, down, across) {
    const values = grids[measure];
    let best = line * stepCount + column;
    for (let y = line; y < Math.min(line + down, lines.first + lines.count); y++) {
      for (let x = column; x < Math.min(column + across, columns.first + columns.count); x++) {
        const cell = y * stepCount + x;
        if (values[cell] > values[best] || Number.isNaN(values[best])) best = cell;
      }
    }
    return best;
  }

  function draw() {
    canvas.style.height = `${TOP + Math.min(lines.count * TALLEST_TILE, TALLEST)}px`;
    if (canvas.clientWidth <= LEFT) return;
    const { context, width, height } = surface(canvas);
    const [down, across] = tilings();
    const shades = Array.from({ length: 64 }, (_, at) => shade(at / 63));
    const gap = Math.min(down.size, across.size) > 8 ? 1 : 0;
    for (let y = 0; y < lines.count; y += down.per) {
      const [top, bottom] = [y, y + down.per].map((at) => Math.round(TOP + at * down.size));
      for (let x = 0; x < columns.count; x += across.per) {
        const value = grids[measure][highest(lines.first + y, columns.first + x, down.per, across.per)];
        const [left, right] = [x, x + across.per].map((at) => Math.round(LEFT + at * across.size));
        const level = Math.min((value - low) / (high - low), 1);
        context.fillStyle = value >= 0 ? shades[Math.round(level * 63)] : colour("hover");
        context.fillRect(left, top, right - left - gap, bottom - top - gap);
        if (right - left < 72 || bottom - top < 16) continue;
        context.fillStyle = value >= 0 ? colour(level > 0.66 ? "heat-strong-text" : "text") : colour("muted");
        context.textAlign = "center";
        context.fillText(value >= 0 ? duration(value) : "unknown", (left + right) / 2, (top + bottom) / 2);
      }
    }
    context.fillStyle = colour("muted");
    context.textAlign = "right";
    for (const line of ticks(lines.first, lines.first + lines.count - 1, 16 / down.size)) {
      const middle = TOP + (line - lines.first + 0.5) * down.size;
      context.fillText(`Rank ${ranks[line].rank}`, LEFT - 6, Math.min(middle, height - 6), LEFT - 6);
    }
    context.textAlign = "center";
    for (const column of ticks(columns.first, columns.first + columns.count - 1, 64 / across.size)) {
      context.fillText(`Step ${steps[column]}`, Math.min(LEFT + (column - columns.first + 0.5) * across.size, width - 26), 8);
    }
    const capped = grids[measure].some((value) => value > high);
    fill(scale, duration(low), el("i"), `${capped ? "≥ " : ""}${duration(high)}`);
    fill(meaning, MEASURES[measure][1], " Click a cell to open it", down.per * across.per > 1 ? "; a tile shows its highest. Drag to zoom." : ".");
    reset.hidden = lines.count * columns.count === cells;
  }

  /** The line and the column under the pointer. @param {MouseEvent} event */
  function under({ offsetX, offsetY }) {
    const [down, across] = tilings();
    const clamped = (/** @type {number} */ at, /** @type {Range} */ { count }) => Math.min(Math.max(Math.floor(at), 0), count - 1);
    return [clamped((offsetY - TOP) / down.size, lines), clamped((offsetX - LEFT) / across.size, columns)];
  }

  /** @param {MouseEvent} event */
  function cellAt(event) {
    const [[y, x], [down, across]] = [under(event), tilings()];
    const cell = highest(lines.first + y - (y % down.per), columns.first + x - (x % across.per), down.per, across.per);
    return { cell, rank: ranks[Math.floor(cell / stepCount)].rank, column: cell % stepCount };
  }

  /** @param {PointerEvent} event */
  function hover(event) {
    const { cell, rank, column } = cellAt(event);
    const values = Object.entries(grids).map(([key, grid]) => el("div", {}, `${MEASURES[key][0]}: ${grid[cell] >= 0 ? duration(grid[cell]) : "unknown"}`));
    tooltip(event, el("b", {}, `Rank ${rank}, step ${steps[column]}`), values);
    if (!pressed) return;
    const [width, height] = [Math.abs(event.offsetX - pressed.offsetX), Math.abs(event.offsetY - pressed.offsetY)];
    frame.hidden &&= width + height < 6;
    frame.style.cssText = `left: ${Math.min(event.offsetX, pressed.offsetX)}px; top: ${Math.min(event.offsetY, pressed.offsetY)}px; width: ${width}px; height: ${height}px`;
  }

  /** @param {PointerEvent} event */
  function release(event) {
    if (pressed && frame.hidden) {
      const { rank, column } = cellAt(event);
      location.hash = placeLink({ rank, start_ts: starts[column], end_ts: ends[column] });
    } else if (pressed) {
      const [from, to] = [under(pressed), under(event)];
      [lines, columns] = [lines, columns].map(({ first }, axis) => ({ first: first + Math.min(from[axis], to[axis]), count: Math.abs(from[axis] - to[axis]) + 1 }));
      draw();
    }
    [pressed, frame.hidden] = [null, true];
  }

  canvas.addEventListener("pointerdown", (event) => {
    pressed = event.button ? null : event;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", hover);
  canvas.addEventListener("pointerup", release);
  canvas.addEventListener("pointerleave", (event) => tooltip(event));
  new ResizeObserver(draw).observe(canvas);
  onTheme(draw);
  const titles = Object.fromEntries(Object.keys(grids).map((key) => [key, MEASURES[key][0]]));
  const measures = choice(titles, measure, (key) => {
    [measure, [low, high]] = [key, limits(grids[key])];
    draw();
  });
  canvas.style.height = `${TOP + Math.min(ranks.length * TALLEST_TILE, TALLEST)}px`;
  return card("Ranks by steps", [reset, "own" in grids && measures], el("div", { class: "heat" }, canvas, frame), el("p", { class: "below" }, meaning, scale));
}

/** The ends of the scale. Noise stays pale, and one long step does not wash out the rest. @param {Float32Array} values */
function limits(values) {
  const sorted = values.filter((value) => value >= 0).sort();
  const [least = 0, middle = 0, most = 0] = [0, sorted.length >> 1, -1].map((at) => sorted.at(at));
  return [least, Math.max(Math.min(most, 4 * middle || most), least + 0.3 * middle, least + 1)];
}

/** @param {number} level From 0 to 1. */
function shade(level) {
  const stop = Math.min(Math.floor(level * (SHADES - 1)), SHADES - 2);
  const share = level * (SHADES - 1) - stop;
  const [from, to] = [stop, stop + 1].map((at) => Uint8Array.fromHex(colour(`heat-${at}`).slice(1)));
  return `#${from.map((value, at) => value + share * (to[at] - value)).toHex()}`;
}
