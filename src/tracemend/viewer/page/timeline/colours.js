// A slice's hue says what it is, and its shade comes from its name.

import { colour, onTheme } from "../shell/theme.js";

/** For each tone of window.py: its title, and its series of the theme. @type {Record<string, [string, number[]]>} */
export const TONES = {
  operator: ["Operator", [5, 1]],
  device: ["Kernel", [3]],
  collective: ["Collective", [2]],
  launch: ["Launch", [7]],
  label: ["Label", [4]],
  frame: ["Python", [8]],
};
const SHADES = { light: [0.4, 0.48, 0.56, 0.64], dark: [0.42, 0.49, 0.56, 0.63] };
const FAINT = 0.13;

/** @type {Map<string, number>} */
const known = new Map();
onTheme(() => known.clear());

/** As a pixel of an ImageData. @param {string} name @param {string} tone */
export function pixel(name, tone, faint = false) {
  let hash = 0;
  for (let at = 0; at < name.length; at++) hash = (Math.imul(hash, 31) + name.charCodeAt(at)) >>> 0;
  const series = TONES[tone][1][(hash >>> 2) % TONES[tone][1].length];
  const shades = document.documentElement.dataset.theme === "dark" ? SHADES.dark : SHADES.light;
  const strength = faint ? FAINT : shades[hash % shades.length] + (tone === "collective" ? 0.12 : 0);
  const key = `${series} ${strength}`;
  const value = known.get(key) ?? mixed(colour(`series-${series}`), colour("background"), strength);
  known.set(key, value);
  return value;
}

/** @param {number} value A pixel. */
export function css(value) {
  return `rgb(${value & 255} ${(value >> 8) & 255} ${(value >> 16) & 255})`;
}

/** @param {string} ink @param {string} paper @param {number} strength */
function mixed(ink, paper, strength) {
  const [inks, papers] = [ink, paper].map((hex) => Uint8Array.fromHex(hex.slice(1)));
  return inks.reduce((sum, value, at) => sum | (Math.round(value * strength + papers[at] * (1 - strength)) << (8 * at)), 255 << 24) >>> 0;
}

/**
 * Writes as much of a name as fits between two points.
 * @param {CanvasRenderingContext2D} context @param {string} name @param {number} left @param {number} right @param {number} y
 */
export function caption(context, name, left, right, y) {
  const room = right - left - 7;
  const fits = Math.floor(room / 6);
  if (fits >= 3) context.fillText(name.length > fits ? `${name.slice(0, fits - 1)}…` : name, left + 4, y + 0.5, room);
}
