// All that is known of one node.

import { el } from "../shell/dom.js";
import { cell, count } from "../shell/format.js";
import { table } from "../shell/table.js";
import { lastPart } from "./tree.js";

const FACTS = {
  device_mesh: "Device mesh",
  repeats: "Like layers, added up",
  calls: "Calls",
  recomputed_calls: "Recomputed calls",
  cpu_ns: "CPU time",
  own_cpu_ns: "… without submodules",
  backward_cpu_ns: "… in the backward pass",
  gpu_ns: "GPU time",
  own_gpu_ns: "… without submodules",
  backward_gpu_ns: "… in the backward pass",
  comm_ns: "Communication time",
  comm_bytes: "Communicated",
  allocated_bytes: "Allocated",
  retained_bytes: "Retained",
};

/** @param {import("./tree.js").Node} node */
export function details(node) {
  const { name, type, collectives, parameters = [], operations = [] } = node;
  const facts = Object.entries(FACTS).filter(([key]) => node[key] != null).map(([key, title]) => [title, cell(key, node[key])]);
  const parts = ["forward", "backward", "own"].filter((part) => node[`${part}_collectives`]);
  const calls = Object.entries(collectives).map(([collective, all]) => ({
    name: lastPart(collective),
    all,
    ...Object.fromEntries(parts.map((part) => [part, node[`${part}_collectives`]?.[collective] ?? 0])),
  }));
  const steps = operations.map((/** @type {import("./tree.js").Node} */ { name, phase, count: times, shapes, placements, device_mesh }) => {
    const inputs = shapes.map((/** @type {string} */ shape, /** @type {number} */ at) => el("code", {}, `${shape} ${placements[at] ?? ""}`));
    const mesh = device_mesh && device_mesh !== node.device_mesh && el("code", {}, `on ${device_mesh}`);
    return el("li", {}, name, times > 1 && ` × ${count(times)}`, " ", el("span", { class: "badge" }, phase), inputs, mesh);
  });
  return [
    el("h2", {}, name),
    type && el("p", { class: "muted" }, type),
    pairs(facts),
    ...(calls.length ? [el("h3", {}, "Collectives"), table(calls)] : []),
    ...(parameters.length ? [el("h3", {}, "Parameters"), pairs(parameters.map((/** @type {string[]} */ [each, placed]) => [each, placed || "not sharded"]))] : []),
    ...(steps.length ? [el("h3", {}, "Operations"), el("ul", {}, steps)] : []),
  ];
}

/** @param {string[][]} all */
function pairs(all) {
  return el("dl", {}, all.flatMap(([term, value]) => [el("dt", {}, term), el("dd", {}, value)]));
}
