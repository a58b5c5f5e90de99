"""The table and the verdict for a job's stalls."""

from tracemend.analysis.answer import Row, Verdict
from tracemend.analysis.hangs.stalls import Cause, Job, Stall
from tracemend.analysis.hangs.timing import Progress
from tracemend.formats import stacks
from tracemend.formats.flight_recorder import ANY_SOURCE
from tracemend.model.units import duration, plural, rank_list

SECTION = "hangs"

_NEXT_STEPS = {
    Cause.MISMATCH: "Make all ranks call the same collectives in the same order. "
    "TORCH_DISTRIBUTED_DEBUG=DETAIL stops the job at the first call that differs.",
    Cause.NOT_JOINED: "Read the log of {who} for an error, and run `py-spy dump --pid PID` there "
    "if it still runs. Look for a branch or a batch count that differs between ranks.",
    Cause.DEADLOCK: "Make these ranks use their groups, sends and receives in the same order.",
    Cause.NO_DUMP: "Add the dumps of {who}. A rank that wrote none has probably died: read its "
    "log, and its node's `dmesg`.",
    Cause.UNFINISHED: "Look for a fault of the network or a GPU, with NCCL_DEBUG=INFO and `dmesg`.",
}
_ANY_SOURCE_STEP = "Find the rank that should send to it."
_CONFIRMATION_STEP = "If the job still runs, dump again later and compare."


def row(job: Job, stall: Stall) -> Row:
    frames = _stack(stall)
    caller = stacks.caller(frames)
    return {
        "group": stall.group,
        "operation": stall.call.operation,
        "seq": stall.call.seq if stall.call.peer is None else None,
        "cause": stall.cause.name.lower().replace("_", "-"),
        "missing_ranks": stall.missing,
        "waiting_ranks": sorted(stall.waiting),
        "undumped_ranks": stall.undumped,
        "culprit_ranks": sorted(stall.culprits),
        "behind_group": stall.behind and stall.behind.group,
        "description": _description(job, stall),
        "mismatch": stall.mismatch and stall.mismatch.description,
        "progress": stall.timing.progress.name.lower().replace("_", "-"),
        "pending_ns": stall.timing.pending_ns,
        "called_from": caller and str(caller),
        "stack": [str(frame) for frame in frames] or None,
    }


def verdicts(job: Job, stalls: list[Stall]) -> list[Verdict]:
    """One for the likeliest cause, and one for each further cause that blames other ranks."""
    found: list[Verdict] = []
    blamed: set[int] = set()
    for stall in stalls:
        firm = stall.cause <= Cause.DEADLOCK and not stall.culprits <= blamed
        if stall is stalls[0] or (firm and len(found) < 3):
            blamed |= stall.culprits
            found.append(_verdict(job, stall, stalls if stall is stalls[0] else [stall]))
    return found


def describe_in_flight(job: Job, stall: Stall) -> str:
    """Return why the unfinished calls, of which `stall` is the first, are not reported."""
    missing = f" for {rank_list(stall.missing)}" if stall.missing else ""
    return (
        f"the calls were in flight: {_named(job, stall)} had waited{missing} at most "
        f"{duration(stall.timing.pending_ns or 0)}, too briefly to tell a hang (dump again later)"
    )


