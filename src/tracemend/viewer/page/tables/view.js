// The report's tables, the diff's, and the SQL box.

import { embedded, request } from "../shell/data.js";
import { el, fill } from "../shell/dom.js";
import { count, plural } from "../shell/format.js";
import { link, remember } from "../shell/router.js";
import { busy } from "../shell/state.js";
import { nothing, withCode, withheldNotes, withProgress } from "../parts/parts.js";
import { linkedTable } from "./cells.js";
import { sqlBox } from "./sql.js";

/**
 * @typedef {{name: string, title: string, count: number, withheld: import("../parts/parts.js").Withheld[]}} Section
 * @typedef {{sections: Section[], notes: string[], failure?: string}} Listing
 */

/** @type {Record<string, string>} */
const LABELS = { gpu: "GPU", flops: "FLOP/s" };
const FIRST_CHOICES = ["totals", "hangs", "operators", "kernels"];

/** @param {HTMLElement} root @param {import("../shell/router.js").Run} run */
export function mount(root, run) {
  const [menu, pane] = [el("nav", { "aria-label": "Tables" }), el("div", { class: "pane" })];
  const sql = sqlBox();
  /** @type {Map<string, Promise<Listing>>} */
  const listings = new Map();
  /** Each has the links to the report's tables, or to the diff's. */
  const groups = { diff: el("div"), report: el("div") };
  const filter = el("input", { type: "search", placeholder: "Filter rows  ( / )", "aria-label": "Filter rows", spellcheck: "false" });
  const sqlLink = el("a", { href: link("tables", { sql: "" }) }, "SQL");
  let turn = 0;
  fill(root, fill(menu, el("h3", {}, "Query"), sqlLink, groups.diff, groups.report), pane);
  if (!run.compared && !embedded) menu.append(el("h3", {}, "Compare"), el("p", {}, withCode("Give `view` an earlier run with `--before`.")));

  /** @param {"report" | "diff"} of */
  function listing(of) {
    const read = async () => {
      /** @type {Listing} */
      const found = await request("tables/sections", { of }).catch((error) => ({ sections: [], notes: [], failure: error.message }));
      const links = found.sections.map(({ name, count: rows }) =>
        el("a", { href: link("tables", { [of === "diff" ? of : "table"]: name }) }, el("span", {}, LABELS[name] ?? name.replaceAll("_", " ")), el("small", {}, count(rows))),
      );
      fill(groups[of], el("h3", {}, of === "diff" ? "Compared with before" : "Report"), links, !links.length && el("p", {}, found.failure ?? "No tables."));
      return found;
    };
    if (!listings.has(of)) listings.set(of, read());
    return /** @type {Promise<Listing>} */ (listings.get(of));
  }

  /** @param {string} href */
  function mark(href) {
    for (const each of menu.querySelectorAll("a")) each.ariaCurrent = each.getAttribute("href") === href ? "page" : null;
  }

  /** @param {URLSearchParams} params */
  async function showSection(params) {
    const own = turn;
    const of = params.has("diff") || (run.compared && !params.has("table")) ? "diff" : "report";
    const key = of === "diff" ? of : "table";
    const { sections, notes, failure } = await withProgress(fill(pane), listing(of));
    const names = sections.map(({ name }) => name);
    const name = params.get(key) ?? FIRST_CHOICES.find((each) => names.includes(each)) ?? names[0];
    const section = sections.find((each) => each.name === name);
    /** @type {{rows: Record<string, any>[]}} */
    const { rows } = section ? await request("tables/rows", { of, name }) : { rows: [] };
    if (own !== turn) return;
    mark(link("tables", { [key]: name }));
    if (!section) return fill(pane, nothing(name ? "There is no such table" : "There are no tables", failure ?? "The run has nothing for it."));
    const [body, tally] = [el("div", { class: "rows" }), el("output", { class: "muted" })];
    const isCut = rows.length < section.count;
    const which = embedded ? "The saved page holds" : "Sorting and the filter cover all, and show";
    const cut = isCut && `${which} the first ${count(rows.length)} of ${count(section.count)} rows. \`tracemend ${of} --section ${name}\` prints all.`;
    const texts = rows.map((row) => Object.values(row).filter((value) => typeof value === "string").join("\n").toLowerCase());
    const narrow = async () => {
      const text = filter.value.toLowerCase();
      const ask = isCut && !embedded ? (order = {}) => request("tables/rows", { of, name, filter: text, ...order }) : undefined;
      const held = rows.filter((row, at) => texts[at].includes(text) || `${row.rank}` === text);
      const kept = text && ask ? await ask() : { rows: held, count: held.length };
      if (own !== turn || text !== filter.value.toLowerCase()) return;
      tally.value = (text && `${count(kept.count)} of `) + plural(ask ? section.count : rows.length, "row");
      fill(body, kept.rows.length > 0 && linkedTable(kept.rows, run, ask && (async (by, sign) => (await ask({ by, sign })).rows)));
      remember("tables", { [key]: name, ...(text && { filter: filter.value }) });
    };
    filter.value = params.get("filter") ?? "";
    filter.oninput = () => busy(narrow());
    busy(narrow());
    const remarks = [...notes.map((note) => el("p", { class: "muted" }, note)), ...withheldNotes(section.withheld, false), cut && el("p", { class: "caveat" }, withCode(cut))];
    fill(pane, el("div", { class: "toolbar" }, el("h2", {}, section.title || name), tally, el("span", { class: "spring" }), filter), el("div", { class: "remarks" }, remarks), body);
  }

  return {
    /** @type {[string, string][]} */
    keys: [["/", "Filter the rows"], ["Ctrl + Enter", "Run the query"]],
    /** @param {KeyboardEvent} event */
    onKey(event) {
      if (event.key === "/") filter.select();
      return event.key === "/";
    },
    /** @param {URLSearchParams} params */
    async show(params) {
      turn++;
      const shown = params.has("sql") ? (mark(`${sqlLink.getAttribute("href")}`), fill(pane, sql.elements), sql.show(params.get("sql"))) : showSection(params);
      await Promise.all([shown, listing("report"), run.compared && listing("diff")]);
    },
  };
}
