"""Finds the first collective of a group on which its ranks disagree."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from tracemend.formats.flight_recorder import Dump
from tracemend.formats.flight_recorder_sizes import Exchange, Signature
from tracemend.model.units import rank_list, some


class Mismatch(NamedTuple):
    seq: int
    culprits: set[int]
    description: str


def find_mismatch(
    dumps: dict[int, Dump], group: str, members: tuple[int, ...], last_seq: int
) -> Mismatch | None:
    """Return the earliest one up to `last_seq`: ranks that are out of step may finish some calls.

    `dumps` are those with calls of `group`. `members` is empty if the dumps do not list them.
    """
    first_signatures: dict[int, Signature] = {}
    differing = {
        seq
        for dump in dumps.values()
        for seq, signature in dump.calls[group].items()
        if signature and first_signatures.setdefault(seq, signature) != signature
    }
    exchanges: dict[int, dict[int, Exchange]] = defaultdict(dict)
    for rank, dump in dumps.items():
        for seq, exchange in dump.exchanges.get(group, {}).items():
            exchanges[seq][rank] = exchange
    for seq in sorted(seq for seq in differing | exchanges.keys() if seq <= last_seq):
        if seq in differing:
            signatures = {rank: dump.calls[group].get(seq) for rank, dump in dumps.items()}
            return _compare_signatures(seq, signatures)
        if members and exchanges[seq].keys() == set(members):
            # The pairwise comparison is quadratic in the ranks, so only the stalled call gets it.
            pairs = _compare_splits(seq, exchanges[seq], members) if seq == last_seq else iter(())
            if mismatch := next(pairs, None) or _compare_totals(seq, exchanges[seq]):
                return mismatch
    return None


def _compare_signatures(seq: int, signatures: dict[int, Signature | None]) -> Mismatch:
    ranks_by_signature = defaultdict(list)
    for rank, signature in signatures.items():
        if signature:
            ranks_by_signature[signature].append(rank)
    subject, variants = f"#{seq}", list(ranks_by_signature)
    texts = list(map(_describe_signature, variants))
    if len({signature.operation for signature in variants}) == 1:
        columns = zip_longest(*(signature.members for signature in variants))
        for index, column in enumerate(columns, 1):
            if len(set(column)) > 1:
                subject = f"member {index} of the coalesced call #{seq}"
                texts = [_describe_signature(member) if member else "absent" for member in column]
                break
    ranks_by_text: dict[str, list[int]] = defaultdict(list)
    for text, ranks in zip(texts, ranks_by_signature.values(), strict=True):
        ranks_by_text[text] += ranks
    return _blame_minority(seq, subject, ranks_by_text)


def _blame_minority(seq: int, subject: str, ranks_by_text: dict[str, list[int]]) -> Mismatch:
    """Without a largest set of agreeing ranks, all are culprits."""
    variants = sorted(ranks_by_text.items(), key=lambda variant: -len(variant[1]))
    has_majority = len(variants) > 1 and len(variants[0][1]) > len(variants[1][1])
    culprits = {rank for _, ranks in variants[has_majority:] for rank in ranks}
    first, *others = (f"{text} on {rank_list(ranks)}" for text, ranks in variants)
    return Mismatch(seq, culprits, f"{subject} is {first}, but {some(others, 3)}")


def _describe_signature(signature: Signature) -> str:
    operation, dtype, elements, _ = signature
    return operation if elements is None else f"{operation} of {elements:,} {dtype}"


def _compare_totals(seq: int, exchanges: dict[int, Exchange]) -> Mismatch | None:
    """Totals do not show which rank is wrong, so such a mismatch has no culprit."""
    ranks_by_dtype = defaultdict(list)
    for rank, exchange in exchanges.items():
        if exchange.dtype and any(exchange.sent):
            ranks_by_dtype[f"all_to_all of {exchange.dtype}"].append(rank)
    if len(ranks_by_dtype) > 1:
        return _blame_minority(seq, f"#{seq}", ranks_by_dtype)
    sent = sum(sum(exchange.sent) for exchange in exchanges.values())
    received = sum(sum(exchange.received) for exchange in exchanges.values())
    if sent == received:
        return None
    description = f"in all_to_all #{seq} they send {sent:,} elements, but expect {received:,}"
    return Mismatch(seq, set(), description)


def _compare_splits(
    seq: int, exchanges: dict[int, Exchange], members: tuple[int, ...]
) -> Iterator[Mismatch]:
    """Compare each pair of ranks, if the call has one tensor per peer."""
    if any({len(own.sent), len(own.received)} != {len(members)} for own in exchanges.values()):
        return
    for source_index, source in enumerate(members):
        for target, sent in zip(members, exchanges[source].sent, strict=True):
            if sent != (expected := exchanges[target].received[source_index]):
                description = (
                    f"in all_to_all #{seq} rank {source} sends {sent:,} elements to rank {target}, "
                    f"which expects {expected:,}"
                )
                yield Mismatch(seq, {source, target}, description)
