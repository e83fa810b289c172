"""What the chart renders, and that it agrees with the code."""

import re

import msgspec
import pytest
import yaml

from benchmarks.chaos.release import CHART, NAME, run_program
from extender.dialects.registry import Dialects
from extender.server.access import PERMISSION
from extender.server.leadership import LEADER_LABEL
from extender.settings import Settings
from tests.deploy.rendering import EVERYTHING, render

DIALECTS = Dialects(Settings().dialects)
# Volcano's plugin advertises these on its nodes, so kube-scheduler may count them.
SLICES = {name for name in DIALECTS.slice_resources if not name.startswith("volcano.sh/")}


def scheduler_file(objects, name):
    return yaml.safe_load(objects["ConfigMap", f"{NAME}-scheduler"]["data"][name])


def container(objects, name):
    return objects["Deployment", name]["spec"]["template"]["spec"]["containers"][0]


async def test_our_scheduler_sends_every_pod_and_ignores_slices_but_never_counts():
    config = scheduler_file(await render(), "config.yaml")

    [extender] = config["extenders"]
    ignored = set(config["profiles"][0]["pluginConfig"][0]["args"]["ignoredResources"])
    assert "managedResources" not in extender
    assert ignored >= SLICES
    assert ignored.isdisjoint(DIALECTS.count_resources)
    # With no authority named, kube-scheduler would silently skip verification.
    assert extender["tlsConfig"]["caFile"]


async def test_our_scheduler_can_be_told_to_send_what_the_stanza_sends():
    ours = scheduler_file(await render({"scheduler": {"sendEveryPod": False}}), "config.yaml")
    stanza = scheduler_file(await render({"scheduler": {"enabled": False}}), "stanza.yaml")

    assert ours["extenders"][0]["managedResources"] == stanza["extenders"][0]["managedResources"]


async def test_the_stanza_for_an_existing_scheduler_sends_accelerator_pods_only():
    objects = await render({"scheduler": {"enabled": False, "extraDeviceResources": ["a.io/tpu"]}})

    stanza = scheduler_file(objects, "stanza.yaml")
    [extender] = stanza["extenders"]
    managed = extender["managedResources"]
    ignored = {each["name"] for each in managed if each.get("ignoredByScheduler")}
    assert {each["name"] for each in managed} - ignored == {*DIALECTS.count_resources, "a.io/tpu"}
    assert ignored >= SLICES
    assert (stanza["percentageOfNodesToScore"], extender["ignorable"]) == (100, False)
    assert ("Deployment", f"{NAME}-scheduler") not in objects


def test_every_assignment_key_is_protected_and_no_key_that_users_write():
    patterns = yaml.safe_load((CHART / "files/dialects.yaml").read_text())["assignmentKeys"]
    protected = re.compile("|".join(patterns)).fullmatch
    users_keys = [
        "huawei.com/vnpu-mode",
        "huawei.com/vnpu-pod-node-scheduler-policy",
        "hami.io/use-Ascend910B3-uuid",
        "hami.io/node-scheduler-policy",
        "volcano.sh/vgpu-mode",
        "xpu-extender.io/training",
    ]

    assert [key for key in DIALECTS.assignment_keys if not protected(key)] == []
    assert [key for key in users_keys if protected(key)] == []


async def test_the_schedulers_image_is_the_clusters_version_without_its_vendors_suffix():
    objects = await render(None, "--kube-version=v1.33.5-gke.1200")

    image = container(objects, f"{NAME}-scheduler")["image"]
    assert image == "registry.k8s.io/kube-scheduler:v1.33.5"


async def test_observe_mode_reaches_the_service():
    scheduling = {"memoryCheck": "observe", "enforceNamespaces": ["pilot"]}
    objects = await render({"settings": {"scheduling": scheduling}})

    text = objects["ConfigMap", NAME]["data"]["settings.yaml"]
    settings = msgspec.yaml.decode(text, type=Settings).scheduling
    assert (settings.memory_check, settings.enforce_namespaces) == ("observe", {"pilot"})


async def test_cert_manager_fills_the_secrets_that_the_pods_mount():
    objects = await render({"tls": {"certManager": True}})

    def of_kind(wanted):
        return [each["spec"] for (kind, _), each in objects.items() if kind == wanted]

    issued = {certificate["secretName"] for certificate in of_kind("Certificate")}
    mounted = {
        volume["secret"]["secretName"]
        for deployment in of_kind("Deployment")
        for volume in deployment["template"]["spec"]["volumes"]
        if "secret" in volume
    }
    assert mounted == issued - {f"{NAME}-ca"} == {f"{NAME}-tls", f"{NAME}-client-tls"}
    assert not of_kind("Secret")


async def test_the_viewer_role_is_what_the_service_asks_for():
    objects = await render(EVERYTHING)

    [rule] = objects["ClusterRole", f"xpu-system-{NAME}-viewer"]["rules"]
    assert rule == {
        "apiGroups": [PERMISSION["group"]],
        "resources": [PERMISSION["resource"]],
        "verbs": [PERMISSION["verb"]],
    }


async def test_the_quota_for_a_system_priority_never_limits_the_namespaces_other_pods():
    quota = (await render())["ResourceQuota", f"{NAME}-priority"]

    assert quota["spec"]["hard"] == {"pods": "1G"}
    assert "ResourceQuota" not in dict((await render(namespace="kube-system")).keys())


async def test_the_service_follows_the_leaders_label_whatever_its_kubelet_reports():
    service = (await render())["Service", NAME]["spec"]

    assert (service["selector"][LEADER_LABEL], service["publishNotReadyAddresses"]) == (NAME, True)


async def test_no_pod_of_ours_goes_to_a_windows_node_whatever_else_is_selected():
    chosen = {"nodeSelector": {"pool": "a"}}
    objects = await render(chosen | {"agent": chosen | {"enabled": True}})

    pods = [
        each["spec"]["template"] for each in objects.values() if "template" in each.get("spec", {})
    ]
    selectors = [pod["spec"]["nodeSelector"] for pod in pods]
    assert selectors == [{"pool": "a", "kubernetes.io/os": "linux"}] * 3


async def test_without_mindcluster_nothing_is_granted_in_kube_system():
    objects = await render({"settings": {"dialects": {"mindcluster": {"watchChips": False}}}})

    assert "kube-system" not in {each["metadata"].get("namespace") for each in objects.values()}


async def test_the_longest_release_name_gives_valid_service_names():
    objects = await render(EVERYTHING, release="a.b" + "c" * 50)

    services = [name for kind, name in objects if kind == "Service"]
    assert [bool(re.fullmatch(r"[a-z][-a-z0-9]{0,62}", name)) for name in services] == [True] * 2


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"shortlist": -1}, "shortlist"),
        ({"settings": {"scheduling": {"memoryCheck": "off"}}}, "memoryCheck"),
        ({"scheduler": {"name": "default-scheduler"}}, "name"),
    ],
)
async def test_a_bad_value_is_refused_by_name(values, named):
    with pytest.raises(RuntimeError, match=named):
        await render(values)


async def test_helm_finds_nothing_to_lint():
    assert "0 chart(s) failed" in await run_program("helm", "lint", "--strict", CHART)
