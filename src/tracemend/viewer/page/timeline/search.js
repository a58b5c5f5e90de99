// The search box. Typing counts and highlights the matches, and Enter goes through them, or to a rank.

import { el } from "../shell/dom.js";
import { count } from "../shell/format.js";
import { busy } from "../shell/state.js";
import { compareHits } from "./source.js";

/** @param {import("./view.js").Timeline} timeline */
export function searchBox(timeline) {
  const { model, scene } = timeline;
  const input = el("input", { type: "search", placeholder: `Find by name${model.ranks.length > 16 ? ", or “rank 9”" : ""}  ( / )`, "aria-label": "Find by name", spellcheck: "false" });
  const result = el("output", { class: "muted" });
  let queue = Promise.resolve();

  /** One at a time, so that a step starts where the last ended. @param {number} direction 0 only counts. */
  function find(direction) {
    const { text } = model;
    queue = busy(queue.then(() => (text === model.text ? search(text, direction) : undefined))).then(() => {});
  }

  /** @param {string} text @param {number} direction */
  async function search(text, direction) {
    if (!text) return void (result.value = "");
    const event = scene.selection?.event;
    /** @type {import("./source.js").Hit} */
    const after = event ? [event.start, event.rank, event.row] : [Math.floor(model.from), -1, -1];
    const ranks = model.ranks.map(({ rank }) => rank);
    const inSight = scene.rows.placed().map(({ row }) => row.rank);
    let rank = event?.rank ?? inSight.find((each) => model.open.has(each)) ?? inSight[0] ?? ranks[0];
    let found = await scene.source.search(text, [rank], after, direction < 0);
    const byRank = found.ranks < ranks.length;
    // A large run is gone through a rank at a time, and round to this one again.
    let onward = byRank && direction !== 0 && (!found.hit || (!!event && direction * compareHits(found.hit, after) <= 0));
    for (let left = ranks.length; onward && left; left--, onward = !found.hit) {
      rank = ranks[(ranks.indexOf(rank) + direction + ranks.length) % ranks.length];
      result.value = `Searching rank ${rank}`;
      found = await scene.source.search(text, [rank], [-1, -1, -1], direction < 0);
      if (text !== model.text) return;
    }
    const place = direction ? `${count(found.index + 1)} of ${count(found.count)}` : `${count(found.count)} found`;
    const scope = found.count ? ` in rank ${rank}` : direction ? "" : ` in rank ${rank}; Enter tries the others`;
    result.value = (found.count ? place : "None found") + (byRank ? scope : "");
    if (direction && found.hit) await timeline.select({ rank: found.hit[1], row: found.hit[2] }, true);
  }

  input.addEventListener("input", () => {
    model.text = input.value;
    find(0);
    timeline.update();
  });
  input.addEventListener("keydown", (event) => {
    const named = model.ranks.find(({ rank }) => `rank ${rank}` === input.value.toLowerCase());
    if (event.key === "Enter" && named) {
      model.text = input.value = "";
      find(0);
      timeline.showRank(named.rank);
    } else if (event.key === "Enter") find(event.shiftKey ? -1 : 1);
    if (event.key === "Escape") input.blur();
  });
  const previous = el("button", { title: "Previous match (P)", "aria-label": "Previous match", onclick: () => find(-1) }, "‹");
  const next = el("button", { title: "Next match (N)", "aria-label": "Next match", onclick: () => find(1) }, "›");
  return { input, find, elements: [input, previous, next, result] };
}
