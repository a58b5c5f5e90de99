"""FLOPs of packed, grouped and quantized operators, and the operators that have no count."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import complete, write_trace
lazy import torch
lazy from torch.utils import flop_counter

import tracemend
from tracemend.formats import flops

FP4 = "c10::Float4_e2m1fn_x2"


def count(operator, shapes, values=(), types=()):
    return flops.count_flops(operator, flops.Inputs(shapes, list(values), list(types)))


def test_grouped_and_quantized_products_agree_with_dense_ones(tmp_path):
    def ones(*shape):
        return torch.ones(shape, dtype=torch.bfloat16)

    offsets = torch.tensor([8, 32, 40], dtype=torch.int32)
    weights = torch.ones(24, 16, dtype=torch.int8)
    calls = [  # each with the dense products that it stands for, as (rows, inner, columns)
        ((ones(40, 16), ones(3, 16, 24), offsets), [(8, 16, 24), (24, 16, 24), (8, 16, 24)]),
        ((ones(3, 8, 16), ones(16, 40), offsets), [(8, 16, 8), (8, 16, 24), (8, 16, 8)]),
        ((ones(8, 40), ones(40, 16), offsets), [(8, 8, 16), (8, 24, 16), (8, 8, 16)]),
        ((ones(3, 8, 16), ones(3, 16, 32)), [(8, 16, 32)] * 3),
    ]
    with torch.profiler.profile(record_shapes=True) as profile:
        for arguments, _ in calls:
            torch._grouped_mm(*arguments)
        torch._weight_int8pack_mm(ones(5, 16), weights, ones(24))
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    expected = [
        sum(flop_counter.mm_flop((m, k), (k, n)) for m, k, n in products)
        for products in [*(products for _, products in calls), [(5, 16, 24)]]
    ]
    with tracemend.open(tmp_path / "trace.json") as run:
        assert sorted(row["flops"] for row in run.report("flops")["flops"]) == sorted(expected)


@pytest.mark.parametrize("operator", ["aten::_scaled_mm", "aten::_scaled_mm_v2"])
def test_an_fp4_element_holds_two_values(operator):
    shapes = [[64, 128], [128, 32]]
    assert count(operator, shapes, types=["c10::Float8_e4m3fn"] * 2).flops == 2 * 64 * 128 * 32
    assert count(operator, shapes, types=[FP4] * 2).flops == 2 * 64 * 256 * 32


def test_contraction_dim_chooses_the_axes():
    values = [""] * 10 + ["[1, 1]"]
    assert count("aten::_scaled_mm_v2", [[64, 128], [32, 128]], values).flops == 2 * 64 * 128 * 32


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3)), min_size=1, max_size=4))
def test_packed_attention_is_exact_or_not_counted(lengths):
    query_lengths, key_lengths = zip(*lengths, strict=True)
    query, key, offsets = [sum(query_lengths), 4, 8], [sum(key_lengths), 2, 8], [len(lengths) + 1]
    maxima = [str(max(query_lengths)), str(max(key_lengths))]
    dense = [((1, 4, q, 8), (1, 2, k, 8), (1, 2, k, 8)) for q, k in lengths]
    forward = sum(flop_counter.sdpa_flop_count(*shapes) for shapes in dense)
    backward = sum(flop_counter.sdpa_backward_flop_count(shapes[0], *shapes) for shapes in dense)
    batched = [[1, *query], [1, *key], [1, *key]]
    calls = [
        ("flash_attention_forward", [query, key, key], forward),
        ("efficient_attention_forward", [*batched, []], forward),
        ("cudnn_attention_forward", [query, key, key, []], forward),
        ("flash_attention_backward", [query, query, key, key, query, []], backward),
        ("efficient_attention_backward", [batched[0], *batched, [], batched[0]], backward),
    ]
    is_determined = len(set(query_lengths)) == 1 or len(set(key_lengths)) == 1
    for name, shapes, expected in calls:
        values = [""] * (len(shapes) + 2) + maxima
        assert count(f"aten::_{name}", [*shapes, offsets, offsets], values) == (
            (expected, None) if is_determined else (None, flops.NO_LENGTHS)
        )


def test_attention_over_a_partly_filled_cache_is_not_counted():
    shapes = [[2, 1, 4, 8], [2, 512, 4, 8], [2, 512, 4, 8], *[[]] * 10, [2]]
    assert count("aten::_flash_attention_forward", shapes) == (None, flops.NO_LENGTHS)


def test_a_matrix_operator_without_a_formula_is_listed(tmp_path):
    def operator(name, start, duration):
        args = {"Input Dims": [[4, 4], [4, 4]], "Input type": ["float"] * 2}
        return complete(name, start, duration, cat="cpu_op", args=args)

    events = [
        operator("aten::linear", 0, 10),
        operator("aten::mm", 1, 8),
        operator("aten::mkldnn_linear", 2, 6),
        operator("aten::_cslt_sparse_mm", 20, 3),
        operator("mylib::fused_gemm", 30, 4),
        operator("triton_tem_fused_addmm_0", 40, 5),
        operator("aten::upsample_bilinear2d", 50, 1),
        operator("fbgemm::permute_sparse_features", 60, 1),
    ]
    with tracemend.open(write_trace(tmp_path / "trace.json", events, schemaVersion=1)) as run:
        report = run.report("flops")
    assert {r["operator"]: (r["flops"], r["not_counted"]) for r in report["flops"]} == {
        "aten::mm": (2 * 4 * 4 * 4, None),
        "aten::_cslt_sparse_mm": (None, "no formula"),
        "mylib::fused_gemm": (None, "no formula"),
        "triton_tem_fused_addmm_0": (None, "no formula"),
    }
    assert [each.reason for each in report.withheld] == [
        "some operators are not counted: no formula"
    ]
