// Where the time goes: a stacked bar per rank, and the top rows of the main tables.

import { el, fill, tooltip } from "../shell/dom.js";
import { count, duration, plural, size } from "../shell/format.js";
import { link, placeLink } from "../shell/router.js";
import { barList, card, swatch } from "../parts/parts.js";

/**
 * @import {Gist, Row} from "./view.js"
 * @typedef {Record<string, [title: string, series: number]>} Parts
 */

const MOST_BARS = 8;

/** @type {[section: "steps" | "gpu" | "idle", title: string, Parts][]} */
const CHARTS = [
  ["steps", "The mean step", {
    kernel_ns: ["Kernels", 1],
    exposed_comm_ns: ["Exposed communication", 2],
    memcpy_ns: ["Copies", 3],
    memset_ns: ["Fills", 3],
    profiler_ns: ["Recorder", 7],
    runtime_ns: ["GPU runtime", 4],
    data_ns: ["Data loading", 6],
    cpu_ns: ["Operators", 5],
    other_ns: ["Other", 8],
  }],
  ["gpu", "GPU time", {
    compute_ns: ["Compute", 1],
    exposed_comm_ns: ["Exposed communication", 2],
    exposed_memcpy_ns: ["Exposed copies", 3],
    idle_ns: ["Idle", 8],
  }],
  ["idle", "Why the GPU is idle", {
    host_ns: ["Late launch", 5],
    data_ns: ["Data loading", 6],
    comm_ns: ["Communication", 2],
    sync_ns: ["Blocking call", 4],
    profiler_ns: ["Recorder", 7],
    turnaround_ns: ["Between kernels", 1],
    other_ns: ["Other waits", 3],
    unknown_ns: ["Unknown", 8],
  }],
];

/** @type {Record<string, number>} */
const KINDS = { compute: 1, communication: 2, copy: 3, fill: 3, launch: 4, cpu: 5 };

/** @param {Gist} gist */
export function breakdowns(gist) {
  return CHARTS.map(([section, title, parts]) => {
    const keys = Object.keys(parts).filter((key) => gist[section].some((row) => row[key]));
    return keys.length > 0 && card(title, tableLink(section), stacked(gist[section], keys, parts));
  });
}

/** Among many ranks, those with the most of one part. @param {Row[]} rows @param {string[]} keys @param {Parts} parts */
function stacked(rows, keys, parts) {
  const total = (/** @type {Row} */ row) => keys.reduce((sum, key) => sum + row[key], 0);
  const mean = Object.fromEntries(keys.map((key) => [key, rows.reduce((sum, row) => sum + row[key], 0) / rows.length]));
  const most = rows.reduce((longest, row) => Math.max(longest, total(row)), 0);
  const many = rows.length > MOST_BARS;
  const several = new Set(rows.map(({ rank }) => rank)).size < rows.length;
  const chart = el("div", { class: "stacked" });

  /** @param {Row} row */
  function line(row) {
    const name = row === mean ? `Mean of ${count(rows.length)}` : `Rank ${row.rank}${several ? ` · ${row.device}` : ""}`;
    const pieces = keys.filter((key) => row[key]).map((key) => {
      const [title, series] = parts[key];
      const text = `${duration(row[key])} · ${((100 * row[key]) / total(row)).toFixed(1)}%`;
      return el("i", {
        style: `width: ${(100 * row[key]) / most}%; background: var(--series-${series})`,
        "aria-label": `${title} ${text}`,
        onpointermove: (event) => tooltip(event, el("b", {}, title), el("br"), text),
        onpointerleave: (event) => tooltip(event),
      });
    });
    const href = link("timeline", row === mean ? {} : { rank: row.rank });
    return el("a", { href, class: row === mean && "mean" }, el("span", {}, name), el("div", {}, pieces), el("b", {}, duration(total(row))));
  }

  /** @param {string} by */
  function draw(by) {
    const shown = many ? rows.toSorted((a, b) => b[by] - a[by]).slice(0, MOST_BARS - 1) : rows;
    const legend = keys.filter((key) => rows.some((row) => row[key] > most / 500)).map((key) => {
      const entry = swatch(parts[key][1], `${parts[key][0]} ${Math.round((100 * mean[key]) / total(mean)) || "<1"}%`);
      return many ? el("button", { class: key === by && "chosen", title: "Show the ranks with most of this", onclick: () => draw(key) }, entry) : entry;
    });
    const caption = many && el("p", { class: "muted" }, `The ranks with most of: ${parts[by][0]}`);
    fill(chart, el("div", { class: "key" }, legend), many && line(mean), caption, shown.map(line));
  }

  // First by the part in which some rank lies furthest above the mean.
  const above = (/** @type {string} */ key) => rows.reduce((far, row) => Math.max(far, row[key] - mean[key]), 0);
  draw(keys.toSorted((a, b) => above(b) - above(a))[0]);
  return chart;
}

/** @param {Gist} gist */
export function topLists({ top }) {
  const find = (/** @type {string} */ name) => link("timeline", { find: name });
  const onGpu = top.operators?.rows.some((row) => row.self_gpu_ns);
  const percent = (/** @type {Row} */ row) => row.share_pct != null && `${row.share_pct.toFixed(1)}%`;
  /** @type {Record<string, (row: Row) => Omit<import("../parts/parts.js").Bar, "text">>} */
  const bars = {
    critical_path: (row) => ({
      name: row.name ?? row.kind,
      value: row.time_ns,
      note: `${row.kind} · ${percent(row)}`,
      series: KINDS[row.kind] ?? 8,
      href: link("timeline", { path: 1, rank: row.ranks[0], ...(!row.name || row.name.startsWith("(") ? {} : { find: row.name }) }),
    }),
    kernels: (row) => ({ name: row.kernel, value: row.total_ns, note: percent(row), series: KINDS[row.kind], href: find(row.kernel) }),
    operators: (row) => ({ name: row.operator, value: row[onGpu ? "self_gpu_ns" : "self_ns"] ?? 0, note: percent(row), series: onGpu ? 1 : 5, href: find(row.operator) }),
    collectives: (row) => ({
      name: [row.operation, row.bytes != null && size(row.bytes), row.group_size && plural(row.group_size, "rank")].filter(Boolean).join(" · "),
      value: row.time_ns,
      note: plural(row.calls, "call"),
      series: 2,
      href: row.place ? placeLink(row.place) : link("timeline"),
    }),
  };
  return Object.entries(bars).map(([section, bar]) => {
    if (!top[section]) return null;
    const { title, rows, count: all } = top[section];
    const list = barList(rows.map(bar).map((each) => ({ ...each, text: duration(each.value) })));
    return card(section === "operators" ? `${title}, by own ${onGpu ? "GPU" : "CPU"} time` : title, tableLink(section, all), list);
  });
}

/** @param {string} section @param {number} [rows] */
export function tableLink(section, rows) {
  return el("a", { href: link("tables", { table: section }) }, rows ? plural(rows, "row") : "Table");
}
