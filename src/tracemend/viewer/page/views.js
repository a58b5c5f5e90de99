/**
 * The views, in the order of their tabs. The first opens by default.
 * @type {{id: string, title: string, load: () => Promise<import("./shell/router.js").ViewModule>}[]}
 */
export const views = [
  { id: "overview", title: "Overview", load: () => import("./overview/view.js") },
  { id: "timeline", title: "Timeline", load: () => import("./timeline/view.js") },
  { id: "memory", title: "Memory", load: () => import("./memory/view.js") },
  { id: "modules", title: "Modules", load: () => import("./modules/view.js") },
  { id: "tables", title: "Tables", load: () => import("./tables/view.js") },
];
