"""Chakra graphs: each rank's execution trace, with the times and GPU work of its Kineto trace."""

import re
import threading
from collections import Counter
from functools import cache
from pathlib import Path

from tracemend.export.outputs import Outputs
from tracemend.model.errors import TracemendError
from tracemend.model.summary import FileSummary
from tracemend.model.work import Work
from tracemend.query.run import AlignedRun
lazy from tracemend.export.chakra import calls, ranks, simulator

CHANGES = {
    "ranks_without_graph": "ranks have no execution trace, and got no file",
    "graphs_joined": "execution traces follow an earlier one of their rank, in the same file",
    "graphs_mixed": "execution traces mix two ranks, and may describe a job that never ran",
    "graphs_without_profile": "execution traces have no Kineto trace of their process",
    "graphs_not_selected": "execution traces have no times to select by, and were written whole",
    "nodes_not_selected": "nodes are outside the selection",
    "nodes_left_out": "nodes were left out: they have no id, or repeat one",
    "nodes_without_parent": "nodes have lost their parent, and depend on their thread alone",
    "nodes_unlinked": "nodes have no start or duration, since no timed Kineto operator matches",
    "nodes_linked_by_order": "nodes were linked by order and name, for lack of record function ids",
    "nodes_linked_to_first": "nodes fit several repeats of a step, and were linked to the first",
    "gpu_work_left_out": "GPU events were left out: no operator of the graph launched them",
    "gpu_work_untimed": "GPU events have no usable start or duration, and were written with none",
    "calls_untimed": "collectives have no start or duration, since no trace has their work",
    "calls_as_compute": "communication nodes became compute nodes: Chakra has no type for them",
    "calls_without_size": "communication nodes became compute nodes: no trace states their size",
    "calls_without_traffic": "collectives became compute nodes: they have one rank or zero bytes",
    "calls_retyped": "barriers became all-reduces, or reduces, gathers and scatters broadcasts",
    "calls_resized": "uneven all-to-alls got the mean size of their ranks",
    "calls_in_renumbered_group": "communication nodes got a number for their group's name",
    "groups_declared": "process groups were declared in an added metadata node",
    "group_lists_as_compute": "lists of groups became compute nodes: unreadable or repeated",
    "calls_without_group": "collectives have no known group; simulators will take all ranks",
    "calls_without_peer": "sends and receives became compute nodes: their peer is unknown",
    "calls_unmatched": "calls are missing on some rank; a simulator would wait for them",
}

_MIXED = ("several-writers", "mixed-ranks")
_FILES_AT_ONCE = 4


def write_graphs(
    run: AlignedRun, path: Path, outputs: Outputs, work: Work, allow_mixed: bool = False
) -> tuple[list[Path], Counter[str]]:
    """For `job.et`, writes `job.RANK.et`. Counts by the keys of CHANGES, and all `nodes`."""
    if not (graphs := run.members(nodes=True)):
        raise TracemendError(
            f"cannot write {path}: this run has no execution trace. Record one with "
            "torch.profiler.ExecutionTraceObserver, and give it along with the profiler's trace."
        )
    mixed = [member.file for member in graphs if _is_mixed(member.file)]
    if mixed and not allow_mixed:
        raise TracemendError(
            f"{mixed[0].path}: two processes wrote this file, so its graph may describe a job that "
            "never ran. Record a file per rank, or add --allow-mixed to write it as it is."
        )
    paths = {member.rank: _rank_path(path, member.rank) for member in graphs}
    for each in paths.values():
        outputs.check(each)
    profiled = calls.profiled_calls(run)
    node_count = sum(member.file.events for member in graphs)
    work.begin("Writing", node_count)
    plan_lock = threading.Lock()

    @cache
    def compute_plan() -> simulator.RunPlan:
        work.begin("Matching", node_count)
        by_rank = {rank: ranks.read_calls(run, rank, profiled, work) for rank in sorted(paths)}
        work.begin("Writing", node_count)
        return simulator.plan_run(by_rank)

    def get_plan() -> simulator.RunPlan:
        with plan_lock:
            return compute_plan()

    def write(rank: int) -> tuple[Counter[str], list[calls.Call]]:
        is_mixed = any(member.file in mixed for member in graphs if member.rank == rank)
        with outputs.open(paths[rank]) as out:
            return ranks.write_rank(run, rank, profiled, get_plan, is_mixed, out, work)

    results = work.per_file(write, list(paths), min(work.threads, _FILES_AT_ONCE))
    counts = sum((counted for counted, _ in results), Counter[str]())
    counts["graphs_mixed"] = len(mixed)
    counts["ranks_without_graph"] = len({member.rank for member in run.members()} - set(paths))
    written = {rank: made for rank, (_, made) in zip(paths, results, strict=True)}
    counts["calls_unmatched"] = calls.unmatched(written)
    return list(paths.values()), +counts


def _is_mixed(file: FileSummary) -> bool:
    return any(found.code in _MIXED for found in file.findings)


def _rank_path(path: Path, rank: int) -> Path:
    name = re.sub(r"(\.et)?(\.gz|\.zst)?\Z", rf".{rank}.et\2", path.name, count=1, flags=re.I)
    return path.with_name(name)
