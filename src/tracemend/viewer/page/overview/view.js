// The overview: verdicts first, then where the time goes, then how far the files can be trusted.

import { embedded, request } from "../shell/data.js";
import { el, fill } from "../shell/dom.js";
import { count, duration, plural, size } from "../shell/format.js";
import { link, placeLink } from "../shell/router.js";
import { busy } from "../shell/state.js";
import { card, figure, withCode, withheldNotes, withProgress } from "../parts/parts.js";
import { linkedTable } from "../tables/cells.js";
import { breakdowns, tableLink, topLists } from "./breakdown.js";
import { clocksCard, findingsCard } from "./files.js";
import { heatMap } from "./heat.js";

/**
 * @import {Run} from "../shell/router.js"
 * @typedef {Record<string, any>} Row
 * @typedef {object} Gist
 * @property {Row[]} verdicts
 * @property {import("../parts/parts.js").Withheld[]} withheld
 * @property {{checks: string[], summary: string}} coverage
 * @property {boolean} is_whole
 * @property {number} step_count
 * @property {number | null} step_ns
 * @property {Row | null} peak
 * @property {Row[]} steps
 * @property {Row[]} gpu
 * @property {Row[]} idle
 * @property {Record<string, {title: string, rows: Row[], count: number}>} top
 */

/** @param {HTMLElement} root @param {Run} run */
export async function mount(root, run) {
  const facts = await request("overview/facts");
  const [answers, heat, charts] = [1, 2, 3].map(() => el("div", { class: "stack" }));
  const trust = el("div", { class: "pairs" }, findingsCard(facts), facts.clocks.length > 1 && clocksCard(facts.clocks));
  fill(root, el("div", { class: "stack sheet" }, answers, heat, charts, trust));

  async function analyse() {
    /** @type {Gist} */
    const gist = await withProgress(answers, request("overview/gist"));
    const { hangs } = gist.top;
    const stalls = hangs && card(hangs.title, tableLink("hangs", hangs.count), el("div", { class: "wide" }, linkedTable(hangs.rows, run)));
    fill(answers, figures(run, gist, facts), verdicts(run, gist, facts), stalls);
    fill(charts, el("div", { class: "pairs" }, breakdowns(gist), topLists(gist)));
    if (gist.step_count) fill(heat, heatMap(run, await withProgress(heat, request("overview/heat"))));
  }

  /** @type {Promise<void> | undefined} */
  let analysed;
  return {
    show() {
      const [first = "overview"] = facts.views;
      if (first === "overview" || location.hash || embedded?.view) return (analysed ??= analyse());
      busy(new Promise((done) => addEventListener("hashchange", done, { once: true })));
      location.replace(link(first));
    },
  };
}

/** @param {Row} facts @returns {number} */
function errorCount({ findings }) {
  return findings.filter((/** @type {Row} */ { severity }) => severity === "error").length;
}

/** @param {Run} run @param {Gist} gist @param {Row} facts */
function figures({ ranks }, { step_count, step_ns, gpu, peak }, facts) {
  /** @param {string} key */
  const share = (key) => {
    const known = gpu.filter((row) => row[key] != null && row.total_ns);
    const sum = (/** @type {string} */ of) => known.reduce((total, row) => total + row[of], 0);
    return known.length > 0 && `${count(Math.round((1000 * sum(key)) / sum("total_ns")) / 10)}%`;
  };
  const hosts = new Set(ranks.map(({ host }) => host));
  const [busyShare, exposed, ofGpu] = [share("busy_ns"), share("exposed_comm_ns"), link("tables", { table: "gpu" })];
  const where = peak && [peak.rank != null && `rank ${peak.rank}`, peak.device].filter(Boolean).join(", ");
  const peakLink = peak && link("memory", { source: peak.source, device: peak.device });
  const hostCount = !hosts.has(null) && `on ${plural(hosts.size, "host")}`;
  const errors = errorCount(facts);
  const all = [
    ranks.length ? figure("Ranks", count(ranks.length), hostCount, link("timeline")) : figure("Files", count(facts.files), "no timeline"),
    step_ns != null && figure("Median step", duration(step_ns), `of ${plural(step_count, "step")}`, link("tables", { table: "steps" })),
    busyShare && figure("GPU busy", busyShare, `on ${plural(gpu.length, "device")}`, ofGpu),
    exposed && ranks.length > 1 && figure("Exposed communication", exposed, "of the GPUs' time", ofGpu),
    peak && figure("Peak memory", size(peak.peak_bytes), where, peakLink || false),
    errors > 0 && figure("Errors in the files", count(errors), "see the findings below"),
  ];
  return el("div", { class: "figures" }, all);
}

/** @param {Run} run @param {Gist} gist @param {Row} facts */
function verdicts(run, { verdicts, withheld, coverage, is_whole }, facts) {
  /** @type {string[]} */
  const views = facts.views;
  const items = verdicts.map(({ code, message, evidence, next_step, at_stake_ns, section, place, rank, memory }) => {
    const stake = at_stake_ns == null ? el("span", { class: "badge bad" }, code) : el("span", { class: "badge warn" }, `${duration(at_stake_ns)} at stake`);
    const links = [
      run.ranks.length > 0 && el("a", { href: place ? placeLink(place) : link("timeline", rank == null ? {} : { rank }) }, "Show in the timeline"),
      memory && el("a", { href: link("memory", memory) }, "Show the memory"),
      el("a", { href: link("tables", { table: section }) }, "Open the table"),
    ];
    const text = [el("p", { class: "muted" }, withCode(evidence)), el("p", {}, el("b", {}, "Next: "), withCode(next_step))];
    return el("li", { class: at_stake_ns == null && "fatal" }, el("h3", {}, el("span", {}, withCode(message)), stake), text, el("nav", {}, links));
  });
  const others = run.ranks.length ? [] : views.filter((view) => view !== "overview");
  const judged = coverage.checks.length > 0;
  const unjudged = run.ranks.length ? "There is nothing here that the report can judge." : "These files hold no timed events.";
  const calm = el(
    "li",
    { class: judged && is_whole && !withheld.length && "calm" },
    el("h3", {}, judged ? "No problem stands out in what was checked." : unjudged),
    others.length > 0 && el("nav", {}, others.map((view) => el("a", { href: link(view) }, `Show the ${view}`))),
  );
  const coverageNote = el("p", { class: "muted", id: "coverage" }, withCode(coverage.summary));
  return el("div", {}, el("ol", { class: "verdicts" }, items.length ? items : calm), coverageNote, el("div", { class: "withheld" }, withheldNotes(withheld)));
}
