// Builds elements. Text only ever becomes text nodes, so markup in a trace stays text.

/** @typedef {Node | string | number | false | null | undefined} Child */

/**
 * A function among the attributes is a listener, as in `onclick`. False and null leave one out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} attributes
 * @param {...(Child | Child[])} children
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (name === "style") element.style.cssText = `${value}`; // the policy bars the attribute
    else if (value !== false && value != null) element.setAttribute(name, `${value}`);
  }
  return fill(element, ...children);
}

/**
 * Replaces an element's children.
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {...(Child | Child[])} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren();
  for (const child of children.flat()) {
    if (child !== false && child != null) parent.append(child instanceof Node ? child : `${child}`);
  }
  return parent;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Gives a canvas a bitmap of its size on the screen, clears it, and lets it be drawn in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  return { context, width, height };
}

const tip = el("div", { id: "tip", role: "tooltip", hidden: true });
document.body.append(tip);

/**
 * Shows a note beside the pointer, or hides it if there are no children.
 * @param {{clientX: number, clientY: number}} pointer
 * @param {...(Child | Child[])} children
 */
export function tooltip({ clientX, clientY }, ...children) {
  tip.hidden = !children.length;
  if (tip.hidden) return;
  fill(tip, ...children);
  const left = Math.min(clientX + 14, innerWidth - tip.offsetWidth - 6);
  const above = clientY + tip.offsetHeight + 24 > innerHeight;
  tip.style.translate = `${left}px ${above ? clientY - tip.offsetHeight - 10 : clientY + 18}px`;
}
