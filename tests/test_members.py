"""Reading and pruning the members of raw JSON objects, against Python's parser."""

import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracemend.query.members import fingerprints, integers, pruned, spans

KEYS = st.sampled_from(["gone", "blank", "gon", "gone too", "n", '"gone":', "\\"])
SCALARS = st.none() | st.integers(-(10**17), 10**17) | st.text(' ,:"\\{}[]gé', max_size=4)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))


def column_of(objects, indent):
    texts = [b"" if each is None else json.dumps(each, indent=indent).encode() for each in objects]
    ends = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    return ends, np.frombuffer(b"".join(texts), np.uint8)


@given(st.lists(st.none() | st.dictionaries(KEYS, VALUES), max_size=4), st.sampled_from([None, 2]))
def test_pruning_matches_a_parser(objects, indent):
    def blank(value):
        return value in ("", {}) or (isinstance(value, list) and all(map(blank, value)))

    def compact(value):
        return b"" if value is None else json.dumps(value, separators=(",", ":")).encode()

    chosen = np.ones(len(objects), np.uint8)
    (ends, text), saved = pruned(column_of(objects, indent), chosen, ("gone",), ("blank",))
    for row, whole in enumerate(objects):
        lean = whole and {
            k: v for k, v in whole.items() if k != "gone" and not (k == "blank" and blank(v))
        }
        assert bytes(text[ends[row] : ends[row + 1]]) == compact(lean)
        assert saved[row] == len(compact(whole)) - len(compact(lean))


@given(st.dictionaries(st.sampled_from(["a", "ab", "b"]), SCALARS), st.sampled_from([None, 2]))
def test_whole_numbers_are_found_by_key(flat, indent):
    found = integers(column_of([None, flat], indent), np.array([1]), ["a", "b"])
    expected = [flat[key] if type(flat.get(key)) is int else -(2**63) for key in "ab"]
    assert found[:, 0].tolist() == expected


@given(st.lists(st.none() | VALUES, max_size=4), st.sampled_from([None, 2]))
def test_members_are_found_at_the_top_level_only(values, indent):
    column, keys = column_of(values * 2, indent), ["gone", "n"]
    where = spans(column, np.arange(2 * len(values)), keys)
    found = [[bytes(column[1][a:b]) for a, b in row] for row in where.transpose(1, 0, 2)]
    for value, texts in zip(values * 2, found, strict=True):
        held = {k: value[k] for k in keys if isinstance(value, dict) and k in value}
        assert {k: json.loads(text) for k, text in zip(keys, texts, strict=True) if text} == held
    prints = fingerprints(column, where).tolist()
    assert [prints.index(each) for each in prints] == [found.index(each) for each in found]
