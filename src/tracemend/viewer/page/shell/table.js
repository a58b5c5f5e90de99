// A table that sorts by any column, and grows on request.

import { el, fill } from "./dom.js";
import { cell, count } from "./format.js";
import { busy } from "./state.js";

const PAGE = 200;

/**
 * Keys give the headings and, by their endings, the units.
 * @template {Record<string, any>} Row
 * @param {Row[]} rows
 * @param {{columns?: string[], render?: Record<string, (row: Row) => import("./dom.js").Child>,
 *   sortAll?: (by: string, sign: number) => Promise<Row[]>}} options
 *   `render` makes the cells of some columns. `sortAll` is for rows that are the first of more.
 */
export function table(rows, { columns = Object.keys(rows[0] ?? {}), render = {}, sortAll } = {}) {
  const element = el("table", { class: "data" });
  const numeric = new Set(columns.filter((key) => rows.some((row) => typeof row[key] === "number")));
  let [sorted, shown, by, sign] = [rows, PAGE, "", 1];

  /** @param {string} key */
  async function sort(key) {
    [by, sign] = [key, key === by ? -sign : numeric.has(key) ? -1 : 1];
    const asked = [by, sign].join();
    const fetched = sortAll && (await sortAll(by, sign));
    if (asked !== [by, sign].join()) return;
    sorted = fetched ?? rows.toSorted(({ [key]: a }, { [key]: b }) =>
      a == null || b == null ? +(a == null) - +(b == null) : sign * (+(a > b) - +(a < b)),
    );
    draw();
  }

  function draw() {
    const headings = columns.map((key) => {
      const order = key === by && (sign > 0 ? "ascending" : "descending");
      const title = key.replace(/_(ns|ts|pct)$/, "").replaceAll("_", " ");
      const button = el("button", { onclick: () => busy(sort(key)) }, title);
      return el("th", { class: numeric.has(key) && "number", "aria-sort": order }, button);
    });
    const lines = sorted.slice(0, shown).map((row) => {
      const cells = columns.map((key) => {
        const content = Object.hasOwn(render, key) ? render[key](row) : cell(key, row[key]);
        const title = typeof row[key] === "string" && row[key].length > 40 && row[key];
        return el("td", { class: numeric.has(key) && "number", title }, content);
      });
      return el("tr", {}, cells);
    });
    const more = el("button", { onclick: () => ((shown *= 3), draw()) }, `Show more of ${count(rows.length)}`);
    const foot = shown < rows.length && el("tfoot", {}, el("tr", {}, el("td", { colspan: columns.length }, more)));
    fill(element, el("thead", {}, el("tr", {}, headings)), el("tbody", {}, lines), foot);
  }

  draw();
  return element;
}
