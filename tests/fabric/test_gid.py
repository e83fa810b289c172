import errno
from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.errors import BadInput
from extender.fabric.gid import GidClass, GidEntry, GidPolicy, GidType, rank, refresh, reprobe
from extender.fabric.gid_retry import (
    Action,
    QueuePairFailure,
    choose_action,
    may_retry,
    read_failure,
    retry_budget,
)
from extender.fabric.ports import hca_list_admits, read_ports
from tests.fabric.sysfs import LINK_LOCAL, V1, V2, gid, roce_table, write_port

P, A, B, C = "198.51.100.7", "198.51.100.1", "198.51.100.2", "198.51.100.3"
POLICY = GidPolicy()
REFUSED = QueuePairFailure("RTR", errno.EINVAL)


def entry(index, address, device="eth1", kind=GidType.ROCE_V2):
    return GidEntry(index, gid(address), kind, device)


@pytest.mark.parametrize(
    ("one", "order", "label"),
    [
        (entry(0, P), 0, "network-routable"),
        (entry(0, LINK_LOCAL, "ib0", GidType.INFINIBAND), 0, "network-routable"),
        (entry(0, "192.168.0.1"), 0, "network-routable"),
        (entry(0, "172.32.0.1"), 0, "network-routable"),
        (entry(0, "169.254.0.1"), 0, "network-routable"),
        (entry(0, "2001:db8::1"), 0, "network-routable"),
        (entry(0, P, "tunl01"), 0, "network-routable"),
        (entry(0, P, ""), 1, "no-network-routable"),
        (entry(0, LINK_LOCAL, "", GidType.INFINIBAND), 1, "no-network-routable"),
        *[(entry(0, a), 2, "network-private-v4") for a in ("10.0.0.1", "172.31.0.1", "100.64.0.1")],
        (entry(0, "febf::1"), 3, "network-degraded"),
        *[
            (entry(0, "10.0.0.1", name), 3, "network-degraded")
            for name in ("flannel.1", "cni0", "calico1", "vxlan.calico", "docker0", "tunl0")
        ],
        (entry(0, "10.0.0.1", ""), 4, "no-network-private-v4"),
        (entry(0, LINK_LOCAL, ""), 5, "no-network-degraded"),
        (entry(0, P, "eth1", GidType.ROCE_V1), 6, "fallback-nonzero"),
        (entry(0, P, "", GidType.ROCE_V1), 6, "fallback-nonzero"),
    ],
)
def test_each_entry_gets_its_class(one, order, label):
    found = POLICY.classify(one)
    assert (found, found.label) == (order, label)


@pytest.mark.parametrize(
    ("table", "index", "order"),
    [
        ([entry(2, P, ""), entry(5, P)], 5, 0),
        ([entry(1, LINK_LOCAL), entry(3, P)], 3, 0),
        ([entry(2, P, "flannel.1"), entry(6, P)], 6, 0),
        ([entry(1, LINK_LOCAL), entry(4, P, "")], 4, 1),
        ([entry(7, P, "")], 7, 1),
        ([entry(1, LINK_LOCAL), entry(3, "10.4.0.9")], 3, 2),
        ([entry(4, P, kind=GidType.ROCE_V1), entry(6, P, kind=GidType.ROCE_V1)], 4, 6),
        ([entry(0, LINK_LOCAL, "ib0", GidType.INFINIBAND), entry(2, P, "")], 0, 0),
        ([entry(-1, P), entry(2, "::"), entry(3, "fe80::"), entry(5, P)], 5, 0),
        ([entry(9, P), entry(5, P)], 5, 0),
        ([entry(1, "10.0.0.1"), entry(3, "192.168.0.1")], 3, 0),
    ],
)
def test_a_refresh_takes_the_best_entry(table, index, order):
    best = refresh(table, POLICY)
    assert (best.entry.index, best.gid_class) == (index, order)


def test_nothing_is_chosen_from_empty_slots():
    assert refresh([entry(2, "::")], POLICY) is None


