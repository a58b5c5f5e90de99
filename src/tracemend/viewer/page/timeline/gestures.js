// The pointer, the wheel and the keys that are held down.

import { el, tooltip } from "../shell/dom.js";
import { count, duration, exact } from "../shell/format.js";
import { COUNT, END, LABEL, ROW, START, VALUE } from "./source.js";

/**
 * @import {Timeline} from "./view.js"
 * @import {Row} from "./rows.js"
 * @typedef {{x: number, y: number}} Point
 */

const SLACK = 4; // pixels that a click may move
const ZOOM_PER_MS = 0.005;
const PAN_PER_MS = 0.0015;
const TAP_MS = 60; // what a key does at once

/** @param {Timeline} timeline */
export function watchPointer(timeline) {
  const { scene, model, parts } = timeline;
  for (const canvas of [parts.minimap, parts.ruler, parts.tracks]) {
    canvas.addEventListener("wheel", (event) => onWheel(timeline, event), { passive: false });
  }
  parts.tracks.addEventListener("pointermove", (event) => {
    timeline.pointer = event.offsetX / scene.width;
    if (!event.buttons) hover(timeline, event);
  });
  parts.tracks.addEventListener("pointerleave", (event) => {
    timeline.pointer = 0.5;
    tooltip(event);
  });
  parts.tracks.addEventListener("dblclick", () => timeline.focus());

  onDrag(parts.tracks, (first, { shiftKey }) => {
    const { from, to, span, scroll } = model;
    return (point, moved, done) => {
      if (!moved && done) {
        const found = scene.itemAt(point.x, point.y);
        timeline.select(found && { rank: found.line.row.rank, row: found.item[ROW] });
      } else if (moved && shiftKey) {
        const [top, bottom] = [Math.min(first.y, point.y), Math.max(first.y, point.y)];
        const touched = scene.rows.placed().filter(({ row, y }) => y <= bottom && y + row.height > top);
        selectRange(timeline, first, point, touched.map(({ row }) => row), done);
      } else if (moved) {
        const shift = ((first.x - point.x) / scene.width) * span;
        model.move(from + shift, to + shift);
        model.scroll = scroll + first.y - point.y;
        timeline.update();
      }
    };
  });
  onDrag(parts.ruler, (first) => (point, moved, done) => {
    const rows = model.open.size ? scene.rows.scrolling.filter(({ track }) => track) : scene.rows.placed().map(({ row }) => row);
    if (moved) selectRange(timeline, first, point, rows, done);
  });
  onDrag(parts.minimap, (first) => {
    const { from, to, span } = model;
    const scale = model.duration / scene.width;
    const grabbed = span < model.duration && Math.abs(first.x * scale - (from + to) / 2) < span / 2 + SLACK * scale;
    return (point, moved, done) => {
      const [start, time] = [first.x * scale, point.x * scale];
      const step = scene.summary?.steps.find(([, begin, end]) => begin <= time && time < end);
      if (moved && grabbed) model.move(from + time - start, to + time - start);
      else if (moved) model.move(Math.min(start, time), Math.max(start, time));
      else if (done && step) model.frame(step[1], step[2]);
      else if (done) model.move(time - span / 2, time + span / 2);
      timeline.update();
    };
  });
}

/** Gives a handler of keydown that moves the view for as long as W, A, S or D is down. @param {Timeline} timeline */
export function heldKeys(timeline) {
  /** @type {Set<string>} */
  const down = new Set();
  let frame = 0;
  addEventListener("keyup", (event) => down.delete(event.code));
  addEventListener("blur", () => down.clear());

  /** @param {number} ms */
  function advance(ms) {
    timeline.model.zoom(Math.exp((+down.has("KeyS") - +down.has("KeyW")) * ZOOM_PER_MS * ms), timeline.pointer);
    timeline.model.pan((+down.has("KeyD") - +down.has("KeyA")) * PAN_PER_MS * ms);
    timeline.update();
  }

  /** @param {number} before */
  function keepGoing(before) {
    frame = requestAnimationFrame((now) => {
      if (!down.size) return;
      if (now > before) advance(Math.min(now - before, 100));
      keepGoing(Math.max(now, before));
    });
  }

  return (/** @type {KeyboardEvent} */ event) => {
    if (!/^Key[WASD]$/.test(event.code)) return false;
    if (down.has(event.code)) return true;
    down.add(event.code);
    advance(TAP_MS);
    cancelAnimationFrame(frame);
    keepGoing(performance.now() + TAP_MS);
    return true;
  };
}

