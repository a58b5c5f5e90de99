// The selected event: its facts, args and stack, and what it is joined to.

import { el } from "../shell/dom.js";
import { duration, exact } from "../shell/format.js";
import { busy } from "../shell/state.js";
import { table } from "../shell/table.js";
import { bisect } from "./source.js";

/**
 * @typedef {ReturnType<typeof eventOf>} Event
 * @typedef {import("./marks.js").Spot & {row: number, wait: number}} Call
 * @typedef {{event: Event, stack: Event[], arrows: Event[][], calls: Call[]}} Selection
 */

const MOST_ARROWS = 200;

/** @param {import("./scene.js").Scene} scene @param {number} rank @param {number} row @returns {Promise<Selection>} */
export async function readSelection({ source, model }, rank, row) {
  const sheet = await source.sheet(rank, row);
  /** @param {number} each */
  const has = (each) => sheet.row[bisect(sheet.row, each)] === each;
  if (!has(row)) throw new Error(`rank ${rank} has no event ${row}.`);
  const event = eventOf(sheet, rank, row);
  const stack = [];
  for (let above = event.parent; has(above); above = stack[0].parent) stack.unshift(eventOf(sheet, rank, above));
  const arrows = sheet.arrows[0]
    .map((tail, at) => [tail, sheet.arrows[1][at]])
    .filter((ends) => ends.includes(row) && ends.every(has))
    .slice(0, MOST_ARROWS)
    .map((ends) => ends.map((each) => eventOf(sheet, rank, each)));
  if (event.collective < 0) return { event, stack, arrows, calls: [] };
  const all = await source.calls(event.collective, [...model.open]);
  const calls = [...all.collective.keys()]
    .filter((at) => all.collective[at] === event.collective)
    .map((at) => {
      const [start, dur, wait] = [all.start[at], all.dur[at], all.wait[at]];
      return { rank: all.rank[at], row: all.row[at], level: all.level[at], start, dur, wait, standIn: 1 };
    });
  return { event, stack, arrows, calls };
}

/** @param {import("./source.js").Sheet} sheet @param {number} rank @param {number} row */
function eventOf(sheet, rank, row) {
  const at = bisect(sheet.row, row);
  return {
    rank,
    row,
    name: sheet.names[sheet.label[at]],
    cat: sheet.cats[sheet.label[at]],
    level: sheet.level[at],
    standIn: +(sheet.collective[at] >= 0),
    start: sheet.start[at],
    dur: Math.max(sheet.dur[at], 0),
    lasts: sheet.dur[at] >= 0,
    self: sheet.self[at],
    unfinished: sheet.unfinished[at],
    step: sheet.step[at],
    parent: sheet.parent[at],
    collective: sheet.collective[at],
    args: sheet.args[at],
  };
}

/** @param {import("./view.js").Timeline} timeline @param {Selection} selection */
export function eventPanel(timeline, { event, stack, arrows, calls }) {
  const track = timeline.scene.tracks.get(event.rank)?.findLast(({ first }) => first <= event.level);
  const facts = pairs([
    ["Start", exact(event.start)],
    ["Duration", event.lasts && exact(event.dur) + (event.unfinished ? ", unfinished" : "")],
    ["Self time", event.self >= 0 && exact(event.self)],
    ["Category", event.cat],
    ["Step", event.step >= 0 && `${event.step}`],
    ["Where", [`Rank ${event.rank}`, track?.process, track?.name].filter(Boolean).join(" · ")],
    ["ts in SQL", `${BigInt(timeline.run.origin) + BigInt(event.start)}`],
  ]);
  /** @param {Event} other @param {string} note */
  const jump = (other, note) =>
    el("li", {}, el("button", { class: "link", title: other.name, onclick: () => timeline.select(other, true) }, other.name), el("span", {}, note));
  const joined = arrows.map(([tail, head]) => {
    const gap = duration(head.start - tail.start);
    return tail.row === event.row ? jump(head, `starts ${gap} later`) : jump(tail, `started ${gap} before`);
  });
  const args = members(event.args);
  return el(
    "div",
    { class: "columns" },
    el("div", {}, el("h3", {}, "Event"), facts, joined.length > 0 && [el("h3", {}, "Arrows"), el("ul", { class: "arrows" }, joined)]),
    calls.length > 0 && el("div", { class: "calls" }, el("h3", {}, "Collective, by arrival"), callsTable(timeline, event, calls)),
    args.length > 0 && el("div", { class: "args" }, el("h3", {}, "Args"), pairs(args)),
    stack.length > 0 &&
      el("div", {}, el("h3", {}, "Stack, innermost first"), el("ul", { class: "stack" }, stack.toReversed().map((each) => jump(each, duration(each.dur))))),
  );
}

/** @param {import("./view.js").Timeline} timeline @param {Event} event @param {Call[]} calls */
function callsTable(timeline, event, calls) {
  /** @param {number} rank */
  async function visit(rank) {
    const all = await timeline.scene.source.calls(event.collective, [rank]);
    const row = all.row[all.rank.findIndex((each, at) => each === rank && all.collective[at] === event.collective)];
    if (row < 0) throw new Error(`The call of rank ${rank} was left out of this timeline.`);
    timeline.select({ rank, row }, true);
  }
  const rows = calls.map(({ rank, start, dur, wait }) => {
    return { rank, after_first_ns: start - calls[0].start, waits_ns: wait < 0 ? null : wait, duration_ns: dur };
  });
  return table(rows, { render: { rank: ({ rank }) => el("button", { class: "link", onclick: () => busy(visit(rank)) }, `Rank ${rank}`) } });
}

/** @param {[string, string | false][]} entries */
function pairs(entries) {
  return el("dl", {}, entries.flatMap(([key, value]) => (value === false || value == null ? [] : [el("dt", {}, key), el("dd", {}, value)])));
}

/** The members of an object as text, with numbers as they were written. @param {string} text @returns {[string, string][]} */
function members(text) {
  try {
    const parsed = JSON.parse(text, (_, value, /** @type {{source?: string}} */ context = {}) =>
      typeof value === "number" && context.source ? JSON.rawJSON(context.source) : value,
    );
    if (text.startsWith("{")) return Object.entries(parsed).map(([key, value]) => [key, typeof value === "string" ? value : JSON.stringify(value)]);
  } catch {
    // Shown as it is, below.
  }
  return text ? [["args", text]] : [];
}
