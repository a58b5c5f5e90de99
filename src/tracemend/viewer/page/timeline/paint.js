// Draws the tracks. Each line is filled as one row of pixels and then stretched, which is far
// quicker than a rectangle per slice.

import { surface } from "../shell/dom.js";
import { count, ticks } from "../shell/format.js";
import { colour } from "../shell/theme.js";
import { caption, pixel } from "./colours.js";
import { paintMarks } from "./marks.js";
import { END, HIGH, ITEM, LABEL, LOW, START, VALUE, firstReaching } from "./source.js";

/**
 * @import {Scene} from "./scene.js"
 * @import {Line} from "./rows.js"
 * @import {Tile} from "./source.js"
 */

export const TICK_GAP = 130;
const LEAST_CAPTIONED = 25;
const strips = new OffscreenCanvas(1, 1);
/** The colour of each label, which the tiles of one answer share. @type {WeakMap<string[], {style: string, pixels: Uint32Array}>} */
const palettes = new WeakMap();

/** @param {HTMLCanvasElement} canvas @param {Scene} scene */
export function paintTracks(canvas, scene) {
  const { context, width, height } = surface(canvas);
  const { rows, model } = scene;
  const [placed, lines] = [rows.placed(), rows.lines()];
  const captions = fillStrips(canvas.width, lines, scene);
  context.imageSmoothingEnabled = false;
  for (const pinned of [false, true]) {
    const [top, bottom] = pinned ? [0, rows.pinnedHeight] : [rows.pinnedHeight, height];
    context.save();
    context.beginPath();
    context.rect(0, top, width, bottom - top);
    context.clip();
    for (const { row, y } of placed.filter((each) => each.pinned === pinned)) {
      context.fillStyle = colour("panel");
      if (row.kind === "rank") context.fillRect(0, y, width, row.height);
      context.fillStyle = colour("line");
      context.fillRect(0, y + row.height - 1, width, 1);
    }
    context.fillStyle = `${colour("line")}90`;
    for (const time of ticks(model.from, model.to, (model.span / width) * TICK_GAP)) {
      context.fillRect(Math.round(scene.x(time)), top, 1, Math.min(bottom, rows.height - model.scroll) - top);
    }
    lines.forEach((line, index) => {
      const [tile, { pitch, track }] = [scene.tile(line), line.row];
      if (!tile || line.pinned !== pinned) return;
      if (track?.bounds) return paintCounter(context, scene, line, tile, track.bounds);
      context.drawImage(strips, 0, index, canvas.width, 1, 0, line.y, width, pitch - +(pitch > 3));
      for (const [name, left, right, faint] of captions[index]) {
        context.fillStyle = colour(faint ? "muted" : "text");
        caption(context, name, left, right, line.y + (pitch - 1) / 2);
      }
    });
    paintMarks(context, scene, placed.filter((each) => each.pinned === pinned));
    context.restore();
  }
  context.fillStyle = colour("muted");
  if (rows.pinnedHeight) context.fillRect(0, rows.pinnedHeight - 1, width, 1);
}

/** Gives the captions of each line. @param {number} width In device pixels. @param {Line[]} lines @param {Scene} scene */
function fillStrips(width, lines, scene) {
  const image = new ImageData(Math.max(width, 1), Math.max(lines.length, 1));
  const pixels = new Uint32Array(image.data.buffer);
  const { from, to, span } = scene.model;
  const [scale, ratio, sought] = [width / span, width / scene.width, scene.model.text.toLowerCase()];
  const style = `${colour("background")} ${sought}`;
  /** @param {string} name */
  const isFaint = (name) => !name.toLowerCase().includes(sought);

  const captions = lines.map((line, index) => {
    /** @type {[name: string, left: number, right: number, faint: boolean][]} */
    const found = [];
    const tile = scene.tile(line);
    if (!tile || line.row.track?.bounds) return found;
    const { items, names, tones } = tile;
    let palette = palettes.get(names);
    if (palette?.style !== style) palettes.set(names, (palette = { style, pixels: new Uint32Array(names.length) }));
    const [colours, base] = [palette.pixels, index * width];
    const least = Math.ceil(ratio * (line.row.track?.kind === "instants" ? 3 : 0.5));
    for (let at = firstReaching(items, from); at < items.length && items[at + START] <= to; at += ITEM) {
      if (items[at + END] < from) continue;
      const label = items[at + LABEL];
      const left = Math.min(Math.max(Math.floor((items[at + START] - from) * scale), 0), width - least);
      const edge = Math.min(Math.ceil((items[at + END] - from) * scale), width + 1);
      // A gap of a pixel parts wide slices, and thin ones keep a pixel however short they are.
      const right = Math.max(edge - left > 4 ? Math.floor((items[at + END] - from) * scale) - 1 : edge, left + least);
      colours[label] ||= pixel(names[label], tones[label], isFaint(names[label]));
      pixels.fill(colours[label], base + left, base + Math.min(right, width));
      // In a rank's own row slices overlap, and the next one covers the rest of this.
      const seen = Math.min(edge, Math.ceil(((items[at + ITEM + START] ?? Infinity) - from) * scale));
      if (seen - left > LEAST_CAPTIONED * ratio && line.row.pitch > 11) {
        found.push([names[label], left / ratio, seen / ratio, isFaint(names[label])]);
      }
    }
    return found;
  });
  if (strips.width !== image.width || strips.height < image.height) Object.assign(strips, { width: image.width, height: image.height });
  strips.getContext("2d")?.putImageData(image, 0, 0);
  return captions;
}

/**
 * A value holds until the next, and each pixel shows the extremes within it.
 * @param {CanvasRenderingContext2D} context @param {Scene} scene @param {Line} line @param {Tile} tile @param {[number, number]} bounds
 */
function paintCounter(context, scene, { y, row }, { items }, bounds) {
  const [low, high] = [Math.min(bounds[0], 0), Math.max(bounds[1], 0)];
  /** @param {number} value */
  const height = (value) => y + row.pitch - 1 - ((value - low) / (high - low || 1)) * (row.pitch - 2);
  const line = new Path2D();
  let [left, level] = [NaN, 0];
  for (let at = firstReaching(items, scene.model.from); at < items.length && items[at + START] <= scene.model.to; at += ITEM) {
    const x = Math.max(scene.x(items[at + START]), -2);
    if (Number.isNaN(left)) left = x;
    for (const value of [level, items[at + LOW], items[at + HIGH], (level = items[at + VALUE])]) line.lineTo(x, height(value));
  }
  line.lineTo(scene.width, height(level));
  context.strokeStyle = colour("accent");
  context.stroke(line);
  line.lineTo(scene.width, height(0));
  line.lineTo(left, height(0));
  context.fillStyle = `${colour("accent")}33`;
  context.fill(line);
  context.fillStyle = colour("muted");
  context.fillText(count(high), 4, y + 6);
}
