"""What holds of Chakra graphs for any input."""

import ast
import json

import numpy as np
from chakra_support import (
    Job,
    graphs,
    tensor,
)
from hypothesis import given
from hypothesis import strategies as st

from tracemend.export.chakra.linking import align

SMALL = st.integers(-1, 6)
TEXT = st.text(st.characters(max_codepoint=0xD7FF) | st.sampled_from("\"'\\/[],ntf"), max_size=6)
TENSORS = st.builds(tensor, SMALL, SMALL, SMALL, st.sampled_from(["cpu", "cuda:0"]))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | TEXT | TENSORS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=8,
)
NAMES = st.sampled_from(
    [
        *("a", "b", "c10d::send", "c10d::allreduce_", "record_param_comms", "nccl:all_reduce"),
        *("gloo:send", "gloo:all_gather", "## process_group:init ##"),
    ]
)


@given(st.lists(VALUES, max_size=4), TEXT, st.sampled_from([None, 1]), st.booleans())
def test_arguments_are_python_literals(tmp_path_factory, values, schema, indent, escaped):
    folder = tmp_path_factory.mktemp("literals")
    attrs = [{"value": schema, "name": "op_schema"}, {"value": -5, "type": [], "name": "seq_id"}]
    node = {"id": 1, "name": "a", "ctrl_deps": 1, "inputs": {"values": values}, "attrs": attrs}
    text = json.dumps({"schema": "1.1.1", "nodes": [node]}, indent=indent, ensure_ascii=escaped)
    (folder / "et.json").write_bytes(text.encode())
    [[written]] = graphs(folder / "et.json", folder)[0].values()
    assert ast.literal_eval(written.inputs.values) == values
    assert (written.attr["op_schema"], written.attr["seq_id"]) == (schema, -5)


@given(st.data())
def test_nonsense_still_gives_an_acyclic_graph(tmp_path_factory, data):
    job, times, few = Job(), st.integers(-1, 30), st.integers(0, 2)
    for _ in range(data.draw(st.integers(1, 8))):
        job.op(
            *data.draw(st.tuples(NAMES, times, times, st.none() | SMALL, few)),
            **data.draw(st.fixed_dictionaries({"scope": few, "fw_tid": few})),
            inputs=data.draw(st.lists(TENSORS | VALUES, max_size=6)),
            outputs=data.draw(st.lists(TENSORS, max_size=2)),
        )
    for name in data.draw(
        st.lists(st.sampled_from(["k", "ncclKernel_AllReduce", "nccl"]), max_size=4)
    ):
        job.kernel(name, *data.draw(st.tuples(times, times, times, few, few)))
        job.runtime("cudaDeviceSynchronize", *data.draw(st.tuples(times, times, few)))
    keys = st.sampled_from(["id", "name", "ctrl_deps", "attrs", "inputs", "ts", "dur", "args"])
    for key, value in data.draw(st.lists(st.tuples(keys, SMALL | VALUES), max_size=3)):
        data.draw(st.sampled_from(job.nodes[:-1] + job.events))[key] = value
    for event in job.events if data.draw(st.booleans()) else ():
        if event["cat"] == "cpu_op":
            event["args"] = {}
    folder = tmp_path_factory.mktemp("nonsense")
    found, counts = graphs(job.write(folder / "in"), folder)
    kept = sum("et_id" in node.attr for node in found[0])
    assert kept + counts["nodes_left_out"] == len(job.nodes)


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.integers(0, 5), min_size=1))
def test_links_by_order_keep_names_and_order(ours, theirs):
    found, _ = align(np.array(ours), np.array(theirs))
    linked = [(name, place) for name, place in zip(ours, found, strict=True) if place >= 0]
    assert all(theirs[place] == name for name, place in linked)
    assert (np.diff([place for _, place in linked]) > 0).all()


@given(st.integers(0, 2**32), st.integers(0, 3), st.integers(0, 3))
def test_windows_that_overlap_are_linked_step_to_step(seed, skipped, cut):
    step = np.random.default_rng(seed).integers(0, 20, 150)
    whole = np.concatenate([[100 + number, *step] for number in range(8)])
    first, last = 151 * skipped + 40, len(whole) - 151 * cut
    theirs = np.insert(np.arange(first, len(whole)), 500, 160)
    found, ambiguous = align(whole[:last], whole[theirs])
    assert not ambiguous
    assert (found[:first] < 0).all()
    assert (whole[theirs[found[first:]]] == whole[first:last]).all()
    assert np.abs(theirs[found[first:]] - np.arange(first, last)).astype(bool).sum() <= 3
