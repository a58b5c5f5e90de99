// Memory over time, for a device of a rank or of a dump, and what is live at a chosen moment.

import { embedded, request } from "../shell/data.js";
import { el, fill } from "../shell/dom.js";
import { count, exact, plural, size } from "../shell/format.js";
import { link, placeLink, remember } from "../shell/router.js";
import { busy } from "../shell/state.js";
import { onTheme } from "../shell/theme.js";
import { choice, figure, nothing, swatch } from "../parts/parts.js";
import { Chart } from "./chart.js";
import { momentOf } from "./levels.js";
import { failuresCard, holderCards } from "./live.js";

/**
 * @import {Device} from "./levels.js"
 * @typedef {{source: string, rank: number | null, file: string | null}} Source
 */

/** In a larger trace, finding the owners takes long enough to wait until it is asked for. */
const QUICK_EVENTS = 500_000;

/** @param {HTMLElement} root @param {import("../shell/router.js").Run} run */
export async function mount(root, run) {
  /** @type {[Source[], number]} */
  const [sources, leftOut] = await Promise.all([request("memory/sources"), embedded ? request("memory/left_out") : 0]);
  if (sources.length) return new Memory(root, run, sources, leftOut);
  fill(root, noMemory("This run"));
  return { show() {} };
}

/** @param {string} who */
function noMemory(who) {
  const how = ["Profile with ", el("code", {}, "profile_memory=True"), ", or add a snapshot from ", el("code", {}, "torch.cuda.memory._dump_snapshot"), "."];
  return nothing(`${who} has no memory events`, how);
}

/** @param {Source} source */
function titleOf({ rank, file }) {
  return [rank != null && `Rank ${rank}`, file].filter(Boolean).join(" · ");
}

class Memory {
  /** @type {[string, string][]} */
  keys = [
    ["W  S", "Zoom at the pointer; also the wheel"],
    ["A  D", "Pan; also a drag"],
    ["0", "Show the whole range"],
    ["P", "Show what is live at the peak; a click picks any moment"],
  ];
  /** @type {Chart | undefined} */
  #chart;
  #panel = el("div", { class: "live" });
  #resized = new ResizeObserver(() => this.#chart?.canvas.clientWidth && this.#chart.update());
  #timed = false;
  #turn = 0;

