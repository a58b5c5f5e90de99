"""Every kind of finding: its usual severity, what it means and what to do.

`error` means that a strict parser refuses the file or that data is lost. What is normal for a
producer is at most a `note`. docs/findings.md is generated from this table.
"""

from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "note"]


class Kind(NamedTuple):
    severity: Severity
    meaning: str
    remedy: str


def _mended(meaning: str, change: str) -> Kind:
    return Kind("error", meaning, f"`tracemend repair` {change}.")


_KEEPS = "`tracemend repair` keeps every whole event."
_WHOLE_COPY = (
    "Look in that node's temporary folder ($TMPDIR or /tmp) for a tmp*.json: torch writes the "
    f"whole trace there before it compresses it. Otherwise {_KEEPS}"
)

SYNTAX = {
    "truncated": Kind(
        "error",
        "the file ends before the trace does",
        f"{_KEEPS} To avoid it, give the job time to finish its export.",
    ),
    "truncated-gzip": Kind("error", "the gzip stream is cut off", _WHOLE_COPY),
    "truncated-zstd": Kind("error", "the zstd stream is cut off", f"Copy it again, or {_KEEPS}"),
    "corrupt-compression": Kind(
        "error",
        "the compressed stream is corrupt: text after the damage is lost, and text just before it "
        "may be wrong",
        f"Copy the file again from where it was recorded. Otherwise {_KEEPS}",
    ),
    "several-writers": Kind(
        "error",
        "two processes wrote this file",
        'Give each rank a path of its own, such as f"trace-rank{rank}.json", as '
        "`tracemend record` does. `tracemend repair` salvages what is intact.",
    ),
    "nul-bytes": Kind(
        "error",
        "NUL bytes stand where text should: a node died before its writes reached the disk, or a "
        "second writer emptied the file",
        _KEEPS,
    ),
    "lost-header": _mended("the start of the trace is missing", "opens the event list again"),
    "splice": Kind(
        "error",
        "bytes are missing from the middle of the file: two distant parts of the trace meet",
        f"Copy the file again from where it was recorded. Otherwise {_KEEPS}",
    ),
    "damaged-event": Kind(
        "error", "an event is damaged in a way that has no certain repair", _KEEPS
    ),
    "damaged-metadata": _mended(
        "a top-level value is damaged in a way that has no certain repair", "drops that value"
    ),
    "stray-text": _mended(
        "text that is no event stands in the list: something else printed to this file", "drops it"
    ),
    "bare-quote": _mended(
        "a string holds a quote that its writer did not escape, as torch does with labels and "
        "Python frames",
        "escapes it",
    ),
    "bare-backslash": _mended(
        "a string holds a backslash that its writer did not escape, often from a Windows path",
        "escapes it, and the file's other raw backslashes too",
    ),
    "control-byte": _mended(
        "a string holds a raw line break or control byte, which its writer did not escape",
        "escapes it",
    ),
    "bad-utf8": _mended(
        "a string holds bytes that are not UTF-8, often from a name freed before the export",
        "writes U+FFFD in their place",
    ),
    "empty-value": _mended("the writer left a value out", "writes null"),
    "non-finite": _mended("inf or nan was written as a number, which JSON lacks", "quotes it"),
    "bare-word": _mended("text was written as a value, without quotes", "quotes it"),
    "hex-number": _mended("a number was written in hex, which JSON lacks", "writes it in decimal"),
    "decimal-comma": _mended(
        "a number has a decimal comma: the job ran in a locale other than C", "writes a point"
    ),
    "thousands-separator": _mended(
        "a number has thousands separators: the job ran in a locale other than C", "removes them"
    ),
    "ambiguous-number": _mended(
        "a number such as 4,205 has a comma, and nothing in the file tells which kind",
        "quotes it, so its value stays unknown",
    ),
    "extra-comma": _mended("a comma has no value to separate", "removes it"),
    "missing-comma": _mended("a comma is missing between two values", "adds it"),
    "missing-quote": _mended("a key lacks a quote", "adds it"),
    "byte-order-mark": Kind(
        "note",
        "the file starts with a byte order mark, which Perfetto refuses",
        "`tracemend repair` removes it.",
    ),
    "json-lines": Kind(
        "note",
        "the file is JSON lines, which viewers do not open",
        "`tracemend convert` writes a trace that they do.",
    ),
}

_RAW = "`recorded_ts` and `recorded_dur` in the `events` table have what the file says."
_RENUMBERS = "`tracemend convert` and `merge` write small distinct ids."

