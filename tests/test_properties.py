"""Properties of the scanner and the mender, and fuzzing of both."""

import gzip
import io
import json
import re
import zlib
from collections import Counter
from decimal import ROUND_HALF_UP, Decimal
from unittest import mock

import pytest
from damage import is_valid_json
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CASES, items, load, rows

import tracemend
from tracemend.export.splice import edited, splice
from tracemend.model.work import Work
from tracemend.scan.columns import NAMES
from tracemend.scan.document import scan
from tracemend.scan.remedies import Remedies
from tracemend.scan.scanner import Scanner
from tracemend.scan.windows import padded, skip_space

SAMPLES = [
    path.read_bytes()
    for folder in ("syntax", "meaning")
    for path in sorted((CASES / folder).glob("*.json"))
    if "expected" not in path.name
]
TOKENS = [
    *(bytes([byte]) for byte in b'{}[]",:\\\0\n -0e.\xff\xc3'),
    b'"ph":',
    b"null",
    b"\\u12",
    b'{"',
]
TRAPS = ['}, {"ph": "X"}', "]}", '"traceEvents": [', "\\", "ph"]

texts = st.text(max_size=8) | st.sampled_from(TRAPS)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
events = st.fixed_dictionaries(
    {"ph": st.sampled_from("XBEiCMsfbe"), "name": texts, "ts": st.integers(0, 99)},
    optional={"args": st.dictionaries(texts, values, max_size=3), "dur": values, "id": values},
)


@st.composite
def mutated(draw, originals):
    text = bytearray(draw(originals))
    for _ in range(draw(st.integers(0, 4))):
        at, other = (draw(st.integers(0, len(text))) for _ in range(2))
        patch = draw(st.sampled_from([b"", text[other : other + 200], bytes(40), *TOKENS]))
        text[at : at + draw(st.sampled_from([0, 0, 1, 1, 5, 150]))] = patch
    return bytes(text)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def scanned(path, **settings):
    """All that a scan yields, and the repaired text."""
    with Work(**settings) as work:
        try:
            document = scan(path, work)
        except tracemend.TracemendError as error:
            return str(error), None
        out = io.BytesIO()
        splice(path, edited(document.edits, document.size), out, work)
    found = document.items.rows.events()
    columns = [getattr(found.columns, name).tolist() for name in NAMES]
    counts = Counter(fault.code for fault in document.faults) + document.items.unplaced
    faults = {code: [f for f in document.faults if f.code == code][:100] for code in counts}
    facts = counts, faults, document.lost, document.members, len(document.tail)
    return (columns, *facts, list(found.names), found.tracks), out.getvalue()


@settings(max_examples=max(700, settings.default.max_examples))
@given(mutated(values.map(lambda value: json.dumps(value, ensure_ascii=False).encode())))
def test_the_scanner_and_a_strict_parser_agree_on_values(text):
    scanner = Scanner()
    scanner.use(padded(text))
    end = scanner.validate(skip_space(text, 0))
    assert (end >= 0 and skip_space(text, end) == len(text)) == is_valid_json(text)


