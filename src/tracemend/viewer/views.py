"""The modules that answer the page. Each has `ROUTES` and `embedded`: see docs/architecture.md."""

from tracemend.viewer import about, memory, modules, overview, sql, tables
from tracemend.viewer.timeline import routes as timeline
from tracemend.viewer.viewed import Route

MODULES = [
    about,
    overview,
    timeline,
    memory,
    modules,
    tables,
    sql,
]
ROUTES: dict[str, Route] = {path: route for each in MODULES for path, route in each.ROUTES.items()}
