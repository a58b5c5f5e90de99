"""Writes a run as one Trace Event JSON file that viewers load whole."""

import re
from collections import Counter
from pathlib import Path
from typing import IO

import msgspec
import numpy as np

from tracemend.export.arrows import arrow_events
from tracemend.export.cached_rows import CachedChunk
from tracemend.export.drawn_rows import (
    Targets,
    chunks_to_draw,
    drawn_rows,
    draws_any,
    first_free_ref,
)
from tracemend.export.json_rows import Formatter, Strings, members_of
from tracemend.export.threads import Threads, plan_threads
from tracemend.formats import loss_marker, merged
from tracemend.model.units import SECOND
from tracemend.model.work import Work
from tracemend.query.parts import Text
from tracemend.query.run import AlignedRun
from tracemend.scan.columns import Array

_FOOTER = b"\n]}\n"
_JOB = "distributedInfo"
_SURROGATE = re.compile(
    rb"\\\\|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE
)


def write_trace(run: AlignedRun, out: IO[bytes], work: Work) -> Counter[str]:
    """Returns how many events were written, and how many changed or were left out, by cause."""
    plan, (start, base) = plan_threads(run), _start_and_base(run)
    out.write(_header(run, plan, base))
    counts = Counter(events=len(plan.naming_events))

    work.begin("Writing", sum(file.events for file, _ in run.by_file()))
    jobs = (job for job in chunks_to_draw(run, plan, base) if draws_any(job[0]))
    for text, rows, changes in work.in_order(lambda job: _format(*job, start - base), jobs):
        out.write(text)
        counts += changes
        work.advance(rows)
    for text, added in arrow_events(run, plan, base, first_free_ref(run)):
        out.write(text)
        counts.update(events=added, arrows=added)
    out.write(_FOOTER)
    return counts


def row_sizes(run: AlignedRun, work: Work) -> dict[int, Array]:
    """By id of a file, two lines with an entry per row: the bytes that `write_trace` gives it, and
    the further bytes of the args that the run's pruning takes. A row that is not written has 0."""
    plan, (start, base) = plan_threads(run), _start_and_base(run)
    sizes = {id(file): np.zeros((2, file.events), np.int32) for file, _ in run.by_file()}

    def measure(job: tuple[CachedChunk, Targets]) -> int:
        chunk, to = job
        rows, written, _ = drawn_rows(chunk, to)
        texts, saved = chunk.texts_and_savings()
        formatter, room = _formatter(chunk, rows, texts, start - base)
        own = formatter.sizes(written, room)
        sizes[id(chunk.file)][:, chunk.span] = own, saved * (own > 0)
        return len(own)

    work.begin("Measuring", sum(file.events for file, _ in run.by_file()))
    for count in work.in_order(measure, chunks_to_draw(run, plan, base, again=True)):
        work.advance(count)
    return sizes


def size_without_rows(run: AlignedRun) -> int:
    """The other bytes that `write_trace` writes: metadata, names and arrows."""
    plan, (_, base) = plan_threads(run), _start_and_base(run)
    arrows = arrow_events(run, plan, base, first_free_ref(run))
    return len(_header(run, plan, base) + _FOOTER) + sum(len(text) for text, _ in arrows)


def _start_and_base(run: AlignedRun) -> tuple[int, int]:
    start = run.span(run.members())[0] or 0
    return start, start // SECOND * SECOND


