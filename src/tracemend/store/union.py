"""Scans the pieces of a split trace as one list of events, with what they repeat taken once."""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tracemend.formats import merged
from tracemend.model.work import Work
from tracemend.scan.columns import NAMES, Array, Columns
from tracemend.scan.document import Document, scan
from tracemend.scan.events import Events
from tracemend.scan.labels import Numbering
from tracemend.scan.lists import ItemList, TextSink

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def scan_union(
    paths: list[Path], whole: bool, work: Work, sink: TextSink | None
) -> tuple[Document, Events, Array]:
    """With a mask of the scanned rows that count. The document lists the texts of all."""
    labels: dict[str, dict[Any, int]] = {"cat": {}, "track": {}}
    names = Numbering()
    parts, texts, count = [], [], 0
    kept_args: dict[int, bytes] = {}
    for path in paths:
        document = scan(path, work, sink)
        events = document.items.rows.events()
        events.columns.name = names.add(events.names)[events.columns.name]
        for key, own in (("cat", events.cats), ("track", events.tracks)):
            setattr(
                events.columns, key, _renumbered(getattr(events.columns, key), own, labels[key])
            )
        kept_args |= {count + row: args for row, args in events.kept_args.items()}
        parts.append(events.columns)
        texts += document.items.texts
        count += len(events.columns)

    counts = _counted_once(parts)
    masks = np.split(counts, np.cumsum([len(part) for part in parts[:-1]]))
    columns = []
    for name in NAMES:
        held = zip(parts, masks, strict=True)
        columns.append(np.concatenate([vars(part).pop(name)[mask] for part, mask in held]))
    new_row = counts.cumsum(dtype=np.int32) - 1
    kept_args = {int(new_row[row]): args for row, args in kept_args.items() if counts[row]}
    cats, tracks = (list(known) for known in labels.values())
    items = ItemList(texts=texts, closed=True)
    header = _as_whole(document.members) if whole else document.members
    document = replace(document, header=header, footer=b"", items=items, faults=[], edits=[])
    return document, Events(Columns(*columns), names.labels(), cats, tracks, kept_args), counts


def _renumbered(column: Array, own: list[Any], known: dict[Hashable, int]) -> Array:
    return np.array([known.setdefault(each, len(known)) for each in own], np.int32)[column]


def _counted_once(parts: list[Columns]) -> Array:
    """Events that are alike come from one piece: the first that has the most of them."""
    keys = np.concatenate([_keys(part) for part in parts])
    counts = np.ones(len(keys), bool)
    ordered = np.sort(keys)
    again = ordered[1:] == ordered[:-1]
    repeats = ordered[1:][again]
    if not len(repeated := np.unique(repeats)):
        return counts
    kind = repeated.searchsorted(keys).clip(0, len(repeated) - 1)
    rows = np.flatnonzero(repeated[kind] == keys)
    piece = np.cumsum([len(part) for part in parts]).searchsorted(rows, "right")
    pairs, pair, sizes = np.unique(
        kind[rows] * len(parts) + piece, return_inverse=True, return_counts=True
    )
    order = np.lexsort((-sizes, pairs // len(parts)))
    best = order[np.diff(pairs[order] // len(parts), prepend=-1) > 0]
    counts[rows] = np.isin(pair, best)
    return counts


def _keys(part: Columns) -> Array:
    keys = np.zeros(len(part), np.uint64)
    for column in (part.ts, part.dur, part.link, part.name, part.cat, part.track, part.ph):
        keys += column.astype(np.uint64)
        keys *= _MIXER
        keys ^= keys >> np.uint64(29)
    return keys


def _as_whole(members: bytes) -> bytes:
    """The top-level members without the marks of a piece, whose stamp is the last."""
    top = msgspec.json.decode(b"{%s}" % members, type=dict[str, msgspec.Raw])
    manifest = msgspec.json.decode(top[merged.KEY], type=dict[str, msgspec.Raw])
    stamps = msgspec.json.decode(manifest.get("selections", b"[]"), type=list[msgspec.Raw])
    own = {key: value for key, value in manifest.items() if key != "piece"}
    return msgspec.json.encode(top | {merged.KEY: own | {"selections": stamps[:-1]}})[1:-1]
