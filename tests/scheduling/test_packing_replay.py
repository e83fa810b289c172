import re

import pytest
from click import ClickException
from click.testing import CliRunner

from benchmarks import packing
from benchmarks.rig import trace
from benchmarks.rig.trace import TraceNode, TracePod

NODES = (
    "sn,cpu_milli,memory_mib,gpu,model\na,64000,262144,2,A10\nb,64000,262144,2,A100\nc,8000,9,0,\n"
)
FIVE_COLUMNS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n"
PODS = FIVE_COLUMNS + "p,1000,1024,1,300\n"


def run(folder, pods, nodes=NODES):
    for name, text in (("nodes", nodes), ("pods", pods)):
        (folder / name).write_bytes(text.encode())
    arguments = ["--nodes", folder / "nodes", "--pods", folder / "pods"]
    return CliRunner().invoke(packing.main, list(map(str, arguments)))


@pytest.mark.parametrize(
    "pods",
    [
        PODS,
        "\ufeff" + PODS.upper().replace("\n", "\r\n\r\n"),
        PODS.replace(",300", ", 300.0,"),
        PODS.replace(",", ";"),
    ],
)
def test_the_allocated_share_is_printed_last(tmp_path, pods):
    assert run(tmp_path, pods).output.splitlines()[-1] == "allocated 90.00%"


def test_a_model_is_matched_whole(tmp_path):
    pods = FIVE_COLUMNS.replace("\n", ",gpu_spec\n") + "p,1000,1024,1,1000,T4|A10\n"

    assert run(tmp_path, pods).output.splitlines()[-1] == "allocated 50.00%"


@pytest.mark.parametrize(
    ("pods", "why"),
    [
        (PODS.replace("300", "0.3"), "line 2: gpu_milli is '0.3'"),
        (PODS.replace("cpu_milli", "cpu"), "no column cpu_milli"),
        (PODS.replace("1024", "1,024"), "6 cells under 5 headings"),
        (FIVE_COLUMNS + "p,1000,1024,0,0\n", "no pod that asks for a GPU"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(tmp_path, pods, why):
    result = run(tmp_path, pods)

    assert result.exit_code == 2
    assert re.search(why, result.output)


@pytest.mark.parametrize("listed", [3, 500])
def test_arrivals_ask_for_130_percent_whether_the_list_is_short_or_long(listed):
    pods = [TracePod(at, 0, 1, 500) for at in range(listed)]

    order = trace.arrivals([TraceNode(0, 0, 10, "T4")], pods, seed=1)

    assert len(order) == 26
    assert len(set(order)) == min(listed, 26)


def test_an_impossible_placement_is_not_counted():
    with pytest.raises(ClickException, match="over capacity"):
        packing.allocated_percent(
            [TraceNode(1000, 1, 1, "T4")], [TracePod(2000, 1, 1, 500)], {0: 0}
        )


@pytest.mark.parametrize("name", sorted(packing.PUBLISHED_BEST))
def test_a_quarter_of_the_production_cluster_is_95_percent_allocated(shared_data, name):
    nodes = trace.read_nodes(shared_data / "traces" / packing.NODES)[::4]
    order = trace.arrivals(nodes, trace.read_pods(shared_data / "traces" / name), seed=1)

    assert packing.allocated_percent(nodes, order, packing.replay(nodes, order, seed=1)) > 95
