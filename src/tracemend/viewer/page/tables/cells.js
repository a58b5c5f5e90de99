// A section as a table whose ranks, times and names lead to the other views.

import { el } from "../shell/dom.js";
import { cell } from "../shell/format.js";
import { link, placeLink } from "../shell/router.js";
import { table } from "../shell/table.js";
import { rankList } from "../parts/parts.js";

/** @typedef {Record<string, any>} Row */

/** @type {Record<string, string>} */
const TONES = { slower: "bad", more: "bad", added: "warn", changed: "warn", faster: "good", fewer: "good", removed: "good" };

/** @param {Row[]} rows @param {import("../shell/router.js").Run} run @param {(by: string, sign: number) => Promise<Row[]>} [sortAll] */
export function linkedTable(rows, run, sortAll) {
  const known = new Set(run.ranks.map(({ rank }) => rank));
  // A column of nothing but unknowns says nothing, and one of whole records has a table of its own.
  const columns = Object.keys(rows[0]).filter((key) => rows.some(({ [key]: value }) => value != null && (typeof value !== "object" || value.length)));

  /** @param {string} key @param {(row: Row) => string | false} target */
  const linked = (key, target) => (/** @type {Row} */ row) => {
    const href = row[key] != null && known.size > 0 && target(row);
    return href ? el("a", { href }, cell(key, row[key])) : cell(key, row[key]);
  };
  /** A dump's times may lie outside the timeline. @param {string} key */
  const time = (key) => (/** @type {Row} */ row) => {
    if (row[key] != null && !(known.size && row[key] >= 0 && row[key] <= run.duration_ns)) {
      return new Date((Number(run.origin) + row[key]) / 1e6).toISOString();
    }
    const length = key === "start_ts" ? row.dur_ns : 0;
    return linked(key, () => placeLink({ rank: row.rank, start_ts: row[key], end_ts: row[key] + length }))(row);
  };
  /** @param {string} key */
  const signed = (key) => (/** @type {Row} */ row) => (row[key] > 0 ? "+" : "") + cell(key, row[key]);
  /** @param {string} key */
  const found = (key) => linked(key, (row) => !row[key].startsWith("(") && link("timeline", { find: row[key] }));
  /** @param {string[]} keys @param {(key: string) => (row: Row) => import("../shell/dom.js").Child} render */
  const each = (keys, render) => Object.fromEntries(keys.map((key) => [key, render(key)]));
  const render = {
    ...each(columns.filter((key) => key.endsWith("_ts")), time),
    ...each(columns.filter((key) => key.startsWith("change")), signed),
    ...each(["operator", "kernel", "annotation", ...(columns.includes("delay_ns") ? ["cause"] : [])], found),
    ...each(columns.filter((key) => key.endsWith("ranks")), (key) => (row) => (Array.isArray(row[key]) ? rankList(row[key]) : cell(key, row[key]))),
    rank: linked("rank", ({ rank }) => known.has(rank) && link("timeline", { rank })),
    path: linked("path", ({ path }) => link("modules", { find: path })),
    /** @param {Row} row */
    status: ({ status }) => el("span", { class: `badge ${TONES[status] ?? ""}` }, status),
    /** @param {Row} row */
    share_pct: ({ share_pct }) => el("div", { class: "share", style: `--share: ${share_pct ?? 0}%` }, cell("share_pct", share_pct)),
  };
  return table(rows, { columns, render, sortAll });
}
