// What is drawn over the tracks: the critical path, the range, the selection and its arrows.

import { colour } from "../shell/theme.js";
import { bisect } from "./source.js";

/**
 * @import {Scene} from "./scene.js"
 * @import {Placed} from "./rows.js"
 * @typedef {{rank: number, level: number, start: number, dur: number, standIn?: number}} Spot
 */

const FAR = 1e5; // pixels: a canvas is not exact beyond

/** @param {CanvasRenderingContext2D} context @param {Scene} scene @param {Placed[]} placed */
export function paintMarks(context, scene, placed) {
  if (scene.model.showsPath) for (const each of placed) paintPath(context, scene, each);
  paintRange(context, scene, placed);
  if (!scene.selection) return;
  const { event, arrows, calls } = scene.selection;
  context.strokeStyle = context.fillStyle = colour("text");
  for (const call of calls) {
    const box = boxOf(scene, call);
    if (call.rank === event.rank || !box || box.y < -200 || box.y > scene.rows.room + 200) continue;
    context.strokeRect(box.x, box.y, box.width, box.height);
    paintArrow(context, scene, event, call);
  }
  for (const [from, to] of arrows) paintArrow(context, scene, from, to);
  const box = boxOf(scene, event);
  context.lineWidth = 2;
  if (box) context.strokeRect(box.x, box.y, box.width, box.height);
}

/** What is off the path fades. @param {CanvasRenderingContext2D} context @param {Scene} scene @param {Placed} placed */
function paintPath(context, scene, { row, y }) {
  if (!row.count || !scene.path.length) return;
  const { track } = row;
  const on = new Uint8Array(Math.ceil(scene.width));
  for (const [rank, pid, tid, times] of scene.path) {
    if (rank !== row.rank || (track && (track.kind !== "slices" || track.pid !== pid || track.tid !== tid))) continue;
    for (let at = Math.max(bisect(times, scene.model.from, 2) - 2, 0); times[at] < scene.model.to; at += 2) {
      on.fill(1, Math.max(scene.x(times[at]), 0), Math.max(Math.ceil(scene.x(times[at + 1])), 0));
    }
  }
  for (let left = 0, right = 0; left < on.length; left = right) {
    right = on.indexOf(1 - on[left], left);
    if (right < 0) right = on.length;
    context.fillStyle = on[left] ? colour("series-6") : `${colour("background")}b0`;
    context.fillRect(left, y, right - left, on[left] ? 3 : row.height - 1);
  }
}

/** @param {CanvasRenderingContext2D} context @param {Scene} scene @param {Placed[]} placed */
function paintRange(context, scene, placed) {
  const { range } = scene.model;
  if (!range) return;
  const [left, right] = [range.start, range.end].map((time) => near(scene.x(time)));
  context.fillStyle = `${colour("accent")}26`;
  for (const { row, y } of placed) {
    const chosen = row.count && range.levels.some(([rank, first]) => rank === row.rank && first === row.first);
    if (chosen) context.fillRect(left, y, right - left, row.height);
  }
  context.fillStyle = colour("accent");
  for (const x of [left, right]) context.fillRect(Math.round(x), 0, 1, scene.rows.room);
}

/** @param {CanvasRenderingContext2D} context @param {Scene} scene @param {Spot} from @param {Spot} to */
function paintArrow(context, scene, from, to) {
  const [tail, head] = [boxOf(scene, from), boxOf(scene, to)];
  if (!tail || !head) return;
  const [y, endY] = [tail.y + tail.height / 2, head.y + head.height / 2];
  context.beginPath();
  context.moveTo(tail.x, y);
  context.bezierCurveTo(tail.x, (y + endY) / 2, head.x - 40, endY, head.x - 6, endY);
  context.stroke();
  context.beginPath();
  for (const [across, down] of [[0, 0], [-7, -4], [-7, 4]]) context.lineTo(head.x + across, endY + down);
  context.fill();
}

/** @param {Scene} scene @param {Spot} spot */
function boxOf(scene, { rank, level, start, dur, standIn }) {
  const line = scene.rows.locate(rank, level, standIn);
  const x = near(scene.x(start));
  return line && { x, y: line.y, width: Math.max(near(scene.x(start + dur)) - x, 2), height: Math.max(line.row.pitch - 1, 2) };
}

/** @param {number} x */
function near(x) {
  return Math.min(Math.max(x, -FAR), FAR);
}
