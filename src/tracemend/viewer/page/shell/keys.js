// The keys of the whole page, and the help that lists them with those of the view.

import { views } from "../views.js";
import { byId, el, fill } from "./dom.js";
import { current, go } from "./router.js";
import { toggleTheme } from "./theme.js";

const dialog = /** @type {HTMLDialogElement} */ (byId("keys"));

export function startKeys() {
  byId("help").addEventListener("click", showHelp);
  addEventListener("keydown", (event) => {
    const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
    if (typing || dialog.open || event.ctrlKey || event.metaKey || event.altKey) return;
    const view = views[Number(event.key) - 1];
    if (event.key === "?") showHelp();
    else if (event.key === "t") toggleTheme();
    else if (view) go(view.id);
    else if (current?.onKey?.(event)) event.preventDefault();
  });
}

function showHelp() {
  const keys = [
    ...(current?.keys ?? []),
    [`1 – ${views.length}`, "Switch the view"],
    ["T", "Light or dark"],
    ["?", "This help"],
  ];
  const lines = keys.flatMap(([key, what]) => [el("dt", {}, el("kbd", {}, key)), el("dd", {}, what)]);
  const close = el("button", { onclick: () => dialog.close() }, "Close");
  fill(dialog, el("h2", {}, "Keys"), el("dl", {}, lines), close).showModal();
}
