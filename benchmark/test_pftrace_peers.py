"""Perfetto reads a `.pftrace` as it reads the merged JSON of the same run.

pytest benchmark
"""

import json
import random
import re
import subprocess
from collections import Counter

import peers
import pytest
from test_peers import CASES, ROOT, SHARED, private_cache  # noqa: F401

import tracemend

RUNS = [
    ROOT / "examples/ddp",
    CASES / "byteps-server",
    *sorted(path for path in (CASES / "meaning").iterdir() if path.suffix != ".tsv"),
    *sorted(CASES.glob("syntax/trap_*[!d].json")),
    *sorted(SHARED.glob("cases/composer-two-nodes")),
    *sorted(SHARED.glob("cases/kineto-memory")),
    *sorted(SHARED.glob("cases/straggler/*/")),
    *sorted(
        path for kind in ("kineto", "byteps", "horovod") for path in SHARED.glob(f"corpus/{kind}/*")
    ),
    *sorted(SHARED.glob("corpus/trace-event/*/*.json*")),
]
# Keys are spelled as in debug annotations. Perfetto misreads JSON numbers of over 18 digits.
QUERY = """
    CREATE PERFETTO TABLE shown AS
    SELECT slice.id, arg_set_id, depth, printf('%s/%s %d+%d %s %s',
        process.pid, thread.tid,
        ts, dur, category, slice.name) AS what
    FROM (SELECT id, track_id, arg_set_id, depth, ts, dur, category, name FROM slice) AS slice
    LEFT JOIN thread_track ON thread_track.id = track_id
    LEFT JOIN process_track ON process_track.id = track_id
    LEFT JOIN (SELECT utid, upid, tid FROM thread) AS thread USING (utid)
    LEFT JOIN (SELECT upid, pid FROM process) AS process
        ON process.upid = coalesce(thread.upid, process_track.upid);
    CREATE PERFETTO TABLE arg_sets AS
    SELECT arg_set_id, group_concat(member, ' ') AS members FROM (
        SELECT arg_set_id, replace(replace(replace(substr(key, instr(key, '.') + 1),
            '.', '_'), '[', '_'), ']', '_') || '=' ||
            CASE WHEN value_type = 'uint' OR abs(real_value) > 1e9 THEN 'long'
            WHEN abs(real_value) < 0.1 THEN 'long'
            WHEN value_type = 'real' THEN printf('%.9g', real_value)
            ELSE display_value END AS member
        FROM args
        WHERE (key GLOB 'args.*' OR key GLOB 'debug.*') AND key NOT GLOB '*.tracemend.*'
        ORDER BY 1, 2)
    GROUP BY 1;
    SELECT 'slice', hex(what || ' ' || depth) FROM shown
    UNION ALL SELECT 'args', hex(what || ' ' || members) FROM shown JOIN arg_sets USING (arg_set_id)
    UNION ALL SELECT 'flow', hex(a.what || ' > ' || b.what)
        FROM flow JOIN shown a ON a.id = slice_out JOIN shown b ON b.id = slice_in
    UNION ALL SELECT 'counter', hex(printf('%d %s %d %!.17g', pid, track.name, ts, value))
        FROM counter JOIN process_counter_track track ON track.id = track_id
        JOIN process USING (upid)
    UNION ALL SELECT 'thread', hex(printf('%d %s %d %s', pid, process.name, tid, thread.name))
        FROM thread JOIN process USING (upid) WHERE tid > 0 AND thread.name IS NOT NULL
    UNION ALL SELECT 'error', hex(name) FROM stats WHERE value > 0 AND severity != 'info'
"""


def imported(path):
    output = subprocess.run(
        [peers.perfetto(), "query", path, QUERY], capture_output=True, text=True
    )
    assert output.returncode == 0, output.stderr
    found = {kind: Counter() for kind in ("slice", "args", "flow", "counter", "thread", "error")}
    for kind, text in re.findall(r'^"(\w+)","([0-9A-F]*)"$', output.stdout, re.MULTILINE):
        found[kind][bytes.fromhex(text).decode()] += 1
    return found


def assert_same(source, folder, **selection):
    run = tracemend.open(source).select(**selection)
    run.write(folder / "merged.json")
    run.write(folder / "merged.pftrace")
    ours, theirs = imported(folder / "merged.pftrace"), imported(folder / "merged.json")
    if source.name == "flow.json.gz":  # it has ends before their start, which JSON import misjoins
        assert theirs["error"]["flow_duplicate_id"]
        same = ours["flow"] & theirs["flow"]
        assert same.total() > 0.95 * ours.pop("flow").total()
    assert not ours.pop("error")
    assert ours["thread"]
    for kind, found in ours.items():
        more, fewer = sorted(found - theirs[kind]), sorted(theirs[kind] - found)
        assert (kind, more[:3], fewer[:3]) == (kind, [], [])


@pytest.mark.parametrize("source", RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_perfetto_shows_the_same_as_for_json(source, tmp_path):
    assert_same(source, tmp_path)


@pytest.mark.parametrize("selection", [{"ranks": [1, 3]}, {"min_duration": 100_000}], ids=str)
def test_perfetto_shows_the_same_for_a_selection(selection, tmp_path):
    assert_same(ROOT / "examples/ddp", tmp_path, **selection)


@pytest.mark.parametrize("seed", range(20))
def test_perfetto_shows_the_same_for_events_that_tie_and_cross(seed, tmp_path):
    rng, events = random.Random(seed), []

    def add(ph, ts, **more):
        name = f"e{len(events)}"
        events.append({"ph": ph, "name": name, "pid": 1, "tid": rng.randint(1, 3), "ts": ts} | more)

    for _ in range(150):
        add(
            rng.choice("XXXXi"),
            5 * rng.randrange(40),
            dur=5 * rng.randrange(9),
            s=rng.choice("tpg"),
        )
    for flow in range(30):
        for step, ph in enumerate("stf"):
            add(ph, 5 * (flow + 3 * step), name="flow", id=flow, bp="e")
    rng.shuffle(events)
    (tmp_path / "trace.json").write_text(json.dumps(events))
    assert_same(tmp_path / "trace.json", tmp_path)