def _header(run: AlignedRun, plan: Threads, base: int) -> bytes:
    sources = []
    for file, _ in run.by_file():
        text = _without_surrogates(file.metadata.encode(), Counter())
        if file.format == "tracemend":
            sources += msgspec.json.decode(_members(text)[merged.KEY], type=_Sources).files
        else:
            sources.append(_Source(Path(file.path).name, msgspec.Raw(text)))
    members: dict[str, object] = {"displayTimeUnit": "ms"}
    ranks = sorted({origin.rank for origin in plan.origins})
    if len(ranks) == 1:  # other tools look for the rank and the devices at the top level
        members |= _top_level(ranks[0], [source.metadata for source in sources])
    files = [merged.SourceFile(source.name, source.metadata) for source in sources]
    clocks = [run.clocks[rank] for rank in ranks]
    partial = run.selections, run.piece, loss_marker.encode_marker(run.completeness_by_rank)
    manifest = merged.Manifest(merged.VERSION, clocks, plan.origins, plan.threads, files, *partial)
    members |= {"baseTimeNanoseconds": base, merged.KEY: manifest}
    # With a space after each colon: HTA's search for the rank needs it.
    lines = [b": ".join(map(msgspec.json.encode, member)) for member in members.items()]
    names = b",\n".join(map(msgspec.json.encode, plan.naming_events))
    return b'{%s,\n"traceEvents": [\n%s' % (b",\n".join(lines), names)


def _members(text: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    """Empty unless the text is an object."""
    is_object = bytes(text).lstrip().startswith(b"{")
    return msgspec.json.decode(text, type=dict[str, msgspec.Raw]) if is_object else {}


def _top_level(rank: int, metadata: list[msgspec.Raw]) -> dict[str, msgspec.Raw]:
    """The members of the rank's own source file. They state the rank, unless it is a mere 0."""
    tops = [_members(each) for each in metadata]
    jobs = [_members(top.get(_JOB, b"")) for top in tops]
    stated = [bytes(job.get("rank", b"")).strip(b'"') for job in jobs]
    own = [i for i, text in enumerate(stated) if text == b"%d" % rank]
    own += [i for i, text in enumerate(stated) if not text]
    top, job = (tops[own[0]], jobs[own[0]]) if own else ({}, {})
    if job or rank:
        job["rank"] = msgspec.Raw(b"%d" % rank)
        top = {_JOB: msgspec.Raw()} | top
        top[_JOB] = msgspec.Raw(msgspec.json.format(msgspec.json.encode(job), indent=0))
    return {key: value for key, value in top.items() if key not in ("traceEvents", merged.KEY)}


class _Source(msgspec.Struct):
    name: str
    metadata: msgspec.Raw


class _Sources(msgspec.Struct):
    files: list[_Source]


def _format(
    chunk: CachedChunk, to: Targets, start: int
) -> tuple[bytes | memoryview, int, Counter[str]]:
    rows, written, counts = drawn_rows(chunk, to)
    texts = chunk.texts()
    formatter, room = _formatter(chunk, rows, texts, start)
    text: bytes | memoryview = formatter.format(written, room).data
    if any((raw == ord("\\")).any() for _, raw in texts.values()):
        text = _without_surrogates(bytes(text), counts)
    return text, len(rows["ph"]), counts


def _formatter(
    chunk: CachedChunk, rows: dict[str, Array], texts: dict[str, Text], start: int
) -> tuple[Formatter, int]:
    """With the room that the rows' names and texts need."""
    labels = {key: members_of(key, each) for key, each in chunk.labels.items()}
    room = sum(int(ends[-1] - ends[0]) for ends, _ in texts.values())
    room += sum(int(np.diff(ends).take(rows[key]).sum()) for key, (ends, _) in labels.items())
    strings = {name: Strings(*each) for name, each in (texts | labels).items()}
    return Formatter(rows, strings, start), room


def _without_surrogates(text: bytes, counts: Counter[str]) -> bytes:
    """Perfetto refuses the escapes \\uD800 to \\uDFFF, even in pairs."""

    def spelled(match: re.Match[bytes]) -> bytes:
        if match[1]:
            return bytes.fromhex((match[1] + match[2]).decode()).decode("utf-16-be").encode()
        if len(match[0]) == 2:
            return match[0]
        counts["lone_surrogates"] += 1
        return "\ufffd".encode()

    return _SURROGATE.sub(spelled, text) if b"\\ud" in text or b"\\uD" in text else text
