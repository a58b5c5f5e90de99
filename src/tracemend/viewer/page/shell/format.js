// How quantities read.

/** @type {[number, string][]} */
const TIME_UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];
/** @type {[number, string][]} */
const SIZE_UNITS = [[1e12, "TB"], [1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]];
const short = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

/** @param {number} value @param {[number, string][]} units */
function unitFor(value, units) {
  return units.find(([size]) => Math.abs(value) >= size) ?? units[units.length - 1];
}

/** @param {number} value */
export function count(value) {
  return value && Math.abs(value) < 0.1 ? `${+value.toPrecision(3)}` : short.format(value);
}

/** @param {number} value @param {string} noun */
export function plural(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} ns */
export function duration(ns) {
  const [size, unit] = unitFor(ns, TIME_UNITS);
  return `${count(ns / size)} ${unit}`;
}

/** To the nanosecond, in groups of three: `1.250 003 007 s`. @param {number} ns */
export function exact(ns) {
  const [size, unit] = unitFor(ns, TIME_UNITS);
  const whole = Math.round(Math.abs(ns));
  const fraction = `${size + (whole % size)}`.slice(1).match(/.../g)?.join("\u2009");
  const sign = ns < 0 ? "-" : "";
  return `${sign}${Math.floor(whole / size)}${fraction ? `.${fraction}` : ""} ${unit}`;
}

/** A time on an axis: exact, without the zeros at its end. @param {number} ns */
export function tickLabel(ns) {
  return ns ? exact(ns).replace(/(\..*[1-9])[0\u2009]* |\.[0\u2009]+ /, "$1 ") : "0";
}

/** @param {number} bytes */
export function size(bytes) {
  const [factor, unit] = unitFor(bytes, SIZE_UNITS);
  return `${count(bytes / factor)} ${unit}`;
}

/** A value of a report's table, in the unit that its key ends in. @param {string} key @param {unknown} value */
export function cell(key, value) {
  if (value == null) return "–";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number") return typeof value === "string" ? value : JSON.stringify(value);
  if (key.endsWith("_ns")) return duration(value);
  if (key.endsWith("_ts")) return exact(value);
  if (key.endsWith("bytes")) return size(value);
  if (key.endsWith("bytes_per_s")) return `${size(value)}/s`;
  if (key.endsWith("_pct")) return `${value.toFixed(1)}%`;
  return /^(rank|step|id|pid|tid)$/.test(key) ? `${value}` : count(value);
}

/** Round numbers from `from` to `to`, at least `gap` apart. @param {number} from @param {number} to @param {number} gap */
export function ticks(from, to, gap) {
  const power = 10 ** Math.floor(Math.log10(Math.max(gap, 1)));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= gap) ?? 10);
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
}