def test_ranges_names_and_a_preferred_subnet_can_be_set():
    table = [entry(1, "192.168.0.1"), entry(3, "10.0.0.1", "cilium_host"), entry(5, "10.9.0.1")]

    def order(**policy):
        return [each.entry.index for each in rank(table, GidPolicy(**policy))]

    assert order() == [1, 3, 5]
    assert order(overlay_prefixes=("cilium",)) == [1, 5, 3]
    assert order(private_ranges=(ip_network("192.168.0.0/16"),)) == [3, 5, 1]
    assert order(fabric_subnet=ip_network("10.9.0.0/16")) == [5, 1, 3]


ENTRIES = st.builds(
    entry,
    st.integers(-1, 255),
    st.sampled_from([P, "10.0.0.1", LINK_LOCAL, "::", "2001:db8::1"]),
    st.sampled_from(["", "eth1", "cni0"]),
    st.sampled_from(GidType),
)


@given(st.lists(ENTRIES, unique_by=lambda each: each.index), st.randoms())
def test_the_ranking_is_by_class_then_index_whatever_the_input_order(table, random):
    ranking = rank(table, POLICY)
    keys = [(each.gid_class, each.entry.index) for each in ranking]
    usable = [each for each in table if not each.empty]
    first_v1 = sorted(each.index for each in usable if each.type is GidType.ROCE_V1)[:1]
    others = [each.index for each in usable if each.type is not GidType.ROCE_V1]

    assert ranking == rank(random.sample(table, len(table)), POLICY)
    assert keys == sorted(keys)
    assert sorted(index for _, index in keys) == sorted(first_v1 + others)


def test_a_selection_has_changed_if_its_index_or_its_address_has():
    assert entry(3, A).identity == entry(3, A, "eth2").identity
    assert entry(3, A).identity not in (entry(3, B).identity, entry(5, A).identity)


@pytest.mark.parametrize(
    ("fresh", "tried", "expected"),
    [
        ([(3, B), (5, C)], [], (3, B)),
        ([(3, A)], [], None),
        ([(3, B), (5, C)], [(3, B)], (5, C)),
        ([(3, A), (5, C)], [], (5, C)),
    ],
)
def test_a_reprobe_skips_the_current_pair_and_those_tried(fresh, tried, expected):
    table = [entry(*pair) for pair in fresh]

    found = reprobe(rank(table, POLICY), entry(3, A).identity, [entry(*t).identity for t in tried])

    wanted = expected and (entry(*expected), GidClass.NETWORK_ROUTABLE)
    assert (found and (found.entry, found.gid_class)) == wanted
    assert refresh(table, POLICY).entry == table[0]


def test_a_pinned_index_is_reread_and_never_reselected():
    assert refresh([entry(1, LINK_LOCAL), entry(3, P)], POLICY, 1).entry == entry(1, LINK_LOCAL)
    assert refresh([entry(3, P)], POLICY, 1) is None


@pytest.mark.parametrize(
    ("failure", "automatic", "retries", "budget", "expected"),
    [
        *[(REFUSED, True, count, 3, count < 3) for count in range(4)],
        (REFUSED, True, 0, 0, False),
        (REFUSED, False, 0, 3, False),
        (QueuePairFailure("RTR", errno.ENOENT), True, 0, 3, False),
        (QueuePairFailure("RTR", errno.ETIMEDOUT), True, 0, 3, False),
        (QueuePairFailure("RTS", errno.EINVAL), True, 0, 3, False),
        (QueuePairFailure("INIT", errno.EINVAL), True, 0, 3, False),
    ],
)
def test_only_einval_at_ready_to_receive_is_retried(failure, automatic, retries, budget, expected):
    assert may_retry(failure, automatic=automatic, retries=retries, budget=budget) is expected


@pytest.mark.parametrize(
    ("switched", "changed", "action"),
    [
        (True, True, Action.RETRY_REPROBED),
        (True, False, Action.RETRY_REPROBED),
        (False, True, Action.RETRY_OBSERVED),
        (False, False, Action.GIVE_UP),
    ],
)
def test_the_action_after_a_reprobe(switched, changed, action):
    assert choose_action(reprobe_switched=switched, selection_changed=changed) is action


