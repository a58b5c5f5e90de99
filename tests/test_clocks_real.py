"""Alignment of real recordings, whose ranks shared one clock before they were skewed."""

import pytest
from skewed import DLRM, MEGATRON, STRAGGLERS, outcome, slim
from support import needs_shared, rows

pytestmark = needs_shared


def name(path):
    return path.name


@pytest.fixture(scope="module", params=[MEGATRON, DLRM], ids=name)
def nccl(request, tmp_path_factory):
    return slim(request.param, tmp_path_factory.mktemp("nccl") / "slim")


@pytest.mark.parametrize(("ranks_per_host", "host_names"), [(1, True), (4, True), (4, False)])
def test_offsets_over_nccl(nccl, ranks_per_host, host_names, tmp_path):
    found = outcome(nccl, tmp_path, ranks_per_host=ranks_per_host, host_names=host_names)
    assert found.error <= 15
    assert found.uncertainty <= 200
    assert (found.covered, found.breaches) == (True, 0)


@pytest.mark.parametrize(
    ("how", "cut_seed", "limit"), [({"drift_ppm": 300}, None, 30), ({}, 1, 15)]
)
def test_drift_and_late_windows(how, cut_seed, limit, tmp_path):
    found = outcome(slim(MEGATRON, tmp_path / "slim", cut_seed), tmp_path / "skewed", **how)
    assert found.error <= limit
    assert found.uncertainty <= 200
    assert (found.covered, found.breaches) == (True, 0)


@pytest.mark.parametrize("host_names", [True, False])
@pytest.mark.parametrize("source", STRAGGLERS, ids=name)
def test_stragglers_over_gloo_move_no_clock(source, host_names, tmp_path):
    found = outcome(source, tmp_path, seed=3, host_names=host_names)
    assert found.error <= 2000
    assert (found.drift_ppm, found.covered, found.breaches) == (0, True, 0)


@pytest.mark.parametrize("source", [MEGATRON, DLRM, *STRAGGLERS], ids=name)
def test_one_host_as_recorded_is_left_alone(source):
    assert rows(source, "SELECT DISTINCT offset_ns, drift_ppm FROM ranks") == [(0, 0)]
    assert rows(source, "SELECT count(*) - count(id) FROM collectives") == [(0,)]
