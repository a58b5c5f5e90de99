// Waits for the run, and then starts the shell.

import { embedded, request } from "./shell/data.js";
import { byId, el } from "./shell/dom.js";
import { duration, plural } from "./shell/format.js";
import { startKeys } from "./shell/keys.js";
import { preload, startRouter } from "./shell/router.js";
import { busy } from "./shell/state.js";
import { startTheme } from "./shell/theme.js";

async function showProgress() {
  while (!embedded) {
    const { ready, progress } = await request("status");
    if (ready) break;
    const [stage, done, total] = progress;
    const bar = el("progress", total ? { value: done, max: total } : {});
    const share = total ? ` ${Math.floor((100 * done) / total)}%` : "";
    byId("loading").replaceChildren(el("span", {}, stage + share), bar);
  }
  byId("loading").remove();
}

async function start() {
  startTheme();
  startKeys();
  preload();
  await showProgress();
  /** @type {import("./shell/router.js").Run} */
  const run = await request("about");
  const events = run.ranks.reduce((sum, rank) => sum + rank.events, 0);
  const facts = [plural(run.ranks.length, "rank"), plural(events, "event"), duration(run.duration_ns)];
  if (run.selection) facts.unshift(`Selection: ${run.selection}`);
  byId("about").title = facts.join(" · ");
  byId("about").append(el("b", {}, run.title), events ? facts.join(" · ") : "");
  document.title = `${run.title} · Tracemend`;
  startRouter(run);
}

busy(start());
