// The chart of one device: its range, its points, and the pointer.

import { el, tooltip } from "../shell/dom.js";
import { exact, size } from "../shell/format.js";
import { busy } from "../shell/state.js";
import { Model } from "../timeline/model.js";
import { highestWithin, pointsOf } from "./levels.js";
import { MARGIN, paint } from "./paint.js";

/** @import {Device, Key, Point} from "./levels.js" */

const REACH = 3; // pixels around the pointer in which the highest point is taken
const PADDING = 0.01;
const MOST_COLUMNS = 4000;

export class Chart {
  canvas = el("canvas", { role: "img", "aria-label": "Memory over time" });
  /** @type {Point[]} */
  points = [];
  /** @type {Point | undefined} */
  selected;
  /** @type {Point | undefined} */
  hovered;
  /** Where in the width the keys zoom. */
  pointer = 0.5;
  #fetched = "";
  #fetching = false;

  /**
   * @param {Key} key @param {Device} device @param {number[][]} steps
   * @param {{moved: () => void, picked: (point: Point) => void}} listeners
   */
  constructor(key, device, steps, listeners) {
    this.key = key;
    this.device = device;
    this.steps = steps;
    this.listeners = listeners;
    const times = [...device.span, ...device.failures.map(({ ts }) => ts)];
    const [first, last] = [Math.min(...times), Math.max(...times)];
    const padding = Math.ceil((last - first) * PADDING) + 1;
    this.base = first - padding;
    /** Pans and zooms as the timeline's does, with times that count from `base`. */
    this.range = new Model([], last + padding - this.base);
    this.show();
    this.#watch();
  }

  get from() {
    return this.base + this.range.from;
  }

  get to() {
    return this.base + this.range.to;
  }

  get #width() {
    return this.canvas.clientWidth - MARGIN.left - MARGIN.right;
  }

  /** @param {number} ts */
  x(ts) {
    return MARGIN.left + ((ts - this.from) / this.range.span) * this.#width;
  }

  /** By default the whole range. */
  show(from = this.base, to = this.base + this.range.duration) {
    this.range.move(from - this.base, to - this.base);
  }

  /** Draws at once with what is at hand, and again when the range's own points arrive. */
  update() {
    paint(this);
    this.listeners.moved();
    return this.#fetching ? null : busy(this.#complete());
  }

  async #complete() {
    const wanted = () => `${this.from} ${this.to} ${this.#width}`;
    this.#fetching = true;
    try {
      while (this.#width > 0 && this.#fetched !== wanted()) {
        this.#fetched = wanted();
        // Some more on both sides, so that a pan has something to show.
        const [room, columns] = [this.range.span / 4, Math.round(this.#width * 1.5 * devicePixelRatio)];
        this.points = await pointsOf(this.key, this.from - room, this.to + room, Math.min(columns, MOST_COLUMNS));
        paint(this);
      }
    } finally {
      this.#fetching = false;
    }
  }

  #watch() {
    const { canvas, range } = this;
    /** @type {{x: number, moved: boolean} | null} */
    let drag = null;
    const under = (/** @type {MouseEvent} */ { offsetX }) => {
      this.pointer = Math.min(Math.max((offsetX - MARGIN.left) / this.#width, 0), 1);
      const [ts, reach] = [this.from + this.pointer * range.span, (REACH * range.span) / this.#width];
      return highestWithin(this.points, ts - reach, ts + reach);
    };
    canvas.addEventListener("pointerdown", (event) => {
      drag = event.button ? null : { x: event.clientX, moved: false };
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (drag && (drag.moved ||= Math.abs(event.clientX - drag.x) > REACH)) {
        range.pan((drag.x - event.clientX) / this.#width);
        [drag.x, this.hovered] = [event.clientX, undefined];
        tooltip(event);
        return void this.update();
      }
      const point = (this.hovered = under(event));
      paint(this);
      if (!point) return tooltip(event);
      tooltip(event, el("b", {}, `${size(point[2])} allocated`), point[3] != null && el("div", {}, `${size(point[3])} reserved`), el("div", { class: "muted" }, exact(point[1])));
    });
    canvas.addEventListener("pointerup", (event) => {
      const point = drag && !drag.moved && under(event);
      drag = null;
      if (point) this.listeners.picked(point);
    });
    canvas.addEventListener("pointerleave", (event) => {
      this.hovered = undefined;
      tooltip(event);
      paint(this);
    });
    const wheel = (/** @type {WheelEvent} */ event) => {
      event.preventDefault();
      under(event);
      const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
      if (sideways) range.pan((event.deltaX || event.deltaY) / this.#width);
      else range.zoom(2 ** (event.deltaY / 200), this.pointer);
      this.update();
    };
    canvas.addEventListener("wheel", wheel, { passive: false });
  }
}
