// The SQL box.

import { embedded, request } from "../shell/data.js";
import { el, fill } from "../shell/dom.js";
import { plural } from "../shell/format.js";
import { remember } from "../shell/router.js";
import { busy } from "../shell/state.js";
import { table } from "../shell/table.js";
import { nothing } from "../parts/parts.js";

const EXAMPLES = {
  "Self time by name": "SELECT name, count(*) AS calls, sum(self_dur) / 1e6 AS self_ms\nFROM slices\nGROUP BY name\nORDER BY self_ms DESC",
  "Longest slices": "SELECT rank, step, name, cat, dur / 1e6 AS ms\nFROM slices\nORDER BY dur DESC\nLIMIT 100",
  "Tables and columns": "SELECT table_name, string_agg(column_name, ', ' ORDER BY ordinal_position) AS columns\nFROM information_schema.columns\nGROUP BY table_name\nORDER BY table_name",
};

export function sqlBox() {
  if (embedded) {
    return { elements: [nothing("SQL needs the server", "Run ", el("code", {}, "tracemend view"), " on the traces.")], show() {} };
  }
  const editor = el("textarea", { rows: 6, spellcheck: "false", "aria-label": "SQL query" }, EXAMPLES["Self time by name"]);
  const [result, tally] = [el("div", { class: "rows" }), el("output", { class: "muted" })];
  let asked = "";

  async function ask() {
    const query = (asked = editor.value);
    remember("tables", { sql: query });
    tally.value = "Running…";
    const answer = await request("sql", { query }).catch((error) => ({ failure: error.message }));
    if (query !== asked) return;
    tally.value = answer.failure ? "" : `${answer.more ? "The first " : ""}${plural(answer.rows.length, "row")}`;
    fill(result, answer.failure ? el("pre", { class: "failure", role: "alert" }, answer.failure) : resultTable(answer));
  }

  /** @param {string} query */
  const run = (query) => ((editor.value = query), busy(ask()));
  editor.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run(editor.value);
  });
  const examples = Object.entries(EXAMPLES).map(([title, query]) => el("button", { onclick: () => run(query) }, title));
  const start = el("button", { class: "primary", title: "Ctrl + Enter", onclick: () => run(editor.value) }, "Run");
  return {
    elements: [editor, el("div", { class: "toolbar" }, start, tally, el("span", { class: "spring" }), el("span", { class: "muted" }, "Examples"), examples), result],
    /** @param {string | null} query */
    show: (query) => query && query !== asked && run(query),
  };
}

/** Values are shown as they are, since a query's names promise no units. @param {{columns: string[], rows: unknown[][]}} answer */
function resultTable({ columns, rows }) {
  // Spaces without width keep like names apart, and the table from taking an ending for a unit.
  const keys = columns.map((name, at) => name + "\u200b".repeat(at + 1));
  const render = Object.fromEntries(keys.map((key) => [key, (/** @type {Record<string, unknown>} */ row) => `${row[key] ?? "NULL"}`]));
  return table(rows.map((row) => Object.fromEntries(keys.map((key, at) => [key, row[at]]))), { columns: keys, render });
}