def test_the_budget_is_two_unless_set_from_0_to_16():
    assert retry_budget({}) == 2
    assert [retry_budget({"MC_AUTO_GID_MAX_RETRIES": text}) for text in ("0", "16")] == [0, 16]
    for text in ("17", "-1", "many"):
        with pytest.raises(BadInput, match="0 to 16"):
            retry_budget({"MC_AUTO_GID_MAX_RETRIES": text})


NEW_NCCL = "NCCL WARN Call to ibv_modify_qp failed with {}, on dev mlx5_0:1, next state {}, local"


@pytest.mark.parametrize(
    ("line", "failure"),
    [
        ("NCCL WARN Call to ibv_modify_qp failed with error Invalid argument", REFUSED),
        (NEW_NCCL.format("22 Invalid argument", "RTR"), REFUSED),
        (NEW_NCCL.format("22 Invalid argument", "INIT"), QueuePairFailure("INIT", errno.EINVAL)),
        (
            NEW_NCCL.format("110 Connection timed out", "RTR"),
            QueuePairFailure("RTR", errno.ETIMEDOUT),
        ),
        ("Failed to modify QP to RTR, check mtu, gid: Invalid argument [22]", REFUSED),
        ("NCCL WARN Call to ibv_reg_mr failed with error Invalid argument", None),
    ],
)
def test_failures_are_read_from_log_lines(line, failure):
    assert read_failure(line) == failure


def test_a_sparse_table_is_read_whole_and_in_numeric_order(tmp_path):
    table = {2: (P, V2, "eth1"), 4: ("fe80::", V2, ""), 10: (A, V1, ""), 12: (B, V2, "eth1")}
    port = write_port(tmp_path, "mlx5_0", table, rate="2.5", numa=-1)
    # Reading a folder fails, as the kernel makes the read of an empty slot fail.
    for name in ("gids/1", "gid_attrs/ndevs/12"):
        (port / name).unlink()
        (port / name).mkdir()

    (found,) = read_ports(tmp_path)

    assert found.table == (entry(2, P), entry(10, A, "", GidType.ROCE_V1), entry(12, B, ""))
    assert (found.name, found.active, found.rate_gbps, found.numa) == ("mlx5_0:1", True, 2.5, None)


@pytest.mark.parametrize(
    ("layer", "kind"),
    [
        ("InfiniBand", GidType.INFINIBAND),
        ("Ethernet", GidType.ROCE_V1),
        ("Unknown", GidType.ROCE_V1),
    ],
)
def test_the_link_layer_tells_infiniband_from_roce_v1(tmp_path, layer, kind):
    write_port(tmp_path, "mlx5_0", {0: (LINK_LOCAL, V1, "")}, layer=layer, numa=1)
    (port,) = read_ports(tmp_path)
    assert (port.table[0].type, port.numa) == (kind, 1)


def test_a_port_that_is_down_still_lists_its_gids(tmp_path):
    write_port(tmp_path, "mlx5_0", roce_table(P), up=False)
    (port,) = read_ports(tmp_path)
    assert (port.active, port.state, len(port.table)) == (False, "DOWN", 4)


@pytest.mark.parametrize(
    ("hca_list", "admitted"),
    [
        ("", ["mlx5_1:1", "mlx5_1:2", "mlx5_10:1", "mlx5_2:1"]),
        ("mlx5_1", ["mlx5_1:1", "mlx5_1:2", "mlx5_10:1"]),
        ("=mlx5_1:2,mlx5_2", ["mlx5_1:2", "mlx5_2:1"]),
        ("^mlx5_1", ["mlx5_2:1"]),
        ("^=mlx5_1", ["mlx5_10:1", "mlx5_2:1"]),
    ],
)
def test_an_adapter_list_is_read_as_nccl_reads_it(hca_list, admitted):
    ports = [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1), ("mlx5_2", 1)]
    assert [f"{d}:{n}" for d, n in ports if hca_list_admits(hca_list, d, n)] == admitted