  /** @param {HTMLElement} root @param {import("../shell/router.js").Run} run @param {Source[]} sources @param {number} leftOut */
  constructor(root, run, sources, leftOut) {
    this.root = root;
    this.run = run;
    this.sources = sources;
    this.source = sources[0];
    const options = sources.map((each) => el("option", { value: each.source }, titleOf(each)));
    /** @type {HTMLSelectElement} */
    this.select = el("select", { "aria-label": "Rank or file", onchange: () => (location.hash = link("memory", { source: this.select.value })) }, options);
    this.note = leftOut > 0 && el("span", { class: "caveat" }, `The saved page leaves out ${plural(leftOut, "rank")} with lower peaks.`);
    onTheme(() => this.#chart?.update());
  }

  /** @param {URLSearchParams} params */
  async show(params) {
    const turn = ++this.#turn;
    const chosen = this.sources.find(({ source }) => source === params.get("source")) ?? this.sources[0];
    const { source } = chosen;
    /** @type {{devices: Device[], timed: boolean, steps: number[][], lacks: string | null}} */
    const { devices, timed, steps, lacks } = await request("memory/devices", { source });
    if (turn !== this.#turn) return;
    const place = Math.max(devices.findIndex(({ name }) => name === params.get("device")), 0);
    const device = devices.at(place);
    [this.source, this.select.value, this.#timed, this.#chart] = [chosen, source, timed, undefined];
    this.#resized.disconnect();
    const names = Object.fromEntries(devices.map(({ name }) => [name, name]));
    const tabs = device && choice(names, device.name, (name) => (location.hash = link("memory", { source, device: name })));
    const toolbar = el("div", { class: "toolbar" }, this.select, tabs, this.note, el("span", { class: "spring" }));
    const caveat = lacks && el("p", { class: "caveat" }, `Peaks and holders may be missing, since ${lacks}.`);
    const failures = device && failuresCard(device, (event) => busy(this.#pick(event)));
    if (!device?.peak) {
      const why = device?.events ? nothing("These events state no totals", "Early versions of the profiler wrote none.") : noMemory(titleOf(chosen));
      return void fill(this.root, toolbar, caveat, failures, why);
    }

    const chart = new Chart({ source, device: place }, device, steps, { moved: () => this.#remember(), picked: ([event]) => busy(this.#pick(event)) });
    const [from, to, event] = ["from", "to", "event"].map((key) => Number.parseInt(params.get(key) ?? ""));
    if (from < to) chart.show(from, to);
    const toPeak = el("button", { title: "Show what is live at the peak (P)", onclick: () => this.#toPeak() }, device.has_history ? "Live at the peak" : "Live blocks");
    const whole = el("button", { title: "Show the whole range (0)", onclick: () => (chart.show(), chart.update()) }, "Whole range");
    toolbar.append(swatch(1, "Allocated"), ...(device.reserved == null ? [] : [swatch(2, "Reserved")]), toPeak, whole);
    fill(this.#panel, el("p", { class: "empty" }, "Click a moment to see what is live then, or press P for the peak."));
    const unrecorded = !device.has_history && el("p", { class: "caveat" }, "This snapshot has no history. For one, call torch.cuda.memory._record_memory_history() first.");
    fill(this.root, toolbar, figures(device), caveat, unrecorded, device.has_history && el("div", { class: "plot" }, chart.canvas), el("div", { class: "lower" }, failures, this.#panel));
    this.#chart = chart;
    this.#resized.observe(chart.canvas);
    const quick = embedded || chosen.file || (this.run.ranks.find(({ rank }) => rank === chosen.rank)?.events ?? 0) < QUICK_EVENTS;
    const first = event >= 0 && event < device.events ? event : quick ? device.peak[0] : null;
    await Promise.all([chart.update(), first != null && this.#pick(first)]);
  }

  /** @param {KeyboardEvent} event */
  onKey({ key }) {
    const chart = this.#chart;
    if (!chart) return false;
    const { range, pointer } = chart;
    if (key === "p") this.#toPeak();
    else if (key === "0") chart.show();
    else if (["w", "+", "="].includes(key)) range.zoom(0.7, pointer);
    else if (["s", "-"].includes(key)) range.zoom(1 / 0.7, pointer);
    else if (["a", "ArrowLeft"].includes(key)) range.pan(-0.1);
    else if (["d", "ArrowRight"].includes(key)) range.pan(0.1);
    else return false;
    chart.update();
    return true;
  }

  #toPeak() {
    if (this.#chart?.device.peak) busy(this.#pick(this.#chart.device.peak[0]));
  }

  /** @param {number} event */
  async #pick(event) {
    const [chart, turn] = [this.#chart, ++this.#turn];
    if (!chart) return;
    const moment = await momentOf(chart.key, event);
    if (turn !== this.#turn) return;
    const [shown, ts, allocated, reserved] = (chart.selected = moment.point);
    if (ts < chart.from || ts > chart.to) chart.range.pan((ts - chart.from) / chart.range.span - 0.5);
    const { peak, has_history } = chart.device;
    const when = !has_history ? "at the snapshot" : shown === peak?.[0] ? `at the peak, ${exact(ts)}` : `at ${exact(ts)}`;
    const heading = [
      el("h2", {}, `${size(allocated)} live ${when}`),
      reserved != null && el("span", { class: "muted" }, `of ${size(reserved)} reserved`),
      shown !== event && el("span", { class: "caveat" }, "This is the nearest moment that the saved page holds."),
      el("span", { class: "spring" }),
      this.#timed && el("a", { href: placeLink({ rank: this.source.rank, start_ts: ts, end_ts: ts }) }, "Show in the timeline"),
    ];
    fill(this.#panel, el("header", {}, heading), el("div", { class: "holders" }, holderCards(moment, this.source.file ? null : this.source.rank)));
    await chart.update();
  }

  #remember() {
    if (!this.#chart) return;
    const { key, device, from, to, selected, range } = this.#chart;
    const zoomed = range.span < range.duration && { from: Math.round(from), to: Math.round(to) };
    remember("memory", { source: key.source, device: device.name, ...zoomed, ...(selected && { event: selected[0] }) });
  }
}

/** @param {Device} device */
function figures({ peak, reserved, capacity, events, failure_count, has_history }) {
  const all = [
    peak && figure(has_history ? "Peak allocated" : "Allocated", size(peak[2])),
    reserved != null && figure(has_history ? "Peak reserved" : "Reserved", size(reserved)),
    capacity != null && figure("Capacity", size(capacity)),
    has_history && figure("Events", count(events)),
    failure_count > 0 && figure("Out of memory", plural(failure_count, "time")),
  ];
  return el("div", { class: "figures" }, all);
}
