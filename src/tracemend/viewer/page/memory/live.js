// What is live at a moment, and the requests that failed.

import { el } from "../shell/dom.js";
import { count, exact, plural, size } from "../shell/format.js";
import { link } from "../shell/router.js";
import { table } from "../shell/table.js";
import { barList, card } from "../parts/parts.js";

/** @import {Device, Moment} from "./levels.js" */

/** A card for each kind of owner. @param {Moment} moment @param {number | null} rank If the names are those of its trace. */
export function holderCards({ point, holders }, rank) {
  /** @param {string} kind @param {string} find */
  const target = (kind, find) => rank != null && link(kind === "module" ? "modules" : "timeline", { rank, find });
  const total = point[2];
  const cards = Object.entries(holders).map(([kind, [largest, others, rest]]) => {
    /** @type {import("./levels.js").Holder[]} */
    const all = others ? [...largest, [`(${plural(others, "other")})`, rest, null]] : largest;
    const bars = all.map(([name, bytes, blocks]) => ({
      name: name ?? `(outside any ${kind})`,
      value: bytes,
      text: size(bytes),
      note: [blocks != null && plural(blocks, "block"), total && `${((100 * bytes) / total).toFixed(1)}%`].filter(Boolean).join(" · "),
      ...(name == null || name.startsWith("(") ? { series: 8 } : { href: target(kind, name), isPath: kind === "module" }),
    }));
    return card(`By ${kind}`, null, bars.length ? barList(bars) : el("p", { class: "muted" }, "Nothing is allocated."));
  });
  return cards.length ? cards : [el("p", { class: "caveat" }, "The trace lacks the events that say what holds this memory.")];
}

/** @param {Device} device @param {(event: number) => void} pick */
export function failuresCard({ failures, failure_count }, pick) {
  if (!failures.length) return null;
  const rows = failures.map(({ requested, allocated, reserved, free, ts, event, ...owners }) => ({
    at_ts: ts,
    requested_bytes: requested,
    allocated_bytes: allocated,
    reserved_bytes: reserved,
    free_bytes: free,
    ...owners,
    event,
  }));
  const columns = Object.keys(rows[0]).filter((key) => key !== "event" && rows.some((/** @type {Record<string, unknown>} */ row) => row[key] != null));
  const list = table(rows, { columns, render: { at_ts: ({ at_ts, event }) => el("button", { disabled: event < 0, onclick: () => pick(event) }, exact(at_ts)) } });
  const part = failures.length < failure_count && el("span", { class: "muted" }, `the last ${count(failures.length)} of ${count(failure_count)}`);
  const result = card("Out of memory", part, el("div", {}, list));
  result.classList.add("failures");
  return result;
}
