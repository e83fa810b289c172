import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from extender.cli.main import main
from extender.fabric.gid import GidPolicy
from extender.fabric.gid_attempts import Attempts
from extender.fabric.gid_retry import Action
from extender.fabric.gid_variables import Selector
from extender.fabric.ports import read_ports
from tests.fabric.sysfs import LINK_LOCAL, V1, V2, roce_table, write_port, write_show_gids
from tests.fabric.test_gid import REFUSED

STEERED = {"NCCL_IB_ADDR_FAMILY": "AF_INET", "NCCL_IB_ROCE_VERSION_NUM": "2"}
REFUSAL = "NCCL WARN Call to ibv_modify_qp failed with error Invalid argument"


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("NCCL_", "MC_"))]:
        monkeypatch.delenv(name)


def gid(sysfs, *options, **environment):
    return CliRunner().invoke(main, ["gid", "--sysfs", str(sysfs), *options], env=environment)


def variables(sysfs, *options, **environment):
    return json.loads(gid(sysfs, "--json", *options, **environment).stdout)["variables"]


def test_from_nccl_2_21_the_index_is_steered_and_not_set(tmp_path):
    write_port(tmp_path, "mlx5_0", roce_table("10.0.0.1"))
    expected = {"NCCL_IB_HCA": "=mlx5_0:1", **STEERED, "MC_GID_INDEX": "3"}

    assert variables(tmp_path) == variables(tmp_path, "--nccl-version", "2.21.5") == expected


def test_before_nccl_2_21_the_roce_v2_index_is_set(tmp_path):
    write_port(tmp_path, "mlx5_0", roce_table("10.0.0.1"))

    assert gid(tmp_path, "--export", NCCL_VERSION="2.19.3-1").stdout.splitlines() == [
        "export NCCL_IB_HCA==mlx5_0:1",
        "export NCCL_IB_GID_INDEX=3",
        "export MC_GID_INDEX=3",
    ]


def test_one_index_serves_all_adapters_so_the_odd_one_is_left_out(tmp_path):
    for number, first in enumerate((0, 4, 4)):
        write_port(tmp_path, f"mlx5_{number}", roce_table(f"10.0.0.{number + 1}", first))

    old = gid(tmp_path, "--json", "--nccl-version", "2.18")

    assert json.loads(old.stdout)["variables"]["NCCL_IB_HCA"] == "=mlx5_1:1,mlx5_2:1"
    assert "left out mlx5_0:1" in old.stderr
    assert variables(tmp_path) == {"NCCL_IB_HCA": "=mlx5_0:1,mlx5_1:1,mlx5_2:1", **STEERED}


def test_a_range_steers_nccl_past_an_earlier_address(tmp_path):
    for number in (0, 1):
        table = roce_table("10.244.0.1", device="cni0") | {5: (f"10.7.{number}.9", V2, "eth1")}
        write_port(tmp_path, f"mlx5_{number}", table)

    assert variables(tmp_path)["NCCL_IB_ADDR_RANGE"] == "10.7.0.0/23"


def test_ipv6_changes_the_family(tmp_path):
    write_port(tmp_path, "mlx5_0", roce_table("2001:db8::1"))
    assert variables(tmp_path)["NCCL_IB_ADDR_FAMILY"] == "AF_INET6"


def test_infiniband_needs_no_index_and_is_not_mixed_with_roce(tmp_path):
    write_port(tmp_path, "mlx5_0", roce_table("10.0.0.1"), rate="25")
    write_port(tmp_path, "mlx5_1", {0: (LINK_LOCAL, V1, "")}, layer="InfiniBand")
    assert variables(tmp_path, "--nccl-version", "2.18") == {"NCCL_IB_HCA": "=mlx5_1:1"}


@pytest.mark.parametrize(
    ("environment", "index"),
    [
        ({}, 3),
        ({"NCCL_IB_GID_INDEX": "-1"}, 3),
        ({"NCCL_IB_GID_INDEX": "2"}, 2),
        ({"NCCL_IB_GID_INDEX": "2", "MC_GID_INDEX": "1"}, 1),
    ],
)
def test_mooncakes_pin_comes_before_nccls(tmp_path, environment, index):
    write_port(tmp_path, "mlx5_0", roce_table("10.0.0.1"))

    reply = json.loads(gid(tmp_path, "--json", **environment).stdout)

    assert [each["index"] for each in reply["ports"][0]["ranking"] if each["chosen"]] == [index]
    assert not environment.keys() & reply["variables"].keys()
    assert not any(name.startswith("HCCL") for name in reply["variables"])


@pytest.mark.parametrize(
    ("table", "up", "environment", "status", "message"),
    [
        (None, True, {}, 1, "none is listed"),
        (roce_table("10.0.0.1"), False, {}, 1, "none is active"),
        ({}, True, {}, 1, "none has a GID"),
        (roce_table("10.0.0.1", 4), True, {"NCCL_IB_GID_INDEX": "3"}, 1, "index 3 is empty"),
        (roce_table("10.0.0.1"), True, {"MC_GID_INDEX": "256"}, 2, "0 to 255"),
        (roce_table("10.0.0.1"), True, {"NCCL_IB_ADDR_RANGE": "ten"}, 2, "fabric-subnet"),
    ],
)
def test_no_usable_port_is_explained(tmp_path, table, up, environment, status, message):
    if table is not None:
        write_port(tmp_path, "mlx5_0", table, up=up)

    result = gid(tmp_path, "--export", **environment)

    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("sample", "chosen"),
    [
        ("host-4nic-one-down", [("mlx5_0:1", "3"), ("mlx5_2:1", "3")]),
        ("pod-macvlan", [("mlx5_0:1", "7"), ("mlx5_1:1", "7")]),
        ("pod-no-gids", []),
    ],
)
def test_recorded_tables(tmp_path, shared_data, sample, chosen):
    write_show_gids(tmp_path, (shared_data / f"samples/show-gids/{sample}.txt").read_text())

    result = gid(tmp_path)

    rows = [line.split() for line in result.stdout.splitlines() if line.endswith("yes")]
    assert [(row[0], row[3]) for row in rows] == chosen
    assert result.exit_code == (not chosen)


