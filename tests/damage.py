"""Damages a trace at random, and compares the report on the result with the intact one's."""

import json
import re

from support import strict

import tracemend

BASE_PERIOD_NS = 7_889_238 * 10**9
ROW_KEYS = ("rank", "step", "device", "stream", "bytes", "group_size")


def is_valid_json(text):
    try:
        strict(text)
    except ValueError:
        return False
    return True


def damage_text(text, kind, generator):
    """Return `text` cut, holed or spliced at a random offset, so that it is invalid JSON."""
    while True:
        start = generator.randrange(1, len(text) - 1)
        size = min(int(2 ** generator.uniform(7, 19)), len(text) - start - 1)
        damaged_text = {
            "cut": text[:start],
            "hole": text[:start] + bytes(size) + text[start + size :],
            "splice": text[:start] + text[start + size :],
        }[kind]
        if not is_valid_json(damaged_text):
            return damaged_text


def read_report(path):
    with tracemend.open(path) as run:
        return run.report().to_dict()


def get_row_key(section, row):
    identifying_keys = ROW_KEYS if section == "collectives" else ROW_KEYS[:4]
    return tuple(
        json.dumps(value)
        for key, value in row.items()
        if value is not None
        and (
            key in identifying_keys or (isinstance(value, str | list) and key not in ("timed_on",))
        )
    )


def flatten_numbers(row):
    """Times are taken modulo the period of Kineto's base time, which the damage may have taken.
    `events` is no figure of the job, but a count of what was read."""
    for key, value in row.items():
        if isinstance(value, dict):
            yield from flatten_numbers(value)
        elif type(value) in (int, float) and key != "events":
            yield key, value % BASE_PERIOD_NS if key.endswith("_ts") else value


def find_wrong_figures(intact_report, damaged_report):
    """Return each figure that is neither withheld nor within 1% of the intact report's."""
    withheld_sections = {entry["section"] for entry in damaged_report["withheld"]}
    wrong_figures = []
    for section, intact_rows in intact_report.items():
        if section in ("verdicts", "withheld", "findings", "start_ts", "coverage"):
            continue
        damaged_rows = damaged_report[section]
        if len(damaged_rows) != len(intact_rows) and section not in withheld_sections:
            wrong_figures.append((section, "row count", len(intact_rows), len(damaged_rows)))
        candidates = {}
        for row in intact_rows:
            candidates.setdefault(get_row_key(section, row), []).append(dict(flatten_numbers(row)))
        for row in damaged_rows:
            figures = dict(flatten_numbers(row))
            expected_rows = candidates.get(get_row_key(section, row), [])
            if not any(are_within_one_percent(figures, expected) for expected in expected_rows):
                wrong_figures.append((section, row, expected_rows[:1]))
    intact_verdicts = {verdict["code"] for verdict in intact_report["verdicts"]}
    new_verdicts = {verdict["code"] for verdict in damaged_report["verdicts"]} - intact_verdicts
    return wrong_figures + sorted(new_verdicts - {"incomplete-run"})


def are_within_one_percent(figures, expected_figures):
    return all(
        key in expected_figures
        and abs(value - expected_figures[key]) <= abs(expected_figures[key]) / 100
        for key, value in figures.items()
    )


def add_writer_fault(text, generator):
    """Return `text` with one syntax fault that loses nothing, in a random event."""
    pattern, replacement = generator.choice(
        [
            (rb'("name": ?"[^"]{3})', rb'\1("x")'),
            (rb'("name": ?"[^"]{3})', rb"\1\\q"),
            (rb'("name": ?"[^"]{3})', b"\\1\x01"),
            (rb'\},(\s*\{\s*"ph")', rb"}\1"),
            (rb'\},(\s*\{\s*"ph")', rb"},,\1"),
            (rb'"(pid": )', rb"\1"),
            (rb'("args": ?\{)(?=\s*")', rb'\1"bandwidth": N/A, '),
        ]
    )
    while True:
        start = generator.randrange(text.index(b'"traceEvents"'), len(text))
        faulty_text = text[:start] + re.sub(pattern, replacement, text[start:], count=1)
        if not is_valid_json(faulty_text):
            return faulty_text
