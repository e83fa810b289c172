import pytest

from extender.errors import BadInput
from extender.objects.quantity import LARGEST, amount
from extender.sandbox.pods import container, pod
from tests.offline import as_pod


@pytest.mark.parametrize(
    ("quantity", "per_unit", "expected"),
    [
        ("3k", 1, 3000),
        ("16Gi", 1, 16 << 30),
        ("1.5", 1000, 1500),
        ("250m", 1000, 250),
        ("100m", 1, 1),
        ("12e3", 1, 12000),
        ("1E", 1, 10**18),
        (8, 1, 8),
        (0.1, 1000, 100),
        ("9" * 20, 1, LARGEST),
    ],
)
def test_quantities_read_as_kubernetes_reads_them(quantity, per_unit, expected):
    assert amount(quantity, per_unit) == expected


@pytest.mark.parametrize("quantity", ["NaN", "1e999999", "-1", "", "1 Gi", "1GB"])
def test_what_is_not_a_quantity_is_refused(quantity):
    with pytest.raises(BadInput, match="not a quantity"):
        amount(quantity)


def test_a_pod_reserves_its_peak_plus_its_overhead():
    early = [
        container("proxy", {"cpu": 1}, restartPolicy="Always"),
        container("unpack", {"cpu": 6, "memory": "1Gi"}),
    ]
    limits = {"cpu": 4, "memory": "8Gi"}
    spec = as_pod(pod("p", limits, initContainers=early, overhead={"cpu": "250m"})).spec

    assert (spec.requested("cpu", 1000), spec.requested("memory")) == (7250, 8 << 30)


def test_a_pod_level_request_replaces_its_containers():
    spec = as_pod(pod("p", {"cpu": 1}, resources={"requests": {"cpu": "3"}})).spec

    assert spec.requested("cpu", 1000) == 3000
