"""The tables' requests: the sections of the report, and those of the diff."""

from operator import itemgetter

from tracemend.model.errors import TracemendError
from tracemend.viewer.viewed import Params, Route, Viewed
lazy from tracemend.analysis.answer import Row
lazy from tracemend.analysis.diff import Diff, compare
lazy from tracemend.analysis.report import Report

MOST_ROWS = 20_000


def _diff(viewed: Viewed) -> Diff:
    if not viewed.before:
        raise TracemendError("there is no run to compare with. Give one with --before.")
    return compare(viewed.before, viewed.run, viewed.work)


def _result(viewed: Viewed, params: Params) -> Report | Diff:
    return viewed.once(_diff) if params["of"] == "diff" else viewed.report()


def sections(viewed: Viewed, params: Params) -> object:
    """Those that have rows, or a reason to have none."""
    result = _result(viewed, params)
    listed = [
        {
            "name": name,
            "title": table.title,
            "count": len(table.rows),
            "withheld": [each for each in result.withheld if each.section == name],
        }
        for name, table in result.tables.items()
    ]
    return {
        "sections": [each for each in listed if each["count"] or each["withheld"]],
        "notes": result.notes if isinstance(result, Diff) else [],
    }


def rows(viewed: Viewed, params: Params) -> object:
    """The first `rows` of the `count` that pass `filter`, sorted `by` a key with its `sign`."""
    found, text, key = (
        _result(viewed, params)[params["name"]],
        params["filter"].lower(),
        params["by"],
    )
    if text:
        found = [row for row in found if _passes(row, text)]
    if key:
        known = [row for row in found if isinstance(row.get(key), str | int | float | list)]
        known.sort(key=itemgetter(key), reverse=params.integer("sign", 1) < 0)
        found = known + [row for row in found if row.get(key) is None] if known else found
    return {"rows": viewed.from_origin(found[:MOST_ROWS]), "count": len(found)}


def _passes(row: Row, text: str) -> bool:
    texts = (each.lower() for each in row.values() if isinstance(each, str))
    return text == f"{row.get('rank', '')}" or any(text in each for each in texts)


def embedded(viewed: Viewed) -> dict[str, object]:
    answers: dict[str, object] = {}
    for kind in ("report", "diff") if viewed.before else ("report",):
        answers[f"tables/sections?of={kind}"] = sections(viewed, Params(of=kind))
        for name in _result(viewed, Params(of=kind)).tables:
            answers[f"tables/rows?name={name}&of={kind}"] = rows(viewed, Params(of=kind, name=name))
    return answers


ROUTES: dict[str, Route] = {"tables/sections": sections, "tables/rows": rows}
