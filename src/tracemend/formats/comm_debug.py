"""The log of DTensor's CommDebugMode, as JSON or as text."""

import re
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from tracemend.model.errors import UnreadableError
from tracemend.model.units import plural
from tracemend.scan.source import Source

FORMAT = "comm-debug"
TRIVIAL = frozenset(
    f"aten.{name}.default" for name in ("detach", "t", "view", "_to_copy", "as_strided")
) | {"aten.transpose.int"}
"""The operations that only noise level 3 lists."""

type Phase = Literal["forward", "backward", "checkpointing"]
type _Counts = list[tuple[str, Annotated[int, Meta(ge=0)]]]

_PHASES: dict[str, Phase] = {
    "FORWARD PASS": "forward",
    "BACKWARD PASS": "backward",
    "ACTIVATION CHECKPOINTING": "checkpointing",
}
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_KEY = re.compile(r'\A\s*\{.*?"(fqn|collectives_forward|collectives_backward)"\s*:', re.DOTALL)
_TABLE = re.compile(r"^Global[ \r]*\n(?= {2}(?:FORWARD|BACKWARD) PASS| {4}\S|\s*\Z)", re.MULTILINE)
_COUNT = re.compile(r"\*(\S+): ([0-9]{1,18})")
_WHOLE_LINE = re.compile(
    r" +(\w+ PASS|\*module type: class '.*'|\*\*.*\.default|device mesh: .*\)\))"
)
_DETAILS = ("shape", "sharding", "device mesh")
_MODULE_INDENT = 4
_REMEDY = "Write the log again, or give its text form: that can be read even when it is cut off."


class Operation(Struct, frozen=True, omit_defaults=True):
    """Calls that are alike. Shapes and placements are those of the DTensor arguments."""

    name: str
    phase: Phase
    shapes: tuple[str, ...]
    placements: tuple[str, ...]
    device_mesh: str | None
    count: int


class Module(Struct):
    """`parent` indexes the log's modules. Counts include the module's descendants."""

    path: str
    parent: int
    type: str = ""
    parameters: list[tuple[str, str]] = []
    counts: dict[Phase, dict[str, int]] = {}
    operations: list[Operation] = []


class Log(Struct):
    """Parents come before their children. `notes` say what was not read."""

    modules: list[Module]
    cut: bool = False
    notes: list[str] = []


class _Call(Struct, gc=False):
    name: str
    input_shape: tuple[str, ...] = ()
    input_sharding: tuple[str, ...] = ()
    device_mesh: str | None = None


class _Dump(Struct):
    fqn: str
    module_type: str = ""
    parameters: list[tuple[str, str]] = []
    children: list[_Dump] = []
    collectives_forward: _Counts = []
    collectives_backward: _Counts = []
    operations_forward: list[_Call] = []
    operations_backward: list[_Call] = []
    operations_checkpointing: list[_Call] = []


def is_log(head: bytes) -> bool:
    text = _decoded(head)
    found = _KEY.match(text)
    return bool((found and (found[1] != "fqn" or '"Global"' in text)) or _TABLE.search(text))


def read(path: Path) -> Log:
    data, buffer = bytearray(), memoryview(bytearray(1 << 20))
    with Source(path) as source:
        while count := source.fill(buffer):
            data += buffer[:count]
    text = _decoded(data)
    if table := _TABLE.search(text):
        return _read_table(text, table.start(), bool(source.damage))
    try:
        return _read_dump(msgspec.json.decode(text, type=_Dump))
    except msgspec.ValidationError as error:
        reason = f"it is not as CommDebugMode writes it: {error}"
    except msgspec.DecodeError as error:
        place = re.search(r"\(byte ([0-9]+)\)", str(error))
        line = text.encode()[: int(place[1]) if place else None].count(b"\n") + 1
        reason = f"the communication log is {'damaged' if place else 'cut off'} at line {line:,}"
        reason += ", and its totals come last"
    except RecursionError:
        reason = "the communication log is nested too deeply"
    raise UnreadableError(path, reason, _REMEDY)


def _decoded(data: bytes | bytearray) -> str:
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return _COLOUR.sub("", data.decode(encoding, "replace"))


def _type(text: str) -> str:
    return text.removeprefix("class '").removesuffix("'")


def _operations(calls: list[tuple[Phase, _Call]]) -> list[Operation]:
    alike = Counter(
        (call.name, phase, call.input_shape, call.input_sharding, call.device_mesh or None)
        for phase, call in calls
    )
    return [
        Operation(name, phase, tuple(map(_shape, shapes)), placements, mesh, count)
        for (name, phase, shapes, placements, mesh), count in alike.items()
    ]


def _shape(text: str) -> str:
    return text[11:-1] if text.startswith("torch.Size(") else text


