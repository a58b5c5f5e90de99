"""What launches cost and how long their work waits, for single kernels and for graphs."""

from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

import numpy as np

from tracemend.analysis.answer import Row
from tracemend.analysis.compute.activity import by_operator, passes
from tracemend.analysis.compute.section import Found, device_section
from tracemend.analysis.compute.tally import Key, Tally, keyed, merged, pairs, pick, reduce, tally
from tracemend.analysis.device import device_work, enclosing_operators
from tracemend.analysis.gaps import Need
from tracemend.formats import collectives
from tracemend.query.trace import RankTrace
from tracemend.scan.columns import Array


class _Launches(NamedTuple):
    """The calls that launched work. `rows` are that work, and `call` indexes `calls` for each."""

    calls: Array
    rows: Array
    call: Array

    def each(self, how: str, values: Array) -> Array:
        return reduce(how, self.call, values, len(self.calls))


def _launches(trace: RankTrace) -> _Launches:
    work = trace.once(device_work)
    launched = work.launch >= 0
    calls, call = np.unique(work.launch[launched], return_inverse=True)
    return _Launches(calls, work.rows[launched], call)


def _look(trace: RankTrace) -> Found[Tally]:
    launches = trace.once(_launches)
    calls, rows, _ = launches
    operators = trace.once(enclosing_operators)[calls]
    begins, gpu_ns = launches.each("min_", trace.ts[rows]), launches.each("sum", trace.dur[rows])
    delay = np.maximum(begins - trace.end(calls), 0)
    found = tally(
        by_operator(trace, calls, operators),
        cpu_ns=trace.dur[calls],
        gpu_ns=gpu_ns,
        delay_ns=delay,
        max_delay_ns=delay,
        latency_ns=begins - trace.ts[calls],
        setup_ns=(trace.ts[calls] - trace.ts[operators]) * (operators >= 0),
        short=gpu_ns < trace.dur[calls],
    )
    return Found(found)


def _gather(tallies: dict[int, Tally]) -> Iterator[Row]:
    for (operator, call), each in merged(tallies, "cpu_ns"):
        means = _means(each, "delay_ns latency_ns" + " setup_ns" * bool(operator))
        names = "count cpu_ns gpu_ns mean_delay_ns max_delay_ns short mean_latency_ns mean_setup_ns"
        yield {"operator": operator, "call": call} | pick(each | means, names)


def _look_at_graphs(trace: RankTrace) -> Found[Tally]:
    launches = trace.once(_launches)
    chosen = passes(trace, launches.calls, collectives.GRAPH_LAUNCH.search)
    if not chosen.any():
        return Found()
    rows, calls = launches.rows, launches.calls[chosen]
    # Launches are of one graph if they run the same kernels: few traces have a graph's id.
    used, names = trace.names.only(trace.name[rows])
    hashes = np.array([crc32(ascii(name).encode()) for name in used])
    content = launches.each("sum", hashes[names])[chosen]
    count, dur = np.bincount(launches.call)[chosen], trace.dur[rows]
    span = launches.each("max_", trace.end(rows)) - launches.each("min_", trace.ts[rows])

    def key(at: int) -> Key:
        return int(count[at]), int(content[at])

    found = tally(
        keyed(trace.names, trace.name[calls], pairs(content, count), key),
        gpu_ns=launches.each("sum", dur)[chosen],
        span_ns=span[chosen],
        cpu_ns=trace.dur[calls],
    )
    return Found(found)


def _gather_graphs(tallies: dict[int, Tally]) -> Iterator[Row]:
    for number, ((call, kernels, _), each) in enumerate(merged(tallies, "gpu_ns", None), 1):
        head = {"graph": number, "kernels": kernels, "launches": each["count"]}
        means = _means(each, "gpu_ns span_ns cpu_ns")
        yield head | {"gpu_ns": each["gpu_ns"]} | means | {"call": call}


def _means(sums: Row, names: str) -> Row:
    return {f"mean_{name}": sums[name] // sums["count"] for name in names.split()}


LAUNCHES = device_section("launches", "Launches", Need.LAUNCHES | Need.OPERATORS, _look, _gather)
GRAPHS = device_section("graphs", "Graph launches", Need.LAUNCHES, _look_at_graphs, _gather_graphs)
