"""A first user's slips get status 2 and a message that names the cause."""

import pytest
from click.testing import CliRunner

from extender.cli.main import main
from tests.docs.manual import ROOT

SLIPS = {
    "plan job.yaml": "--device h100-80gb",
    "plan absent.yaml --device h200": "No such file",
    "plan binary --device h200": "not UTF-8",
    "explain default/p": "give --kubeconfig, --cluster or --server",
    "nodes --cluster job.yaml": "not a Kubernetes object",
    "nodes --kubeconfig binary": "cannot use the kubeconfig",
    "pools --server localhost": "is not a URL",
    "cordon a 1": "give --kubeconfig, or",
    "uncordon a 1": "give --kubeconfig, or",
    "scene --scenario llama": "llama-pretraining",
    "bandwidth job.yaml": "nothing to analyse",
    "gid --sysfs . --fabric-subnet eth0": "--fabric-subnet",
    "serve": "--kubeconfig",
    "serve --config job.yaml": "unknown field `model`",
    "agent --sysfs . --pod-resources absent --npu-smi ./absent": "--node",
}


@pytest.mark.parametrize("line", SLIPS)
def test_a_slip_is_named(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").symlink_to(ROOT / "examples/llama-pretraining.yaml")
    (tmp_path / "binary").write_bytes(bytes(range(256)))
    no_cluster = dict.fromkeys(("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "NODE_NAME"))

    result = CliRunner().invoke(main, line.split(), env={"HOME": str(tmp_path), **no_cluster})

    assert result.exit_code == 2, result.output
    assert SLIPS[line] in result.stderr
