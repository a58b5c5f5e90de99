// Light and dark. Colours are the variables of shell.css.

import { byId } from "./dom.js";

const dark = matchMedia("(prefers-color-scheme: dark)");
/** @type {Map<string, string>} */
const known = new Map();

/** A variable's value, for drawing on a canvas: `colour("accent")`. @param {string} name */
export function colour(name) {
  const value = known.get(name) ?? getComputedStyle(document.body).getPropertyValue(`--${name}`);
  known.set(name, value);
  return value;
}

/** @param {() => void} redraw */
export function onTheme(redraw) {
  addEventListener("theme", redraw);
}

export function toggleTheme() {
  apply(document.documentElement.dataset.theme !== "dark");
}

export function startTheme() {
  apply(dark.matches);
  dark.addEventListener("change", () => apply(dark.matches));
  byId("theme").addEventListener("click", toggleTheme);
}

/** @param {boolean} isDark */
function apply(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  known.clear();
  dispatchEvent(new Event("theme"));
}
