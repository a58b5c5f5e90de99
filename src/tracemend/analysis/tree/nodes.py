"""The tree of modules, whatever it was read from."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from tracemend.formats.comm_debug import Operation

ROOT = "Global"
DEEPEST = 2000
"""What lies deeper counts towards its ancestor at this depth. Deeper JSON would not load."""

FIGURES = (
    *("cpu_ns", "own_cpu_ns", "backward_cpu_ns", "gpu_ns", "own_gpu_ns", "backward_gpu_ns"),
    *("comm_ns", "comm_bytes", "allocated_bytes", "retained_bytes"),
)

type Counts = dict[str, int]


class Origin(Struct):
    """What a tree was made from. `whole` is false if damage may have taken from its counts."""

    kind: Literal["comm-debug", "trace", "execution-trace"]
    files: list[str]
    rank: int | None = None
    steps: int | None = None
    whole: bool = True
    notes: list[str] = []


class Node(Struct, kw_only=True, omit_defaults=True):
    """A module, or the operators of one name. `name` is a module's path, and `label` the part that
    its parent's lacks. Counts and FIGURES include the children, unless their name starts with
    `own`. A figure is None where the source does not give it."""

    name: str
    label: str
    type: str
    collectives: Counts
    own_collectives: Counts = {}
    forward_collectives: Counts = {}
    backward_collectives: Counts = {}
    parameters: list[tuple[str, str]] = []
    device_mesh: str | None = None
    operations: list[Operation] = []
    calls: int | None = None
    recomputed_calls: int | None = None
    cpu_ns: int | None = None
    own_cpu_ns: int | None = None
    backward_cpu_ns: int | None = None
    gpu_ns: int | None = None
    own_gpu_ns: int | None = None
    backward_gpu_ns: int | None = None
    comm_ns: int | None = None
    comm_bytes: int | None = None
    allocated_bytes: int | None = None
    retained_bytes: int | None = None
    repeats: int = 1  # the like siblings that a folded node adds up
    hidden: int = 0  # the nodes below that a depth or a filter left out
    origin: Origin | None = None  # of the root
    children: list[Node]

    def __repr__(self) -> str:
        return f"<Node {self.name}: {len(self.children):,} children, {self.collectives}>"

    def walk(self) -> Iterator[tuple[int, Node]]:
        """This node and all below it, parents first, each with its depth."""
        stack = [(0, self)]
        while stack:
            depth, node = stack.pop()
            yield depth, node
            stack += [(depth + 1, child) for child in reversed(node.children)]


def new_node(name: str, parent: Node | None, type: str = "") -> Node:
    label = name.removeprefix(f"{parent.name}.") if parent else name
    node = Node(name=name, label=label, type=type, collectives={}, children=[])
    if parent:
        parent.children.append(node)
    return node


def added(counts: Iterable[Counts]) -> Counts:
    total: Counts = {}
    for each in counts:
        for name, count in each.items():
            total[name] = total.get(name, 0) + count
    return total


def without(total: Counts, parts: Iterable[Counts]) -> Counts:
    return dict(Counter(total) - Counter(added(parts))) if total else {}


def add_up_collectives(root: Node) -> None:
    """From nodes that have only their own counts, in the passes too."""
    for _, node in reversed(list(root.walk())):
        node.collectives = added([node.own_collectives, *(c.collectives for c in node.children)])
        if node.collectives:
            family = [node, *node.children]
            node.forward_collectives = added(each.forward_collectives for each in family)
            node.backward_collectives = added(each.backward_collectives for each in family)
