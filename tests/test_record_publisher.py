"""What becomes of a window that torch wrote, without torch."""

import json

from support import complete, items, load, text_of

from tracemend.recording import raw
from tracemend.recording.helper.publisher import Publisher
from tracemend.recording.identity import Identity


def test_a_window_with_a_fault_in_every_event_keeps_to_the_chunk_size(tmp_path):
    events = [complete("op", 10 * at, 5, cat="cpu_op", args={"gap": None}) for at in range(2000)]
    (window := tmp_path / "scratch" / "window").mkdir(parents=True)
    (window / raw.TRACE).write_text(json.dumps({"traceEvents": events}).replace("null", ""))
    (window / raw.FACTS).write_text('{"groups": {}}')
    publisher = Publisher(tmp_path / "out", window.parent, "run", 100_000, 10**9, print)
    publisher.publish(window, Identity(0, 1, "host", None, True), [])
    files = list((tmp_path / "out").iterdir())
    assert max(len(text_of(file)) for file in files) <= 100_000
    assert sum(each["ph"] == "X" for file in files for each in items(load(file))) == len(events)