def attempts_on(sysfs):
    return Attempts(lambda: read_ports(sysfs), Selector(GidPolicy(), {}), budget=5)


def addresses(attempts):
    return [str(each.entry.address) for each in attempts.choices]


def test_only_the_port_whose_table_moved_is_reprobed(tmp_path):
    for number in (0, 1):
        write_port(tmp_path, f"mlx5_{number}", roce_table(f"10.0.{number}.1"))
    attempts = attempts_on(tmp_path)
    write_port(tmp_path, "mlx5_0", roce_table("10.0.0.2"))

    assert attempts.after(REFUSED) is Action.RETRY_REPROBED
    assert addresses(attempts) == ["10.0.0.2", "10.0.1.1"]


def test_a_port_going_down_is_an_observed_change(tmp_path):
    for number in (0, 1):
        write_port(tmp_path, f"mlx5_{number}", {3: (f"10.0.{number}.1", V2, "eth1")})
    attempts = attempts_on(tmp_path)
    write_port(tmp_path, "mlx5_0", {}, up=False)

    assert attempts.after(REFUSED) is Action.RETRY_OBSERVED
    assert addresses(attempts) == ["10.0.1.1"]
    assert attempts.after(REFUSED) is Action.GIVE_UP


def test_no_pair_is_tried_twice(tmp_path):
    write_port(tmp_path, "mlx5_0", {3: ("10.0.0.1", V2, "eth1"), 5: ("10.1.0.1", V2, "eth1")})
    attempts = attempts_on(tmp_path)

    assert [attempts.after(REFUSED) for _ in "ab"] == [Action.RETRY_REPROBED, Action.GIVE_UP]


def test_a_retry_sets_the_index_where_the_users_own_range_would_pick_the_same_gid(tmp_path):
    write_port(tmp_path, "mlx5_0", {3: ("10.0.0.1", V2, "eth1"), 5: ("10.1.0.1", V2, "eth1")})
    selector = Selector(GidPolicy(), {"NCCL_IB_ADDR_RANGE": "10.0.0.0/8"})
    attempts = Attempts(lambda: read_ports(tmp_path), selector, budget=1)
    assert "NCCL_IB_GID_INDEX" not in attempts.exports.variables

    attempts.after(REFUSED)

    assert attempts.exports.variables["NCCL_IB_GID_INDEX"] == "5"


def gid_run(sysfs, script, *options):
    three = {3 + 2 * at: (f"10.{at}.0.1", V2, "eth1") for at in range(3)}
    write_port(sysfs, "mlx5_0", three | {1: (LINK_LOCAL, V2, "eth1")})
    prefix = [sys.executable, "-m", "extender", "gid", "--sysfs", sysfs, "run", *options]
    return [*prefix, "--", "sh", "-c", script]


@pytest.mark.parametrize(
    ("script", "options", "environment", "indexes", "status"),
    [
        (f'[ $MC_GID_INDEX = 5 ] || {{ echo "{REFUSAL}" >&2; exit 9; }}', [], {}, "3 5", 0),
        (f'printf "{REFUSAL}" >&2; exit 9', [], {}, "3 5 7", 9),
        (f'echo "{REFUSAL}" >&2; exit 9', ["--max-retries", "16"], {}, "3 5 7 1", 9),
        (f'echo "{REFUSAL}" >&2; exit 9', [], {"MC_AUTO_GID_MAX_RETRIES": "0"}, "3", 9),
        (f'echo "{REFUSAL}" >&2; exit 9', [], {"NCCL_IB_GID_INDEX": "5"}, "5", 9),
        (f'echo "{REFUSAL}" >&2', [], {}, "3", 0),
        ("echo ibv_modify_qp failed with 110 Connection timed out >&2; exit 9", [], {}, "3", 9),
        ("kill -9 $$", [], {}, "3", 137),
    ],
)
def test_run_retries_by_the_rules(tmp_path, script, options, environment, indexes, status):
    argv = gid_run(tmp_path, f"echo $MC_GID_INDEX; {script}", *options)

    done = subprocess.run(argv, env=os.environ | environment, capture_output=True, text=True)

    assert (done.stdout.split(), done.returncode) == (indexes.split(), status)


def test_a_retry_changes_what_nccl_will_choose(tmp_path):
    script = f'echo "$NCCL_IB_ADDR_RANGE,$NCCL_IB_GID_INDEX"; echo "{REFUSAL}" >&2; exit 1'

    done = subprocess.run(gid_run(tmp_path, script, "--max-retries", "3"), capture_output=True)

    assert done.stdout.split() == [b",", b"10.1.0.1/32,", b"10.2.0.1/32,", b",1"]


def test_a_stop_signal_reaches_the_command_and_ends_the_retries(tmp_path):
    script = f'trap "exit 7" TERM; echo "{REFUSAL}"; while :; do sleep 0.05; done'
    with subprocess.Popen(gid_run(tmp_path, script), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().strip() == REFUSAL
        process.send_signal(signal.SIGTERM)
        assert (process.stdout.read(), process.wait()) == ("", 7)


def test_a_missing_program_is_bad_input(tmp_path):
    write_port(tmp_path, "mlx5_0", roce_table("10.0.0.1"))
    result = gid(tmp_path, "run", "--", str(tmp_path / "absent"))
    assert result.exit_code == 2
    assert "cannot run" in result.stderr
