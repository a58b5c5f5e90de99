"""What the page knows of a run before it shows any view."""

import os
from pathlib import Path

from tracemend.model import units
from tracemend.query.selection_text import describe_selections
from tracemend.viewer.viewed import Params, Route, Viewed


def about(viewed: Viewed, _: Params) -> object:
    run = viewed.run
    paths = [Path(file.path).absolute() for file in run.assembly.files]
    ranks = [
        {
            "rank": rank,
            "host": run.clocks[rank].host,
            "events": sum(run.extent(each).events for each in members),
        }
        for rank, members in viewed.ranks.items()
    ]
    return {
        "title": units.encodable(Path(os.path.commonpath(paths)).name) if paths else "",
        "origin": str(viewed.origin),
        "duration_ns": viewed.duration,
        "ranks": ranks,
        "selection": describe_selections(run),
        "compared": viewed.before is not None,
    }


def embedded(viewed: Viewed) -> dict[str, object]:
    return {"about": about(viewed, Params())}


ROUTES: dict[str, Route] = {"about": about}
