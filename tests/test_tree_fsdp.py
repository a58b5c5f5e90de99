"""FSDP's collectives belong to the modules whose parameters they move."""

import json
from collections import Counter

import pytest
from gloo_jobs import run_ranks

import tracemend

PASS_COUNT = 2
FLOAT_BYTES = 4
BLOCK_ELEMENTS = [2 * 8 * hidden_size for hidden_size in (16, 32, 64)]
MODELS = ["fsdp2", "fsdp2-prefetch", "fsdp1", "fsdp1-prefetch", "fsdp1-nested"]


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return run_ranks("sharding.record_models", tmp_path_factory.mktemp("fsdp"), 2)


def read_tree(path):
    with tracemend.open(path) as run:
        return run.tree()


def count_own_collectives(root):
    """Return the all-gathers and reductions of each node that has any, parents first."""
    counts = [
        Counter({"gather" in operation: count for operation, count in node.own_collectives.items()})
        for _, node in root.walk()
    ]
    return [(own[True], own[False]) for own in counts if own]


def get_expected_counts(model):
    """Per pass a unit is gathered twice and reduced once. The root stays gathered."""
    unit_count = 6 if model == "fsdp1-nested" else 3
    return [(PASS_COUNT, PASS_COUNT)] + [(2 * PASS_COUNT, PASS_COUNT)] * unit_count


@pytest.mark.parametrize("source", ["annotations", "frames", "log1"])
@pytest.mark.parametrize("model", MODELS)
def test_each_unit_has_its_own_collectives(recordings, model, source):
    root = read_tree(recordings / model / f"{source}.rank0.json")
    assert count_own_collectives(root) == get_expected_counts(model)
    owners = [node for _, node in root.walk() if node.own_collectives]
    assert all(not node.type or "FSDP" in node.type or "Sharded" in node.type for node in owners)


@pytest.mark.parametrize("model", ["fsdp2-prefetch", "fsdp1-prefetch"])
def test_bytes_are_those_of_the_units_parameters(recordings, model):
    root = read_tree(recordings / model / "labels")
    blocks = [node for _, node in root.walk() if node.type.endswith("Block")]
    expected = [3 * PASS_COUNT * FLOAT_BYTES * elements for elements in BLOCK_ELEMENTS]
    assert [block.comm_bytes for block in blocks] == expected


@pytest.mark.parametrize("model", ["fsdp2", "fsdp1"])
def test_log_without_types_is_reassigned(recordings, model):
    root = read_tree(recordings / model / "log0.rank0.json")
    assert count_own_collectives(root) == get_expected_counts(model)
    assert "Moved" in root.origin.notes[-1]


@pytest.mark.parametrize(("model", "source"), [("unresharded", "log1"), ("prefetch", "log0")])
def test_log_that_cannot_tell_credits_the_whole_model(recordings, model, source):
    path = recordings / f"fsdp2-{model}" / f"{source}.rank0.json"
    root, logged = read_tree(path), json.loads(path.read_text())
    [net] = root.children
    assert net.backward_collectives == dict(logged["collectives_backward"])
    assert not any("c10d._allgather_base_" in child.backward_collectives for child in net.children)
    assert "does not show which modules" in root.origin.notes[0]


def test_trace_shows_which_unit_stays_gathered(recordings):
    root = read_tree(recordings / "fsdp2-unresharded" / "annotations.rank0.json")
    assert count_own_collectives(root) == [(2, 2), (4, 2), (2, 2), (4, 2)]