@settings(max_examples=max(8, settings.default.max_examples // 20))
@given(st.lists(events, max_size=4), st.sampled_from([None, 1]), st.booleans(), st.booleans())
def test_a_trace_cut_at_any_byte_repairs_to_its_whole_events(
    folder, events, indent, ascii_, wrapped
):
    text, ends = b'{"a": {"traceEvents": [1]}, "traceEvents": [' if wrapped else b"[", []
    for index, event in enumerate(events):
        text += (
            b",\n" * bool(index) + json.dumps(event, indent=indent, ensure_ascii=ascii_).encode()
        )
        ends.append(len(text))
    text += b'], "baseTimeNanoseconds": 1234}' if wrapped else b"]"
    for cut in range(1, len(text) + 1):
        (folder / "cut.json").write_bytes(text[:cut])
        repaired = json.loads(scanned(folder / "cut.json", threads=1)[1])
        assert items(repaired) == events[: sum(end <= cut for end in ends)]
        assert not wrapped or repaired.get("baseTimeNanoseconds", 1234) == 1234


def test_a_gzip_stream_cut_anywhere_gives_all_that_zlib_can_read(folder):
    packed = gzip.compress((CASES / "meaning" / "clean.json").read_bytes())
    for cut in range(120, len(packed), 7):
        (folder / "cut.gz").write_bytes(packed[:cut])
        (folder / "cut.json").write_bytes(zlib.decompressobj(31).decompress(packed[:cut]))
        assert scanned(folder / "cut.gz")[1] == scanned(folder / "cut.json")[1]


@settings(max_examples=max(300, settings.default.max_examples))
@given(mutated(st.sampled_from(SAMPLES)), st.integers(16, 3000), st.integers(1, 4))
def test_results_depend_on_neither_chunk_size_nor_threads(folder, text, chunk_size, threads):
    path = folder / "fuzzed.json"
    path.write_bytes(text)
    assert scanned(path, chunk_size=chunk_size, threads=threads) == scanned(path, threads=1)


numbers = st.from_regex(r"-?[0-9]{1,4}([.,][0-9]{1,3}){0,2}(e[-+]?[0-9.]{1,3})?", fullmatch=True)
SPOILED = [
    *(b'"f("x%s") y"', b'"C:\\dir%s\\new"', b'"\x19%s"', b'"\x01 %s"', b'"\\u%s"', b'"\xff%s"'),
    *(b"%s", b"[%s]", b"0x%s", b"%s.#INF", b"%s ms", b"{'a': %s}", b'"sound %s"', b'%s, "b": '),
]


@st.composite
def spoiled_lists(draw):
    """Many events with the same few faults, and numbers of any spelling."""
    kinds = draw(st.lists(st.sampled_from(SPOILED), min_size=1, max_size=3))
    spelled = st.sampled_from(draw(st.lists(numbers, min_size=1, max_size=6)))
    gaps = st.sampled_from(draw(st.sampled_from([[b","], [b",\n"], [b",", b"\n", b", ,"]])))
    text = b"["
    for index in range(draw(st.integers(4, 16))):
        value = draw(st.sampled_from(kinds)) % draw(spelled).encode()
        text += draw(gaps) * bool(index) + b'{"ph": "i", "a": %s, "ts": %d}' % (value, 7**index)
    return text + b"]"


@settings(max_examples=max(150, settings.default.max_examples))
@given(mutated(spoiled_lists()))
def test_a_remembered_remedy_does_what_the_mender_does(folder, text):
    path = folder / "fuzzed.json"
    path.write_bytes(text)
    remembered = scanned(path, threads=1)
    with mock.patch.object(Remedies, "_find", return_value=None):
        assert scanned(path, threads=1) == remembered


@settings(max_examples=max(600, settings.default.max_examples))
@given(mutated(st.sampled_from(SAMPLES)))
def test_any_damage_repairs_to_valid_json_or_is_refused(folder, text):
    path = folder / "fuzzed.json"
    path.write_bytes(text)
    try:
        report = tracemend.check(path)
        [file] = tracemend.repair(path, folder / "out.json", force=True).files
    except tracemend.TracemendError as error:
        assert str(path) in str(error)
        return
    codes = {found.code for found in report.all_findings}
    if "json-lines" not in codes:
        assert report.ok == is_valid_json(text)
        assert len(items(load(file.output))) == file.events_kept + file.placeholders
    if file.rest:
        assert len(items(load(file.rest))) == file.events_in_rest


def test_a_fault_in_every_event_is_counted_placed_and_repaired(tmp_path):
    wanted = [
        {"ph": "X", "name": f'f("x") {i % 9}' if i % 500 else "f", "ts": i * 37, "dur": i / 8}
        for i in range(20_000)
    ]
    path = tmp_path / "quotes.json"
    path.write_text(text := json.dumps(wanted).replace("\\", ""))
    [found] = [each for each in tracemend.check(path).all_findings if each.severity == "error"]
    assert (found.code, found.count) == ("bare-quote", 19_960)
    assert [at.offset for at in found.places] == [m.start() for m in re.finditer("x", text)][:100]
    assert load(tracemend.repair(path, tmp_path / "out.json").files[0].output) == wanted
    assert rows(path, "SELECT sum(dur) FROM events") == [(125 * sum(range(20_000)),)]


@given(
    st.lists(
        st.from_regex(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,22})?([eE]-?0)?", fullmatch=True),
        min_size=1,
    )
)
def test_times_are_read_from_their_digits(folder, numbers):
    path = folder / "times.json"
    path.write_text("[" + ",".join(f'{{"ph": "M", "ts": {number}}}' for number in numbers) + "]")
    exact = [Decimal(number).quantize(Decimal("0.001"), ROUND_HALF_UP) * 1000 for number in numbers]
    assert scanned(path)[0][0][NAMES.index("ts")] == exact


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5e3", 1_500_000),
        ("25E-3", 25),
        ('"7"', 7000),
        ("1e400", None),
        ('"x"', None),
        ("[]", None),
    ],
)
def test_odd_times(tmp_path, text, expected):
    (tmp_path / "t.json").write_text(f'[{{"ph": "i", "ts": {text}}}]')
    assert rows(tmp_path / "t.json", "SELECT ts FROM events") == [(expected,)]
