"""Counter events as samples: a track for each process, name, id and key."""

from collections import Counter

import numpy as np

from tracemend.export.pftrace.annotations import Annotator, Column
from tracemend.export.pftrace.descriptors import counter_track
from tracemend.export.pftrace.kinds import Kind
from tracemend.query.parts import Text
from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels
from tracemend.store.sweeps import number


def counters(
    rows: dict[str, Array],
    names: Labels,
    texts: dict[str, Text],
    chosen: Array,
    counts: Counter[str],
) -> tuple[bytes, dict[str, Array]]:
    """The packets that describe the tracks, and the samples of the chosen rows. Tracks are named
    as Perfetto names them in JSON. Adds what is left out to `counts`."""
    reader = Annotator(len(chosen), len(texts["args"][1]) + len(texts["extra"][1]))
    extra = reader.members(chosen, Column(*texts["extra"]))
    keys, key = reader.texts(extra["key"])
    extra = extra[np.array([each == "id" for each in keys], bool)[key]]
    id_of_row = np.zeros(len(rows["ph"]), np.int64)
    id_of_row[extra["row"]] = extra["string"]

    members = reader.members(chosen, Column(*texts["args"]))
    samples = members[~np.isnan(members["number"])]
    row = samples["row"]
    empty = len(chosen) - len(np.unique(row))
    counts.update(not_numbers=len(members) - len(samples), unsupported=empty, events=-empty)
    counts["lone_surrogates"] += reader.lone_surrogates

    (ids, id_), (keys, key) = reader.texts(id_of_row[row]), reader.texts(samples["key"])
    pid, name = rows["pid"][row], rows["name"][row]
    series = pid
    for column in (name, id_, key):
        series = number(series.astype(np.int64), column.astype(np.int64))
    tracks = []
    for first in np.unique(series, return_index=True)[1].tolist():
        title, label = names[name[first]] or "", ids[id_[first]]
        title += f" id: {label}" * bool(label) + f" {keys[key[first]]}"
        tracks.append(counter_track(int(pid[first]), title))
    return b"".join(packet for _, packet in tracks), {
        "row": row,
        "track": np.array([uuid for uuid, _ in tracks], np.int64)[series],
        "kind": np.full(len(row), Kind.COUNTER, np.uint8),
        "value": samples["number"].copy().view(np.int64),
    }
