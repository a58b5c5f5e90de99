// The minimap of the whole run, and the ruler of what is on screen.

import { surface } from "../shell/dom.js";
import { duration, tickLabel, ticks } from "../shell/format.js";
import { colour } from "../shell/theme.js";
import { caption } from "./colours.js";
import { TICK_GAP } from "./paint.js";

/** @import {Scene} from "./scene.js" */

/** The minimap without its window, which seldom changes. @type {{facts: unknown[], image: ImageData} | undefined} */
let backdrop;

/** @param {HTMLCanvasElement} canvas @param {Scene} scene */
export function paintMinimap(canvas, { model, summary }) {
  canvas.getContext("2d", { willReadFrequently: true });
  const { context, width, height } = surface(canvas);
  const scale = width / model.duration;
  const facts = [summary, canvas.width, colour("background")];
  if (backdrop?.facts.every((fact, at) => fact === facts[at])) {
    context.putImageData(backdrop.image, 0, 0);
  } else {
    summary?.busy.forEach((shares, level) => {
      context.fillStyle = `${colour(level ? "series-2" : "series-8")}a0`;
      context.beginPath();
      context.moveTo(0, height);
      shares.forEach((share, at) => context.lineTo(((at + 0.5) * width) / shares.length, height - share * (height - 18)));
      context.lineTo(width, height);
      context.fill();
    });
    paintSteps(context, summary, (time) => time * scale, width, height);
    backdrop = { facts, image: context.getImageData(0, 0, canvas.width, canvas.height) };
  }
  const [left, right] = [model.from * scale, Math.max(model.to * scale, model.from * scale + 2)];
  context.fillStyle = `${colour("panel")}90`;
  context.fillRect(0, 0, left, height);
  context.fillRect(right, 0, width - right, height);
  context.strokeStyle = colour("accent");
  context.lineWidth = 1.5;
  if (model.span < model.duration) context.strokeRect(left, 1, right - left, height - 2);
}

/** @param {HTMLCanvasElement} canvas @param {Scene} scene */
export function paintRuler(canvas, scene) {
  const { context, width, height } = surface(canvas);
  const { from, to, span, range } = scene.model;
  for (const time of ticks(from, to, (span / width) * TICK_GAP)) {
    const x = Math.round(scene.x(time));
    context.fillStyle = colour("muted");
    context.fillRect(x, height - 6, 1, 6);
    context.fillText(tickLabel(time), x + 4, height - 10);
  }
  paintSteps(context, scene.summary, (time) => scene.x(time), width, 15);
  if (!range) return;
  const [left, right] = [Math.max(scene.x(range.start), 0), Math.min(scene.x(range.end), width)];
  if (right < left) return;
  const text = duration(range.end - range.start);
  const size = context.measureText(text).width + 10;
  context.fillStyle = colour("accent");
  context.fillRect(left, height - 2, right - left + 1, 2);
  context.fillRect((left + right - size) / 2, height - 18, size, 17);
  context.fillStyle = colour("background");
  context.fillText(text, (left + right - size) / 2 + 5, height - 9);
}

/**
 * @param {CanvasRenderingContext2D} context @param {Scene["summary"]} summary
 * @param {(time: number) => number} x @param {number} width @param {number} height
 */
function paintSteps(context, summary, x, width, height) {
  for (const [step, start, end] of summary?.steps ?? []) {
    const [left, right] = [Math.max(x(start), -1), Math.min(x(end), width)];
    if (right < 0 || left > width) continue;
    context.fillStyle = `${colour("muted")}${step % 2 ? "14" : "28"}`;
    context.fillRect(left, 0, right - left, height);
    context.fillStyle = colour("muted");
    if (right - left > 52) caption(context, `Step ${step}`, left, right, 8);
    else if (right - left > 8 * `${step}`.length + 4) context.fillText(`${step}`, left + 3, 8.5);
  }
}