/** @param {Timeline} timeline @param {WheelEvent} event */
function onWheel(timeline, event) {
  const { model, scene, parts } = timeline;
  const unit = event.deltaMode ? 24 : 1;
  if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    model.pan(((event.deltaX || event.deltaY) * unit) / scene.width);
  } else if (event.ctrlKey || event.metaKey || event.target !== parts.tracks) {
    // A pinch comes as many small steps, and a wheel as few large ones.
    const amount = Math.sign(event.deltaY) * Math.log1p(Math.abs(event.deltaY * unit) / 10) * 0.14;
    model.zoom(Math.exp(amount), event.target === parts.minimap ? 0.5 : event.offsetX / scene.width);
  } else return;
  event.preventDefault();
  tooltip(event);
  timeline.update();
}

/** @param {Timeline} timeline @param {PointerEvent} event */
function hover({ scene, parts }, event) {
  const found = scene.itemAt(event.offsetX, event.offsetY);
  parts.tracks.style.cursor = found ? "pointer" : "";
  if (!found) return tooltip(event);
  const { item, tile, line } = found;
  const { track } = line.row;
  const length = track?.kind === "instants" ? "" : duration(item[END] - item[START]);
  const [name, figure] = track?.bounds
    ? [track.name, count(item[VALUE])]
    : [tile.names[item[LABEL]], item[COUNT] > 1 ? `1 of ${count(item[COUNT])} here:` : length];
  tooltip(event, el("b", {}, figure), " ", name, el("div", { class: "muted" }, `at ${exact(item[START])}`));
}

/** @param {Timeline} timeline @param {Point} first @param {Point} last @param {Row[]} rows @param {boolean} done */
function selectRange(timeline, first, last, rows, done) {
  const { scene, model } = timeline;
  const [start, end] = [first.x, last.x].map((x) => Math.round(scene.time(x))).sort((a, b) => a - b);
  // A rank's summary repeats what its tracks have.
  const detailed = new Set(rows.filter(({ track }) => track).map(({ rank }) => rank));
  const counted = rows.filter(({ kind, rank, track }) => (track ? !track.bounds : kind === "rank" && !detailed.has(rank)));
  const distinct = new Map(counted.map((row) => [row.key, row])).values();
  model.range = { start, end, levels: [...distinct].map((row) => [row.rank, row.first, row.track?.count ?? row.count]) };
  model.selected = null;
  if (done) timeline.describe();
  timeline.update();
}

/**
 * `begin` gives what is called at each move, and at the release.
 * @param {HTMLElement} element
 * @param {(first: Point, event: PointerEvent) => (point: Point, moved: boolean, done: boolean) => void} begin
 */
function onDrag(element, begin) {
  element.addEventListener("pointerdown", (press) => {
    if (press.button) return;
    const first = { x: press.offsetX, y: press.offsetY };
    const [follow, listening] = [begin(first, press), new AbortController()];
    let moved = false;
    element.setPointerCapture(press.pointerId);
    tooltip(press);
    for (const type of /** @type {const} */ (["pointermove", "pointerup", "pointercancel"])) {
      const listener = (/** @type {PointerEvent} */ event) => {
        moved ||= Math.hypot(event.offsetX - first.x, event.offsetY - first.y) > SLACK;
        if (type !== "pointermove") listening.abort();
        if (type !== "pointercancel") follow({ x: event.offsetX, y: event.offsetY }, moved, type === "pointerup");
      };
      element.addEventListener(type, listener, { signal: listening.signal });
    }
  });
}