MEANING = {
    "not-an-event": Kind(
        "note", "an entry of the list has no phase", "It stays in `events`; timelines leave it out."
    ),
    "no-timestamp": Kind(
        "warning", "an event has no usable time", "It is kept, with a NULL `ts`. " + _RAW
    ),
    "time-outlier": Kind(
        "warning",
        "an event lies far outside the trace: another clock stamped it",
        "It is kept, with a NULL `ts`. " + _RAW,
    ),
    "gpu-clock": Kind(
        "warning",
        "most GPU events lie far from the CPU events that launched them",
        "Their times are kept. Compare GPU events only with each other.",
    ),
    "unfinished": Kind(
        "warning",
        "a slice has a negative duration or none: it had not ended when recording stopped",
        "It is kept, with a NULL `dur`, and adds to no total.",
    ),
    "impossible-duration": Kind(
        "warning", "a slice lasts over a year", "It is kept, with a NULL `dur`. " + _RAW
    ),
    "overrun": Kind(
        "warning",
        "GPU work covers later work of its own stream: its end was misread",
        "It is kept, with a NULL `dur`, and adds no GPU time. " + _RAW,
    ),
    "overlap": Kind(
        "warning",
        "two slices on one thread or stream overlap, and Perfetto before v57 drops the later one",
        "Both are kept unchanged. `tracemend convert` and `merge` give the later its own lane.",
    ),
    "crossing-pairs": Kind(
        "note",
        "begin and end pairs cross on one thread, so viewers match them wrongly",
        "`tracemend convert` writes them with their true durations.",
    ),
    "unmatched-begin": Kind(
        "warning",
        "a begin event has no end",
        "Its slice ends at the last timestamp of the trace, with the status `unfinished`.",
    ),
    "unmatched-end": Kind(
        "warning", "an end event has no begin", "It stays in `events`; timelines leave it out."
    ),
    "string-time": Kind(
        "note", "times are written as strings", "They are read as numbers, to the nanosecond."
    ),
    "wide-id": Kind("warning", "ids above 2^53 look alike to a browser", _RENUMBERS),
    "wide-tid": Kind("note", "Perfetto folds thread and process ids above 2^32 into 0", _RENUMBERS),
    "dangling-flow": Kind(
        "note",
        "a flow lacks its start or its end",
        "Viewers draw no arrow. `kernels` links each kernel to its launch by correlation.",
    ),
    "missing-kernel": Kind(
        "note",
        "a launch has no kernel: it ran after recording stopped, or its record was dropped",
        "Call torch.cuda.synchronize() before the profiler stops.",
    ),
    "unrecorded-graph": Kind(
        "warning",
        "a CUDA or HIP graph was launched, but its kernels are not in the trace",
        "GPU time is unknown, not zero. Start the profiler once before the graph is captured, "
        "upgrade CUPTI or ROCm, or record with graphs turned off.",
    ),
    "earlier-loss": Kind(
        "warning",
        "the file is valid, but was written from a trace that had lost events",
        "The report withholds the figures that need those events. Record again for them.",
    ),
    "no-gpu-events": Kind(
        "warning",
        "a GPU is listed, but its activity was not recorded",
        "GPU time is unknown, not zero. Record with ProfilerActivity.CUDA, and see that CUPTI or "
        "roctracer loads.",
    ),
    "duplicate-node": Kind(
        "warning",
        "several nodes of an execution trace have one id",
        "`tracemend repair` keeps the first and moves the others to a rest file.",
    ),
    "missing-parent": Kind(
        "warning",
        "nodes of an execution trace name a parent that it lacks",
        "`tracemend repair` adds placeholders, so that Chakra and PARAM load it.",
    ),
    "mixed-ranks": Kind(
        "warning",
        "this execution trace was salvaged from two writers, and may describe a job that never ran",
        'Record again with a path per rank, such as f"et-rank{rank}.json".',
    ),
}

RUN = {
    "unreadable": Kind("error", "a file cannot be read", "Copy or record it again."),
    "stray-file": Kind("note", "files that are not traces were skipped", "Nothing to do."),
    "no-rank": Kind(
        "note",
        "a trace states no rank, so it was given a number",
        "To choose the number, put `rank3` or the like in the file's name.",
    ),
    "missing-rank": Kind(
        "warning",
        "the job had ranks for which there is no trace",
        "Copy their files from the other nodes, if they recorded any. The rest is usable as it is.",
    ),
    "partial-trace": Kind(
        "note",
        "the file comes from a selection, `shrink` or `split`, so sums over it are not the run's",
        "Its `tracemend.selections` says what was left out. Use the original for totals.",
    ),
    "missing-piece": Kind(
        "warning",
        "a trace was split, and only some of its pieces are here",
        "Give the whole output folder of `split` for the whole run. The rest is usable as it is.",
    ),
    "duplicate-rank": Kind(
        "warning",
        "different traces claim the same rank at the same time",
        "Both are kept, apart. If they are from different jobs, give only one job's files.",
    ),
    "stored-twice": Kind(
        "note", "the same events are in two files, and count once", "Nothing to do."
    ),
    "repeated-steps": Kind(
        "note",
        "windows of one process reuse step numbers, so the later ones were given higher numbers",
        "Use those numbers with --steps. The names of the `ProfilerStep` slices are unchanged.",
    ),
    "lost-base-time": Kind(
        "warning",
        "a cut file lost its baseTimeNanoseconds, which was taken from the run's other files",
        "Nothing to do, unless the files are from different jobs.",
    ),
    "far-apart": Kind(
        "warning",
        "ranks were recorded at different times: by different jobs, or on unrelated clocks",
        "Give only the files of one job. If a clock is that wrong, state it with --offset.",
    ),
    "different-jobs": Kind(
        "warning",
        "the traces are not of one run: their collectives, sizes or processes differ",
        "Give only the files of one job. What does not fit is not forced onto one clock.",
    ),
    "unaligned": Kind(
        "note",
        "no collective, host or marker ties a rank's clock to the reference",
        "Compare its times with care. --ranks-per-host and --offset state what you know.",
    ),
    "host-clocks-differ": Kind(
        "warning",
        "collectives prove that ranks with one host name have different clocks",
        "Each of those ranks is aligned alone. Check --ranks-per-host, if you gave it.",
    ),
    "clock-step": Kind(
        "warning",
        "a host's clock was set while the job ran, or between two recordings",
        "The rank's `uncertainty_ns` includes the step. Let NTP slew clocks instead of stepping"
        " them, and record again to compare ranks on both sides of it.",
    ),
    "unmatched-collectives": Kind(
        "note",
        "calls have no certain partner: it lies outside its rank's trace, or several would fit",
        "They have a NULL `id` in the `collectives` table, and no clock rests on them.",
    ),
}

CATALOGUE = SYNTAX | MEANING | RUN
