"""The tree of a CommDebugMode log."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CASES, EXAMPLE, SHARED, cli, needs_shared, text_of

import tracemend
from tracemend.analysis.tree.views import folded, pruned
from tracemend.formats import comm_debug
from tracemend.model.errors import TracemendError

LOGS = CASES / "comm-debug"
DUMP, TABLE = (text_of(LOGS / f"noise1.{form}.gz") for form in ("json", "txt"))
ALL_REDUCE = "c10d_functional.all_reduce"


def tree(*paths, **options):
    with tracemend.open(*paths, **options) as run:
        return run.tree()


def by_name(root):
    return {node.name: node for _, node in root.walk()}


def written(folder, data, name="log"):
    (folder / name).write_bytes(data)
    return folder / name


@needs_shared
@pytest.mark.parametrize(
    "case", ["mlp-tp", "mlp-tp-fsdp2", "transformer-tp", "transformer-tp-fsdp2"]
)
def test_counts_are_torchs_own(case):
    folder = SHARED / "cases" / "comm-debug" / case
    truth = json.loads((folder / "truth.json").read_text())
    trees = [tree(folder / name) for name in truth["files"]]
    for root in [*trees, tree(folder)]:
        own = sum((Counter(node.own_collectives) for _, node in root.walk()), Counter())
        assert root.collectives == own == truth["comm_counts"]
    assert trees[0].children == trees[1].children
    assert trees[2].children == trees[3].children


@pytest.mark.parametrize("level", range(4))
def test_both_forms_agree_at_every_noise_level(level):
    dump, table = (tree(LOGS / f"noise{level}.{form}.gz") for form in ("json", "txt"))
    assert dump.children == table.children
    assert (table.origin.notes, table.collectives) == ([], {ALL_REDUCE: 9})
    block = by_name(table)["Net.layers.1"]
    assert [child.label for child in block.children] == ["up", "act", "down"]  # act runs twice
    assert (block.forward_collectives, block.backward_collectives, block.own_collectives) == (
        *({ALL_REDUCE: 1}, {ALL_REDUCE: 2}, {}),
    )


def test_sharding_and_operations():
    up = by_name(tree(LOGS))["Net.layers.0.up"]
    assert up.type == "torch.nn.modules.linear.Linear"
    assert up.parameters == [("weight", "(Shard(dim=0),)"), ("bias", "(Shard(dim=0),)")]
    assert up.device_mesh == "DeviceMesh((tp=2), 'cpu', stride=(1,))"
    products = [each for each in up.operations if each.name == "aten.addmm.default" and each.shapes]
    assert [each.phase for each in products] == ["forward", "checkpointing"]
    assert products[0].shapes == ("[16]", "[4, 8]", "[8, 16]")
    assert products[0].placements == ("(Shard(dim=0),)", "(Replicate(),)", "(Shard(dim=1),)")


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + DUMP.replace(b"\n", b"\r\n"),
        json.dumps(json.loads(DUMP), sort_keys=True, separators=(",", ":")).encode(),
        b"\xef\xbb\xbf" + TABLE.replace(b"\n", b"\r\n"),
        TABLE.decode().encode("utf-16"),
        TABLE.rstrip(),
        b"".join(b"\x1b[1;33m%s\x1b[0m\n" % line for line in TABLE.splitlines()),
        b"[rank0] step 1: {'loss': 2}\n" + TABLE + b"done\n" + TABLE,
    ],
    ids=["bom", "sorted", "crlf", "utf-16", "no-newline", "colours", "in-output"],
)
def test_logs_as_users_have_them(data, tmp_path):
    root = tree(written(tmp_path, data, "trace.json"))
    assert root.children == tree(LOGS / "noise1.json.gz").children
    assert root.origin.whole


def test_a_cut_table_is_salvaged_and_a_cut_dump_is_refused(tmp_path):
    cut = TABLE[: TABLE.index(b"Net.layers.1.up") + 60]
    root = tree(written(tmp_path, cut))
    assert (root.collectives, root.origin.whole) == ({ALL_REDUCE: 9}, False)
    assert f"cut off at line {cut.count(b'\n') + 1}," in root.origin.notes[0]
    assert list(by_name(root))[-1] == "Net.layers.1.up"
    with pytest.raises(
        TracemendError, match=rf"log: .* cut off at line {DUMP[:9000].count(b'\n') + 1}"
    ):
        tree(written(tmp_path, DUMP[:9000]))


@settings(max_examples=60)
@given(
    st.sampled_from([DUMP, TABLE]), st.integers(0, 9000), st.integers(0, 60), st.binary(max_size=6)
)
def test_damage_never_crashes(tmp_path_factory, data, place, gone, put):
    path = written(tmp_path_factory.getbasetemp(), data[:place] + put + data[place + gone :])
    try:
        modules = comm_debug.read(path).modules
    except TracemendError:
        return
    assert all(0 <= module.parent < index for index, module in enumerate(modules) if index)


def test_the_log_of_the_chosen_rank_beside_traces(tmp_path):
    written(tmp_path, TABLE, "rank0.txt")
    written(tmp_path, TABLE.replace(b"Net", b"Other"), "rank2.txt")
    assert tree(tmp_path, EXAMPLE).children[0].name == "Net"
    assert tree(tmp_path, EXAMPLE, ranks=[2]).children[0].name == "Other"


def test_depth_filter_and_folding():
    root = tree(LOGS)
    [net] = pruned(root, depth=1).children
    assert (net.children, net.hidden, net.collectives) == ([], 13, {ALL_REDUCE: 9})
    assert list(by_name(pruned(root, pattern="LAYERS.*2.d")))[2:] == [
        "Net.layers.2",
        "Net.layers.2.down",
    ]
    assert "Net.layers.0.act" not in by_name(pruned(root, pattern="all_reduce"))
    blocks, head = folded(tree(LOGS / "noise1.txt.gz")).children[0].children
    assert (blocks.label, blocks.repeats, head.repeats) == ("layers.0..2", 3, 1)
    assert [sum(child.collectives.values()) for child in blocks.children] == [3, 0, 6]
    assert len(by_name(root)) == 15


def test_the_command_on_a_deep_log_with_hostile_names(tmp_path):
    lines = ["Global", "  FORWARD PASS", "    *c10d.allreduce_: 2"]
    lines += [" " * 4 * depth + f"m{depth}\x07" for depth in range(1, 1101)]
    path = written(tmp_path, "\n".join(lines).encode() + b"\n")
    shown = cli("tree", path).stdout
    assert "allreduce_ 2 (forward; 2 own)" in shown
    assert "[1100] m1100\\x07" in shown
    node, depth = json.loads(cli("tree", path, "--json").stdout), 0
    assert {"name", "type", "collectives", "children"} <= set(node)
    while node["children"]:
        node, depth = node["children"][0], depth + 1
    assert depth == 1100
