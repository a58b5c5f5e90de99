"""The module tree's requests."""

from msgspec.structs import replace

from tracemend.formats import comm_debug
from tracemend.model.errors import TracemendError
from tracemend.query.recent import Recent
from tracemend.viewer.viewed import Params, Route, Viewed
lazy from tracemend.analysis.tree.sources import module_tree
lazy from tracemend.analysis.tree.views import folded

_HELD_TREES = 2


def _held(_: Viewed) -> Recent:
    return Recent(_HELD_TREES)


def tree(viewed: Viewed, params: Params) -> object:
    """The nodes with their depths, parents first, or the `reason` why there are none. `ranks` are
    those to choose from. `joined` makes one node of the layers that repeat."""
    run = viewed.run
    members = [] if run.companions(comm_debug.FORMAT) else run.members() + run.members(nodes=True)
    if ranks := sorted({member.rank for member in members}):
        if (rank := params.integer("rank", ranks[0])) not in ranks:
            raise TracemendError(f"this run has no rank {rank}.")
        run = run.of_ranks([rank])
    try:
        root = viewed.once(_held).get(params["rank"], 1, lambda: module_tree(run, viewed.work))
    except TracemendError as error:
        return {"reason": str(error)}
    nodes = list((folded(root) if params["joined"] else root).walk())
    return {
        "ranks": ranks,
        "origin": root.origin,
        "depths": [depth for depth, _ in nodes],
        "nodes": [replace(node, children=[], origin=None) for _, node in nodes],
    }


def embedded(viewed: Viewed) -> dict[str, object]:
    return {
        "modules/tree": tree(viewed, Params()),
        "modules/tree?joined=1": tree(viewed, Params(joined="1")),
    }


ROUTES: dict[str, Route] = {"modules/tree": tree}
