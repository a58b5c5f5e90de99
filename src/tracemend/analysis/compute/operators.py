"""Operators and annotations by name, with the GPU time that they launch."""

from collections.abc import Iterable, Iterator

import numpy as np

from tracemend.analysis.answer import Row
from tracemend.analysis.compute.activity import label_rows, uses_gpu
from tracemend.analysis.compute.forest import Forest
from tracemend.analysis.compute.section import Found, section
from tracemend.analysis.compute.tally import Tally, keyed, merged, pick, tally
from tracemend.analysis.device import device_work, operator_rows
from tracemend.analysis.gaps import Need, lack
from tracemend.formats import kineto_names
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array

_ON_CPU = "self_ns share_pct count total_ns self_gpu_ns gpu_ns"


def operator_times(trace: RankTrace) -> dict[str, Array]:
    """Columns with an entry for each of `operator_rows`. Get them through `trace.once`."""
    rows, work = trace.once(operator_rows), trace.once(device_work)
    forest = Forest(trace, rows)
    first = forest.outermost()
    columns = {"total_ns": trace.dur[rows] * first, "self_ns": trace.self_dur[rows]}
    if gpu_time_lack(trace):
        # The time of lost calls would pass for their operators' own.
        return {"total_ns": columns["total_ns"]} if _calls_lost(trace) else columns
    if not len(work.rows):
        return columns | dict.fromkeys(("gpu_ns", "self_gpu_ns"), np.zeros(len(rows), np.int8))
    own = forest.own(work.launch, trace.dur[work.rows])
    return columns | {"gpu_ns": forest.with_inner(own) * first, "self_gpu_ns": own}


def _calls_lost(trace: RankTrace) -> bool:
    """A selection made while reading leaves self times as they were recorded."""
    dropped = any(stamp.drop for stamp in trace.run.stamps)
    return bool(lack(trace, Need.LAUNCHES)) and not dropped


def _fullest(tallies: dict[int, Tally]) -> dict[int, Tally]:
    """A rank that lacks a column would take it from all the others."""
    most = max((len(each.columns) for each in tallies.values()), default=0)
    return {rank: each for rank, each in tallies.items() if len(each.columns) == most}


def gpu_time_lack(trace: RankTrace) -> str | None:
    reason = lack(trace, Need.LAUNCHES | Need.DEVICE)
    return reason if reason and trace.once(uses_gpu) else None


def operator_figures(tallies: dict[int, Tally]) -> Iterable[tuple[tuple[str, ...], Row]]:
    """By GPU time where there is any, and else by CPU time."""
    tallies = _fullest(tallies)
    if any("self_ns" not in each.columns for each in tallies.values()):
        for key, each in merged(tallies, "total_ns"):
            yield key, pick(each | {"share_pct": None}, _ON_CPU)
        return
    own = [each.columns.get("self_gpu_ns") for each in tallies.values()]
    on_gpu = all(each is not None for each in own) and any(np.any(each) for each in own)
    for key, each in merged(tallies, "self_gpu_ns" if on_gpu else "self_ns"):
        if on_gpu:
            yield key, pick(each, "self_gpu_ns share_pct count gpu_ns self_ns total_ns")
        else:
            yield key, pick(each | {"self_gpu_ns": None, "gpu_ns": None}, _ON_CPU)


def _look(trace: RankTrace) -> Found[Tally]:
    if reason := lack(trace, Need.OPERATORS):
        return Found(withheld=reason)
    if not len(rows := trace.once(operator_rows)):
        return Found()
    times = trace.once(operator_times)
    found = tally(keyed(trace.names, trace.name[rows]), **times)
    return Found(found, gpu_time_lack(trace))


def _gather(tallies: dict[int, Tally]) -> Iterator[Row]:
    return ({"operator": name} | figures for (name,), figures in operator_figures(tallies))


def _look_at_labels(trace: RankTrace) -> Found[Tally]:
    if reason := lack(trace, Need.ANNOTATIONS):
        return Found(withheld=reason)
    mirrors = trace.slices(kineto_names.GPU_MIRROR_CATS)
    mirrors = mirrors[~kineto_names.steps_among(trace.names)[trace.name[mirrors]]]
    if any(each.outline.file.cut for each in trace.sources):
        mirrors = mirrors[:0]  # they are written last
    labels, work = trace.once(label_rows), trace.once(device_work)
    if not len(rows := np.append(labels, mirrors)):
        return Found()
    forest, on_gpu = Forest(trace, rows), np.arange(len(rows)) >= len(labels)
    first = forest.outermost()
    columns = {"total_ns": trace.dur[rows] * first, "max_ns": trace.dur[rows]}
    if not (reason := gpu_time_lack(trace)):
        # Work lies within the labels on its stream, and its launch within those on the CPU.
        anchors, dur = np.append(work.launch, work.rows), np.tile(trace.dur[work.rows], 2)
        for name, values in (("gpu_ns", dur), ("kernels", np.ones_like(dur))):
            columns[name] = forest.with_inner(forest.own(anchors, values)) * first
    side = on_gpu.view(np.int8)
    keys = keyed(trace.names, trace.name[rows], side, lambda at: ("GPU" if side[at] else "CPU",))
    return Found(tally(keys, **columns), reason)


def _gather_labels(tallies: dict[int, Tally]) -> Iterator[Row]:
    found = list(merged(_fullest(tallies), "total_ns"))
    unknown = {} if any(each.get("kernels") for _, each in found) else pick({}, "gpu_ns kernels")
    for (name, side), each in found:
        each |= {"annotation": name, "side": side, "mean_ns": each["total_ns"] // each["count"]}
        yield pick(each | unknown, "annotation side total_ns count mean_ns max_ns gpu_ns kernels")


OPERATORS = section("operators", "Operators", _look, _gather)
ANNOTATIONS = section("annotations", "Annotations", _look_at_labels, _gather_labels)
