"""Chakra's own code reads the `.et` files, finds no cycle, and agrees on what both tools write."""

import ast
import gzip
import json
import subprocess
from collections import Counter
from pathlib import Path

import peers
import pytest

import tracemend

SHARED = Path(__file__).parents[2] / "shared"
CLEAN = SHARED / "cases/execution-trace-race/clean"
RUNS = {
    "dlrm-8rank": (8, 8, SHARED.glob("corpus/*/dlrm-8rank")),
    "megatron-tp8": (8, 84, SHARED.glob("corpus/*/megatron-tp8")),
    "clean": (2, 3, [CLEAN]),
}
READER = """import json, sys
from chakra.schema.protobuf import et_def_pb2 as schema
from chakra.src.converter.pytorch_converter import PyTorchConverter
from chakra.src.third_party.utils.protolib import decodeMessage, openFileRd

for path in sys.argv[1:]:
    file, nodes = openFileRd(path), {}
    assert decodeMessage(file, schema.GlobalMetadata())
    while decodeMessage(file, node := schema.Node()):
        nodes[node.id] = node
    if "theirs" not in path:
        PyTorchConverter().identify_cyclic_dependencies(nodes)
    print(json.dumps([
        {a.name: [slot := a.WhichOneof("value"), getattr(a, slot)] for a in node.attr}
        | {"id": node.id, "name": node.name, "type": schema.NodeType.Name(node.type)}
        | {"io": [t for x in (node.inputs, node.outputs) for t in (x.values, x.shapes, x.types)]}
        for node in nodes.values()
    ]))
"""

pytestmark = pytest.mark.skipif(not CLEAN.is_dir(), reason="../shared is absent")


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEMEND_CACHE", str(tmp_path / "cache"))


def convert(sources, path):
    written = tracemend.open(sources).write(path)
    return list(map(Path, written.files)), Counter(written.changes, nodes=written.events)


def read(paths):
    python = peers.chakra_converter().with_name("python")
    return list(
        map(json.loads, subprocess.check_output([python, "-c", READER, *paths]).splitlines())
    )


@pytest.mark.parametrize("name", RUNS)
def test_chakra_reads_every_rank_and_their_collectives_agree(name, tmp_path):
    ranks, calls, sources = RUNS[name]
    paths, counts = convert(list(sources), tmp_path / "job.et")
    graphs = read(paths)
    assert (len(graphs), sum(map(len, graphs))) == (ranks, counts["nodes"])
    all_to_all = ["int64_val", 6]  # each rank sends its own amount
    sequences = [
        [
            (n["comm_type"], n["pg_ranks"], n["comm_type"] == all_to_all or n["comm_size"])
            for n in nodes
            if n["type"] == "COMM_COLL_NODE"
        ]
        for nodes in graphs
    ]
    assert len(sequences[0]) == calls
    assert sequences == [sequences[0]] * ranks


def test_nodes_say_what_those_of_chakras_converter_say(tmp_path):
    source = gzip.decompress((CLEAN / "rank0.et.json.gz").read_bytes())
    (tmp_path / "et.json").write_bytes(source)
    arguments = ["PyTorch", "--input", "et.json", "--output", "theirs.et"]
    subprocess.run([peers.chakra_converter(), *arguments], cwd=tmp_path, check=True)
    paths, _ = convert(CLEAN, tmp_path / "job.et")
    ours, theirs = read([paths[0], tmp_path / "theirs.et"])
    by_id = {node["et_id"][1]: node for node in ours}
    assert len(theirs) == len(ours) - 1  # it drops the root
    for node in theirs:
        same = by_id[node["id"]]
        keys = ["name", "rf_id", "seq_id", "scope", "tid", "fw_tid", "op_schema"]
        keys += [] if node["name"].startswith("gloo:") else ["type", "is_cpu_op"]
        assert [same[key] for key in keys] == [node[key] for key in keys]
        assert list(map(ast.literal_eval, same["io"])) == list(map(ast.literal_eval, node["io"]))
