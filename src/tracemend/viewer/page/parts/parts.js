// What several views show: figures, bars, notes and choices.

import { embedded, request } from "../shell/data.js";
import { el, fill } from "../shell/dom.js";

/**
 * @import {Child} from "../shell/dom.js"
 * @typedef {{section: string, ranks: number[], reason: string}} Withheld
 * @typedef {{name: string, value: number, text: string, note?: Child, href?: string | false, series?: number, isPath?: boolean}} Bar
 */

/** @param {string} label @param {Child} value @param {Child} [note] @param {string | false} [href] */
export function figure(label, value, note, href) {
  const parts = [el("span", {}, label), el("b", {}, value), el("small", {}, note)];
  return href ? el("a", { class: "figure", href }, parts) : el("div", { class: "figure" }, parts);
}

/** @param {Child} title @param {Child | Child[]} beside @param {...(Child | Child[])} content */
export function card(title, beside, ...content) {
  return el("article", { class: "card" }, el("header", {}, el("h2", {}, title), beside), ...content);
}

/** Names with bars, of which the largest fills its line. @param {Bar[]} bars */
export function barList(bars) {
  const most = Math.max(...bars.map(({ value }) => value), 1);
  const lines = bars.map(({ name, value, text, note, href, series = 1, isPath }) => {
    const style = `--share: ${(100 * Math.max(value, 0)) / most}%; --key: var(--series-${series})`;
    const parts = [el("span", { title: name, class: isPath && "path" }, el("bdi", {}, name)), el("small", {}, note), el("b", {}, text)];
    return href ? el("a", { href, style }, parts) : el("div", { style }, parts);
  });
  return el("div", { class: "bars" }, lines);
}

/** @param {number} series @param {Child} title */
export function swatch(series, title) {
  return el("span", { class: "swatch", style: `--key: var(--series-${series})` }, title);
}

/** What stands between backticks is set as code. @param {string} text */
export function withCode(text) {
  return text.split(/`([^`]*)`/).map((part, at) => (at % 2 ? el("code", {}, part) : part));
}

/** Like `0-3, 7`. @param {number[]} ranks */
export function rankList(ranks) {
  const known = new Set(ranks);
  const sorted = [...known].sort((a, b) => a - b);
  const lasts = sorted.filter((rank) => !known.has(rank + 1));
  const runs = sorted.filter((rank) => !known.has(rank - 1)).map((first, at) => (first === lasts[at] ? first : `${first}-${lasts[at]}`));
  return `${runs.slice(0, 12).join(", ")}${runs.length > 12 ? ", …" : ""}`;
}

/** A sentence for each reason, with its sections if they are `named`. @param {Withheld[]} withheld */
export function withheldNotes(withheld, named = true) {
  const alike = Map.groupBy(withheld, ({ ranks, reason }) => `Withheld${ranks.length ? ` for rank${ranks.length > 1 ? "s" : ""} ${rankList(ranks)}` : ""}, since ${reason}`);
  return [...alike].map(([why, all]) => el("p", { class: "caveat" }, why, named && `: ${all.map(({ section }) => section).join(", ")}`, "."));
}

/**
 * Buttons of which one is pressed.
 * @param {Record<string, string>} titles @param {string} chosen @param {(key: string) => void} choose
 */
export function choice(titles, chosen, choose) {
  const buttons = Object.entries(titles).map(([key, title]) => {
    const press = () => {
      for (const each of buttons) each.ariaPressed = `${each === button}`;
      choose(key);
    };
    /** @type {HTMLButtonElement} */
    const button = el("button", { "aria-pressed": `${key === chosen}`, onclick: press }, title);
    return button;
  });
  return el("span", { class: "choice" }, buttons);
}

/**
 * Shows the server's progress in an element while it works on an answer.
 * @template Answer @param {HTMLElement} place @param {Promise<Answer>} answer
 */
export async function withProgress(place, answer) {
  let waiting = !embedded;
  const poll = async () => {
    const status = waiting && (await request("status").catch(() => null));
    if (!waiting || !status) return;
    const [stage, done, total] = status.progress;
    const going = total > 1 && done < total;
    fill(place, el("div", { class: "working" }, going ? stage : "Analysing", el("progress", going ? { value: done, max: total } : {})));
    setTimeout(poll, 400);
  };
  setTimeout(poll, 200);
  try {
    return await answer;
  } finally {
    waiting = false;
    place.querySelector(":scope > .working")?.remove();
  }
}

/** @param {Child} title @param {...(Child | Child[])} advice */
export function nothing(title, ...advice) {
  return el("div", { class: "empty" }, el("h2", {}, title), ...advice);
}
