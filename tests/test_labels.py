"""Names stay bytes: they must act like Python's strings, and any number of them must add up."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import complete, load, rows, write_trace

import tracemend
from tracemend.analysis.compute.tally import MOST_ROWS
from tracemend.scan.labels import Labels, Numbering

TEXT = st.text('ab",\\0\n\0é😀', max_size=5)
LABELS = st.lists(st.none() | TEXT, min_size=1, max_size=12)
MORE = 7


@given(LABELS, st.lists(TEXT.map(lambda text: text[:2]), max_size=3))
def test_searches_agree_with_those_of_strings(texts, parts):
    labels = Labels.of(texts)
    for search, test in (
        (labels.starting, str.startswith),
        (labels.ending, str.endswith),
        (labels.holding, str.__contains__),
        (labels.equal, str.__eq__),
    ):
        expected = [text is not None and any(test(text, part) for part in parts) for text in texts]
        assert search(*parts).tolist() == expected


@given(LABELS, LABELS)
def test_each_distinct_label_gets_one_number(first, second):
    known = Numbering()
    numbers = np.concatenate([known.add(Labels.of(each)) for each in (first, second)])
    assert list(known.labels()) == list(dict.fromkeys(first + second))
    some, places = known.labels().only(np.append(numbers[1:], np.int32(-1)))
    assert [*pickle.loads(pickle.dumps(some)).take(places)] == [*(first + second)[1:], None]


def test_names_of_any_spelling_are_read_and_written(tmp_path):
    spelled = ['"a"', r'"\u0061"', '""', r'"q\"\\\n\u0001"', '"é"', r'"\ud83d\ude00"', "7", "1.50"]
    events = ",".join(
        f'{{"ph":"X","pid":1,"tid":1,"ts":{at},"dur":1,"name":{name}}}'
        for at, name in enumerate([*spelled, "null"])
    )
    (source := tmp_path / "in.json").write_text(f"[{events}]")
    names = [*(json.loads(each, parse_int=str, parse_float=str) for each in spelled), None]
    assert [name for (name,) in rows(source, "select name from slices order by ts")] == names
    with tracemend.open(source) as run:
        run.write(tmp_path / "out.json")
    written = [each for each in load(tmp_path / "out.json")["traceEvents"] if each["ph"] == "X"]
    assert [each.get("name") for each in written] == names


def distinct(path, scale=1):
    """Operator n takes n + 1 microseconds, with no time between them."""
    lengths = scale * np.arange(1, MOST_ROWS + MORE + 1)
    spans = enumerate(zip((lengths.cumsum() - lengths).tolist(), lengths.tolist(), strict=True))
    return write_trace(path, [complete(f"op{n}", *span, cat="cpu_op") for n, span in spans])


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return distinct(tmp_path_factory.mktemp("many") / "t.json")


def test_the_last_row_of_a_long_table_sums_up_the_rest(many):
    with tracemend.open(many) as run:
        report = run.report("operators", "critical_path")
    expected = [(f"op{n}", 1000 * (n + 1)) for n in reversed(range(MORE, MOST_ROWS + MORE))]
    expected.append((f"({MORE} more)", 1000 * sum(range(1, MORE + 1))))
    assert [(row["operator"], row["self_ns"]) for row in report["operators"]] == expected
    assert [(row["name"], row["time_ns"]) for row in report["critical_path"]] == expected
    assert report["operators"][-1]["count"] == MORE


def test_a_long_diff_sums_up_the_smallest_changes(many, tmp_path):
    found = tracemend.diff(many, distinct(tmp_path / "t.json", 3))["operators"]
    expected = {f"op{n}": 2000 * (n + 1) for n in range(MORE, MOST_ROWS + MORE)}
    expected[f"({MORE} more)"] = 2000 * sum(range(1, MORE + 1))
    assert {row["name"]: row["change_ns"] for row in found} == expected
