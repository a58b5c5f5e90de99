// What was found in the files, and how well the clocks agree.

import { el, fill } from "../shell/dom.js";
import { count, duration, plural } from "../shell/format.js";
import { link } from "../shell/router.js";
import { table } from "../shell/table.js";
import { card, withCode } from "../parts/parts.js";

/** @import {Row} from "./view.js" */

/** @type {Record<string, string>} */
const TONES = { error: "bad", warning: "warn", note: "" };
const FIRST_PLACES = 3;
const MOST_CLOCKS = 16;

/** Findings of one kind share an entry, the gravest first. @param {Row} facts */
export function findingsCard({ findings, files }) {
  const order = Object.keys(TONES);
  /** @type {Row[]} */
  const sorted = findings.toSorted((/** @type {Row} */ a, /** @type {Row} */ b) => order.indexOf(a.severity) - order.indexOf(b.severity));
  const entries = [...Map.groupBy(sorted, (found) => `${found.severity} ${found.code}`).values()].map((alike) => {
    const [{ severity, code, remedy }] = alike;
    const list = el("ul", {}, alike.slice(0, FIRST_PLACES).map(placed));
    const rest = alike.length - FIRST_PLACES;
    if (rest > 0) list.append(el("button", { onclick: () => fill(list, alike.map(placed)) }, `Show ${count(rest)} more`));
    const times = alike.reduce((sum, found) => sum + found.count, 0);
    const title = [el("span", { class: `badge ${TONES[severity]}` }, severity), el("code", {}, code), times > 1 && el("small", {}, plural(times, "time"))];
    return el("details", { open: severity !== "note" }, el("summary", {}, title), list, el("p", { class: "muted" }, withCode(remedy)));
  });
  const content = entries.length ? el("div", { class: "findings" }, entries) : el("p", { class: "muted" }, "Nothing is wrong with the files.");
  return card("Findings", el("span", { class: "muted" }, plural(files, "file")), content);
}

/** @param {Row} found */
function placed({ message, path, line, column, excerpt, rank }) {
  const where = `${path?.split("/").at(-1)}${line ? `:${line}:${column}` : ""}`;
  const file = path && el(rank == null ? "span" : "a", { title: path, href: rank != null && link("timeline", { rank }) }, where);
  return el("li", {}, file, path && ": ", message, excerpt && el("pre", {}, excerpt));
}

/** Among many ranks, one of each that share a host and a clock, the least certain first. @param {Row[]} clocks */
export function clocksCard(clocks) {
  const unknown = clocks.filter((clock) => clock.uncertainty_ns == null).length;
  const worst = clocks.reduce((most, clock) => Math.max(most, clock.uncertainty_ns), 0);
  const gist = unknown ? el("span", { class: "badge warn" }, `${plural(unknown, "offset")} unknown`) : el("span", { class: "muted" }, worst ? `within ${duration(worst)}` : "one clock");
  const many = clocks.length > MOST_CLOCKS;
  const alike = Map.groupBy(clocks, ({ host, offset_ns, drift_ppm, uncertainty_ns }) => [host, offset_ns, drift_ppm, uncertainty_ns].join());
  const doubt = (/** @type {Row} */ clock) => clock.uncertainty_ns ?? Number.MAX_VALUE;
  /** @type {Row[]} */
  const shown = many ? [...alike.values()].map((same) => ({ ...same[0], others: same.length - 1 })).sort((a, b) => doubt(b) - doubt(a)) : clocks;
  const rows = table(shown, {
    columns: ["rank", "host", "offset_ns", "uncertainty_ns", ...(clocks.some((clock) => clock.drift_ppm) ? ["drift_ppm"] : []), "method"],
    render: {
      rank: ({ rank, others }) => el("span", {}, el("a", { href: link("timeline", { rank }) }, rank), others > 0 && ` and ${count(others)} more`),
      uncertainty_ns: ({ uncertainty_ns: ns }) => (ns == null ? "unknown" : `± ${duration(ns)}`),
    },
  });
  return card("Clocks", gist, el("div", { class: "wide" }, rows));
}
