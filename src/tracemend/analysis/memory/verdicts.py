"""What is wrong with a run's memory. Each verdict tells of the worst device, and names the rest."""

from collections.abc import Iterator

from tracemend.analysis.answer import Place, Verdict
from tracemend.analysis.memory.growth import Growth
from tracemend.analysis.memory.series import OPERATOR, Failure
from tracemend.analysis.memory.summary import FAILURES, GROWTH, Usage
from tracemend.formats import kineto_memory
from tracemend.model.units import MILLISECOND, plural, rank_list, size

_HEAVY_SHARE = 0.1  # of the reserved bytes


def verdicts(devices: list[Usage]) -> Iterator[Verdict]:
    failed = [(each, one) for each in devices for one in each.failures if not _probe(each, one)]
    if failed:
        usage, failure = min(failed, key=lambda pair: pair[1].ts)
        yield _out_of_memory(usage, failure, _also(usage, [each for each, _ in failed]))
    if split := [(each, one) for each, one in failed if _fragmented(one)]:
        usage, failure = max(split, key=lambda pair: _unused(pair[1]))
        yield _fragmentation(usage, failure, _also(usage, [each for each, _ in split]))
    if grown := [(each, each.growth) for each in devices if each.growth and each.growth.steady]:
        usage, growth = max(grown, key=lambda pair: pair[1].per_step)
        yield _growth(usage, growth, _also(usage, [each for each, _ in grown]))


def _probe(usage: Usage, failure: Failure) -> bool:
    return kineto_memory.probes(failure.operator or "") and (usage.last_ts or 0) > failure.ts


def _unused(failure: Failure) -> int:
    if failure.reserved is None or failure.allocated is None:
        return 0
    return failure.reserved - failure.allocated


def _fragmented(failure: Failure) -> bool:
    """Firm only when a request failed that the allocator's unused bytes would have covered."""
    if not failure.requested or not failure.reserved:
        return False
    return _unused(failure) >= max(failure.requested, _HEAVY_SHARE * failure.reserved)


def _out_of_memory(usage: Usage, failure: Failure, also: str) -> Verdict:
    asked = "a request" if failure.requested is None else size(failure.requested)
    where = "".join(f" in {name}" for name in (failure.operator, failure.module) if name)
    when = "" if failure.step is None else f", in step {failure.step}"
    figures = {
        "allocated": failure.allocated,
        "reserved": failure.reserved,
        "free": failure.free,
        "on the device": usage.capacity,
    }
    known = [f"{size(count)} {what}" for what, count in figures.items() if count is not None]
    evidence = f"There were {', '.join(known)}." if known else "The allocator recorded the failure."
    for holder in usage.peak.holders[OPERATOR][:1] if usage.peak else []:
        if holder.name:
            evidence += f" Most at the peak: {holder.name}, {size(holder.bytes)}."
    return Verdict(
        "out-of-memory",
        f"Memory ran out on {_device(usage)}: {asked} failed{where}{when}.",
        evidence + also,
        "See `--section peak_operators`. Use a smaller batch, checkpoint activations, or shard "
        "the model further.",
        None,
        FAILURES,
        _place(usage, failure),
    )


def _fragmentation(usage: Usage, failure: Failure, also: str) -> Verdict:
    return Verdict(
        "fragmentation",
        f"Memory is fragmented on {_device(usage)}: {size(_unused(failure))} lay reserved but "
        f"unused when {size(failure.requested or 0)} failed.",
        f"Of {size(failure.reserved or 0)} reserved, no free block was large enough.{also}",
        "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
        None,
        FAILURES,
        _place(usage, failure),
    )


def _growth(usage: Usage, growth: Growth, also: str) -> Verdict:
    evidence = f"From {size(growth.first)} to {size(growth.last)} at the ends of "
    evidence += plural(growth.steps, "step") + "."
    if growth.operator:
        evidence += f" What piles up comes from {growth.operator}."
    if usage.capacity and usage.peak and usage.capacity > usage.peak.bytes:
        left = (usage.capacity - usage.peak.bytes) // growth.per_step + 1
        evidence += f" At that rate the device is full within {plural(left, 'step')}."
    return Verdict(
        "memory-growth",
        f"Memory grows by {size(growth.per_step)} every step on {_device(usage)}.",
        evidence + also,
        "Look for tensors that outlive their step, such as a loss that is kept without .item(), "
        "or a list of outputs.",
        None,
        GROWTH,
    )


def _device(usage: Usage) -> str:
    return f"{usage.device} of " + (str(usage.file) if usage.rank is None else f"rank {usage.rank}")


def _also(usage: Usage, others: list[Usage]) -> str:
    ranks = {each.rank for each in others if each.rank not in (None, usage.rank)}
    return f" Also on {rank_list(rank for rank in ranks if rank is not None)}." if ranks else ""


def _place(usage: Usage, failure: Failure) -> Place | None:
    if usage.file or usage.rank is None:
        return None
    return Place(usage.rank, failure.ts - MILLISECOND, failure.ts + MILLISECOND)
