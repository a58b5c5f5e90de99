"""Chakra graphs run to their end under ASTRA-sim's rules."""

import json

import chakra_reader as et
import pytest
from astra_model import Simulation
from chakra_support import PID, Job, collectives, graphs, tensor
from gloo_jobs import run_ranks
from support import SHARED, needs_shared

GROUPS_NAME = "## process_group:init ##"


def add_call(job, operation, group_name, ranks, element_count=256, label=None):
    start = 20 * len(job.nodes)
    inputs = [tensor(len(job.nodes), element_count)]
    outer = job.op(f"c10d::{operation}_", start, 9, inputs=[inputs])
    spacing = [ranks[0], ranks[1] - ranks[0] if len(ranks) > 1 else 1, len(ranks)]
    stated = [inputs, [1, False], [group_name, ""], 0, operation, [], [], *spacing, True]
    inner = job.op("record_param_comms", start + 1, 7, outer, inputs=stated)
    job.op(label or f"nccl:{operation}", start + 2, 5, inner, inputs=inputs)


def convert_jobs(jobs, directory, **options):
    for rank, job in enumerate(jobs):
        job.write(directory / "in", rank, profile=False, pid=PID + rank)
    return graphs(directory / "in", directory, **options)


def test_recorded_gloo_job_runs_to_its_end(tmp_path):
    nodes, counts = graphs(run_ranks("communicating.record_collectives", tmp_path, 3), tmp_path)
    Simulation(nodes).run()
    assert collectives(nodes[0], "recorded_operation", "comm_type", "comm_size") == [
        ("barrier", et.ALL_REDUCE, 4),
        ("reduce", et.BROADCAST, 24),
        ("gather", et.BROADCAST, 24),
        ("scatter", et.BROADCAST, 72),
        (None, et.ALL_GATHER, 24),
        (None, et.ALL_TO_ALL, 24),
        (None, et.ALL_REDUCE, 24),
    ]
    assert (12,) in collectives(nodes[0], "recorded_comm_size")
    assert counts["calls_resized"] == 2
    assert [node.attr["comm_src"] for node in nodes[1] if node.type == et.RECV] == [0]


@needs_shared
@pytest.mark.parametrize("name", ["dlrm-8rank", "megatron-tp8"])
def test_corpus_job_runs_to_its_end(tmp_path, name):
    Simulation(graphs(list(SHARED.glob(f"corpus/*/{name}")), tmp_path)[0]).run()


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("threads", [1, 4])
def test_group_names_become_distinct_declared_numbers(tmp_path, is_declared, threads):
    groups = {"3fa9": [0, 1], "3b07": [2, 3], "dp": [0, 2], "9" * 40: [1, 3], "2145": [0, 1, 2, 3]}
    jobs = [Job() for _ in range(4)]
    for rank, job in enumerate(jobs):
        own = {name: ranks for name, ranks in groups.items() if rank in ranks}
        if is_declared:
            listed = [{"pg_name": n, "ranks": r, "group_size": len(r)} for n, r in own.items()]
            job.op(GROUPS_NAME, 0, 1, inputs=[json.dumps(listed)])
        for name, ranks in own.items():
            add_call(job, "all_reduce", name, ranks)
    nodes, counts = convert_jobs(jobs, tmp_path, threads=threads)
    Simulation(nodes).run()
    names = {
        pair for own in nodes.values() for pair in collectives(own, "recorded_pg_name", "pg_name")
    }
    assert names == {
        (None, "2145"),
        ("3fa9", "2144"),
        ("dp", "2143"),
        ("9" * 40, "2142"),
        ("3b07", "2141"),
    }
    assert (counts["calls_in_renumbered_group"], counts["groups_declared"]) == (8, 12)
    assert counts["group_lists_as_compute"] == 4 * is_declared


def test_calls_that_cannot_be_modelled_become_compute_nodes(tmp_path):
    jobs = [Job(), Job()]
    for rank, job in enumerate(jobs):
        add_call(job, "all_reduce", str(5 + rank), [rank])
        add_call(job, "all_gather", "0", [0, 1], element_count=0)
        add_call(job, "recv", "0", [0, 1])
    nodes, counts = convert_jobs(jobs, tmp_path)
    Simulation(nodes).run()
    assert {node.type for node in nodes[0]} == {et.COMPUTE}
    assert counts["calls_without_peer"] == 2
    assert counts["calls_without_traffic"] == 2


def test_later_graph_of_rank_declares_only_new_groups(tmp_path):
    for rank in range(2):
        for index in range(2):
            job = Job()
            job.op(GROUPS_NAME, 0, 1, inputs=['[{"pg_name": "0", "ranks": [], "group_size": 2}]'])
            for _ in range(index + 1):
                add_call(job, "all_reduce", str(index), [0, 1])
            job.write(tmp_path / "in", rank, False, f".{index}", pid=PID + rank, start_ts=index)
    nodes, _ = graphs(tmp_path / "in", tmp_path)
    Simulation(nodes).run()
    declared = [json.loads(n.inputs.values[2:-2]) for n in nodes[0] if n.type == et.METADATA]
    assert [[group["pg_name"] for group in groups] for groups in declared] == [["0"], ["1"]]


def test_receive_without_send_is_counted(tmp_path):
    jobs = [Job(), Job()]
    add_call(jobs[0], "send", "0", [0, 1], label="nccl:send 0->1")
    for _ in range(3):
        add_call(jobs[1], "recv", "0", [0, 1], label="nccl:recv 1<-0")
    nodes, counts = convert_jobs(jobs, tmp_path)
    assert counts["calls_unmatched"] == 2
    with pytest.raises(AssertionError, match="rank 1 stalls"):
        Simulation(nodes).run()
