"""Moves FSDP's collectives in a CommDebugMode log to the modules that they serve.

The log credits a collective to the module whose hook ran last. A prefetch therefore appears under
a neighbour, and a reduce-scatter under a submodule. The log has no order and no sizes, but each
unit (a sharded module) takes one collective of each kind per pass, so the totals show the owners.
"""

from collections import Counter, defaultdict

from tracemend.formats.comm_debug import Log, Phase
from tracemend.formats.module_names import is_fsdp_type

_ALL_GATHERS = ("c10d._allgather_base_", "c10d.allgather_")  # FSDP1 calls the second on a CPU
_REDUCE_SCATTER, _ALL_REDUCE = "c10d._reduce_scatter_base_", "c10d.allreduce_"


def reassign_fsdp_collectives(log: Log) -> list[str]:
    """Change the counts of `log`, keeping its totals. Return notes on what was moved."""
    counts = _OwnCounts(log)
    by_model = defaultdict(list)
    model_of = [0] * len(log.modules)
    for index, module in enumerate(log.modules):
        if index:
            model_of[index] = index if module.parent <= 0 else model_of[module.parent]
            by_model[model_of[index]].append(index)
    notes = []
    for model, indexes in by_model.items():
        if unresolved := _reassign_model(log, counts, indexes):
            notes.append(
                f"The log does not show which modules FSDP's {' and '.join(unresolved)} serve, so "
                f"{log.modules[model].path} has them. A profiler trace shows it."
            )
    if counts.moved_count:
        notes.append(
            f"Moved {counts.moved_count:,} of FSDP's collectives from the modules that the log "
            "lists them under."
        )
    return notes


class _OwnCounts:
    """Each module's counts without its children's."""

    def __init__(self, log: Log) -> None:
        self._modules, self.moved_count = log.modules, 0
        self._own: dict[tuple[Phase, str], Counter[int]] = defaultdict(Counter)
        for index, module in enumerate(log.modules):
            for phase, counts in module.counts.items():
                for operation, count in counts.items():
                    self._own[phase, operation][index] += count
                    self._own[phase, operation][module.parent] -= count

    def get_counts(self, phase: Phase, operation: str, indexes: list[int]) -> Counter[int]:
        own = self._own[phase, operation]
        return Counter({index: own[index] for index in indexes if own[index] > 0})

    def replace_counts(
        self, phase: Phase, operation: str, old: Counter[int], new: dict[int, int]
    ) -> None:
        changes = Counter(new)
        changes.subtract(old)
        self.moved_count += (+changes).total()
        for index in range(max(changes), 0, -1):  # children before their parents
            module = self._modules[index]
            changes[module.parent] += changes[index]
            if changes[index]:
                counts = module.counts.setdefault(phase, {})
                counts[operation] = counts.get(operation, 0) + changes[index]
                if counts[operation] <= 0:
                    del counts[operation]


def _reassign_model(log: Log, counts: _OwnCounts, indexes: list[int]) -> list[str]:
    """`indexes` has a model, then its submodules. Return the kinds left with the whole model."""
    model = indexes[0]
    units = _find_units(log, counts, indexes)
    all_gather = next((op for op in _ALL_GATHERS if counts.get_counts("forward", op, units)), None)
    if not all_gather:
        return []
    forward = counts.get_counts("forward", all_gather, units)
    owners = [] if log.cut else _find_owners(log, units, forward, model)
    pass_count = forward.total() // max(len(owners), 1)
    resharded = [index for index in owners if index != model]  # by default the root is not
    reductions = counts.get_counts("backward", _REDUCE_SCATTER, indexes)
    kinds: list[tuple[Phase, str, Counter[int], list[list[int]]]] = [
        ("forward", all_gather, forward, [owners]),
        (
            "backward",
            all_gather,
            counts.get_counts("backward", all_gather, indexes),
            [resharded, owners],
        ),
        ("backward", _REDUCE_SCATTER, reductions, [owners]),
    ]
    # With HSDP an all-reduce follows each reduce-scatter. Any other count is not FSDP's.
    if (all_reduces := counts.get_counts("backward", _ALL_REDUCE, indexes)) == reductions:
        kinds.append(("backward", _ALL_REDUCE, all_reduces, [owners]))
    unresolved = []
    for phase, operation, old, candidates in kinds:
        if not old:
            continue
        served = next((each for each in candidates if len(each) * pass_count == old.total()), None)
        new = dict.fromkeys(served, pass_count) if served else {model: old.total()}
        counts.replace_counts(phase, operation, old, new)
        if not served and units != [model]:
            unresolved.append(f"{phase} {operation}")
    return unresolved


def _find_units(log: Log, counts: _OwnCounts, indexes: list[int]) -> list[int]:
    if any(log.modules[index].type for index in indexes):
        return [index for index in indexes if is_fsdp_type(log.modules[index].type)]
    # Noise level 0 has no types. Sequence parallelism reduce-scatters in the forward pass too.
    if counts.get_counts("forward", _REDUCE_SCATTER, indexes):
        return []
    if not counts.get_counts("backward", _REDUCE_SCATTER, indexes):
        return []
    gathering = {i for op in _ALL_GATHERS for i in counts.get_counts("forward", op, indexes)}
    return sorted(gathering)


def _find_owners(log: Log, units: list[int], forward: Counter[int], model: int) -> list[int]:
    """Return the units that have parameters, or none if the `forward` all-gathers do not tell."""
    # A root without parameters gathers nothing, nor do the later modules of one parameter group.
    gathering_types = {log.modules[index].type for index in forward}
    silent = (index for index in units if index not in forward and index != model)
    if len(set(forward.values())) == 1 and not any(
        log.modules[index].type in gathering_types for index in silent
    ):
        return list(forward)
    if not log.modules[model].type:  # without types, a prefetched unit cannot be found
        return []
    candidates = [units] if model in forward else []
    candidates += [[index for index in units if index != model]]
    fitting = [each for each in candidates if each and forward.total() % len(each) == 0]
    # The root gathers once per pass for itself, and perhaps as often for a prefetch.
    fitting = [each for each in fitting if forward[model] % (forward.total() // len(each)) == 0]
    return fitting[0] if len(fitting) == 1 else []