def _verdict(job: Job, stall: Stall, stalls: list[Stall]) -> Verdict:
    who, call = rank_list(stall.culprits), _named(job, stall)
    # A timeout in a call that this one holds up is evidence too.
    timed = max(
        (each for each in stalls if each is stall or _find_root(each) is stall),
        key=lambda each: each.timing.progress,
    )
    progress = timed.timing.progress
    code = _choose_code(stall, progress)
    subject = "The job hangs" if progress == Progress.TIMED_OUT else "The job appears to hang"
    message = {
        Cause.MISMATCH: f"The ranks disagree on a collective in {_group(job, stall)}: "
        f"{stall.mismatch and stall.mismatch.description}.",
        Cause.NOT_JOINED: f"{subject}: {who} never joined {call}.",
        Cause.DEADLOCK: f"{subject}: {who} wait for each other, first in {call}.",
        Cause.NO_DUMP: f"{subject} in {call}, and there is no dump of {who}.",
        Cause.UNFINISHED: f"No rank is missing from {call}, but it has not finished.",
    }[stall.cause]
    next_step = _NEXT_STEPS[stall.cause].format(who=who)
    is_unanswered = stall.cause == Cause.UNFINISHED and _is_unanswered_any_source(stall)
    if is_unanswered:
        message = f"{subject}: no rank sends to {call}, which accepts any source."
        next_step = _ANY_SOURCE_STEP
    if code == "pending-collective":
        message = f"The dumps do not show whether {call} is stalled or in flight."
        if stall.missing:
            message += f" It waits for {rank_list(stall.missing)}."
        elif stall.undumped:
            message += f" There is no dump of {rank_list(stall.undumped)}."
    if progress != Progress.TIMED_OUT and not stall.mismatch:
        next_step = f"{_CONFIRMATION_STEP} {next_step}"
    caller = stacks.caller(_stack(stall))
    evidence = [f"Waiting in it: {rank_list(stall.waiting)}" + f", from {caller}" * bool(caller)]
    if progress == Progress.TIMED_OUT or not stall.mismatch:
        evidence.append(_describe_timing(timed, "It" if timed is stall else "A call behind it"))
    if others := {rank for each in stalls for rank in each.waiting} - set(stall.waiting):
        evidence.append(f"Held up in {plural(len(stalls) - 1, 'other call')}: {rank_list(others)}")
    if stall.undumped and stall.cause != Cause.NO_DUMP:
        evidence.append(f"There is no dump of {rank_list(stall.undumped)}")
    if lagging := job.lagging():
        evidence.append(
            f"Collectives that other ranks finished never ended on {rank_list(lagging)}, "
            "as after a GPU error or in an earlier dump"
        )
    return Verdict(code, message, ". ".join(evidence) + ".", next_step, None, SECTION)


def _choose_code(stall: Stall, progress: Progress) -> str:
    """Without a timeout, a state that is normal in a running job is not called a hang."""
    if stall.mismatch:
        return "collective-mismatch"
    have_all_joined = stall.cause == Cause.UNFINISHED and not _is_unanswered_any_source(stall)
    is_bypassed = all(call.is_bypassed for call in stall.waiting.values())
    is_hang = progress == Progress.TIMED_OUT or (
        progress >= Progress.UNKNOWN and not have_all_joined and not is_bypassed
    )
    return "hang" if is_hang else "pending-collective"


def _is_unanswered_any_source(stall: Stall) -> bool:
    return stall.call.peer == ANY_SOURCE


def _find_root(stall: Stall) -> Stall:
    while stall.behind:
        stall = stall.behind
    return stall


def _describe_timing(stall: Stall, subject: str) -> str:
    progress, pending_ns = stall.timing
    if pending_ns is not None:
        text = f"{subject} had been pending for up to {duration(pending_ns)}, by the files' times"
        return text + ", which reaches its timeout" * (progress == Progress.TIMED_OUT)
    if progress == Progress.TIMED_OUT:
        return f"{subject} timed out"
    return (
        "How long it had been pending is unknown: the dumps record no timeout, and the files' "
        "times are not from the job (copy with `cp -p` or `rsync -t`)"
    )


def _stack(stall: Stall) -> list[stacks.Frame]:
    """That of a rank which is at fault, if one of those waits."""
    ranks = sorted(stall.waiting, key=lambda rank: rank not in stall.culprits)
    return next(filter(None, (stacks.frames(stall.waiting[rank].frames) for rank in ranks)), [])


def _description(job: Job, stall: Stall) -> str | None:
    text = job.dumps[next(iter(stall.waiting))].descriptions[stall.group]
    return None if text in ("", "undefined") else text


def _group(job: Job, stall: Stall) -> str:
    members = job.members.get(stall.group)
    listed = rank_list(members) if members else None
    details = ", ".join(filter(None, (_description(job, stall), listed)))
    return f"group {stall.group}" + f" ({details})" * bool(details)


def _named(job: Job, stall: Stall) -> str:
    call = stall.call
    if call.peer is None:
        return f"{call.operation} #{call.seq} of {_group(job, stall)}"
    return f"the {call.operation} of rank {next(iter(stall.waiting))} in {_group(job, stall)}"
