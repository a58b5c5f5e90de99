"""Ranks the verdicts, and keeps one cause from being told as several problems."""

from msgspec.structs import replace

from tracemend.analysis.answer import Row, Verdict

_SYMPTOMS = ("data-loading", "gpu-starved", "blocking-sync")  # on a straggler's own rank
_MOSTLY = 0.6


def ranked(verdicts: list[Verdict], stragglers: list[Row], collectives: list[Row]) -> list[Verdict]:
    explained = {row["rank"]: row["delay_ns"] for row in stragglers if row["cause"]}
    delay = max((row["delay_ns"] for row in stragglers), default=0)
    kept = []
    for verdict in verdicts:
        stake = verdict.at_stake_ns or 0
        if verdict.code in _SYMPTOMS and verdict.place:
            kept += [verdict] * (explained.get(verdict.place.rank, 0) < _MOSTLY * stake)
        elif verdict.code == "exposed-communication":
            kept += _without_waiting(verdict, stake, delay, collectives)
        else:
            kept.append(verdict)
    return sorted(kept, key=lambda each: (each.at_stake_ns is not None, -(each.at_stake_ns or 0)))


def _without_waiting(
    verdict: Verdict, stake: int, delay: int, collectives: list[Row]
) -> list[Verdict]:
    """No network makes up for the time in which ranks wait for each other."""
    total = sum(row["time_ns"] for row in collectives)
    waiting = sum(row["wait_ns"] or 0 for row in collectives) / max(total, 1)
    if delay:
        if delay > _MOSTLY * stake or waiting > _MOSTLY:
            return []
        evidence = f"{verdict.evidence} Part of it is waiting for the straggler."
        return [replace(verdict, evidence=evidence, at_stake_ns=stake - delay)]
    if waiting <= _MOSTLY:
        return [verdict]
    evidence = f"{waiting:.0%} of the time in collectives is waiting for the last rank to arrive."
    next_step = "No one rank is always late: look for uneven batches, or noise on the hosts."
    return [replace(verdict, evidence=evidence, next_step=next_step)]