def _read_dump(root: _Dump) -> Log:
    """A module is listed once for each of its calls, each time with the totals of all."""
    modules: list[Module] = []
    stack, seen = [(root, -1)], set()
    while stack:
        dump, parent = stack.pop()
        if dump.fqn in seen:
            continue
        seen.add(dump.fqn)
        stack += [(child, len(modules)) for child in reversed(dump.children)]
        module = Module(dump.fqn, parent, _type(dump.module_type), dump.parameters)
        module.counts["forward"] = dict(dump.collectives_forward)
        module.counts["backward"] = dict(dump.collectives_backward)
        module.operations = _operations(
            [(p, call) for p in _PHASES.values() for call in getattr(dump, f"operations_{p}")]
        )
        modules.append(module)
    return Log(modules)


def _read_table(text: str, start: int, damaged: bool) -> Log:
    """A table may be in the middle of a job's output. The next one ends it."""
    tables = list(_TABLE.finditer(text, start))
    end = tables[1].start() if len(tables) > 1 else len(text)
    *lines, rest = text[start:end].split("\n")
    if _WHOLE_LINE.fullmatch(rest):  # an editor took the last line's end
        lines, rest = [*lines, rest], ""
    reader = _Table()
    strays = [number for number, line in enumerate(lines) if not reader.take(line.rstrip())]
    log = reader.finished()
    if damaged or rest.startswith(" "):
        line = text.count("\n", 0, end) + 1
        log.cut = True
        log.notes.append(f"it is cut off at line {line:,}, so later modules are missing")
    if strays:
        first = text.count("\n", 0, start) + strays[0] + 1
        count = plural(len(strays), "line")
        log.notes.append(f"skipped {count} of other text, the first at line {first:,}")
    if len(tables) > 1:
        log.notes.append(f"it holds {len(tables):,} tables, and this is the first")
    return log


class _Table:
    """Takes the text form line by line."""

    def __init__(self) -> None:
        self._modules: list[Module] = []
        self._calls: list[list[tuple[Phase, _Call]]] = []
        self._known: dict[str, tuple[int, int]] = {}  # by path: depth and index
        self._open: list[tuple[int, int]] = []
        self._phase: Phase | None = None

    def take(self, line: str) -> bool:
        """Whether the line is part of a table."""
        body = line.lstrip(" ")
        indent = len(line) - len(body)
        if not self._modules:
            return self._begin(body, 0)
        if not indent:
            return not body
        module, calls = self._modules[-1], self._calls[-1]
        key, _, value = body.partition(": ")
        if body in _PHASES:
            self._phase = _PHASES[body]
        elif self._phase and body.startswith("**"):
            calls.append((self._phase, _Call(body[2:])))
        elif self._phase and (count := _COUNT.fullmatch(body)):
            module.counts.setdefault(self._phase, {})[count[1]] = int(count[2])
        elif calls and key in _DETAILS:
            call = calls[-1][1]
            if key == "device mesh":
                call.device_mesh = value
            else:
                setattr(call, f"input_{key}", _items(value))
        elif key == "*module type":
            module.type = _type(value)
        elif not self._phase and key.startswith("*") and value:
            module.parameters.append((key[1:], value))
        elif indent % _MODULE_INDENT == 0 and not value and not body.startswith("*"):
            return self._begin(body, indent // _MODULE_INDENT)
        else:
            return body == "*Parameter List"
        return True

    def finished(self) -> Log:
        for module, calls in zip(self._modules, self._calls, strict=True):
            module.operations = _operations(calls)
        return Log(self._modules)

    def _begin(self, path: str, depth: int) -> bool:
        while self._open and self._open[-1][0] >= depth:
            self._open.pop()
        parent = self._open[-1][1] if self._open else -1
        # Modules are listed by their first calls, so one may follow its parent's sibling.
        if parent > 0 and not path.startswith(f"{self._modules[parent].path}."):
            owner = path.rpartition(".")[0]
            found = self._known.get(owner) or self._known.get(owner.rpartition(".")[0])
            parent = found[1] if found and found[0] == depth - 1 else parent
        self._known[path] = depth, len(self._modules)
        self._open.append(self._known[path])
        self._modules.append(Module(path, parent))
        self._calls.append([])
        self._phase = None
        return True


@lru_cache(4096)
def _items(text: str) -> tuple[str, ...]:
    """Those of a printed list, which may hold commas within parentheses."""
    items, depth, start = [], 0, 1
    for mark in re.finditer(r"[(),]", text):
        depth += {"(": 1, ")": -1, ",": 0}[mark[0]]
        if mark[0] == "," and not depth:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    return (*items, text[start:-1].strip())
