"""One release on a control plane of its own, from install to uninstall. The tests run in order."""

import json
import ssl
from contextlib import asynccontextmanager
from itertools import count

import aiohttp
import pytest
import yaml

from benchmarks.chaos.release import APPS, CHART, CORE, NAME, NAMESPACE, installed
from extender.kube.client import Api, ApiError
from extender.sandbox.manifests import Manifests, eventually, node_path, pod_path
from extender.sandbox.nodes import hami_nvidia_node, node, openfuyao_node
from extender.sandbox.pods import indexed_job, job_pods, pod
from extender.sandbox.sandbox import open_sandbox
from tests.accounts import account_token
from tests.deploy.rendering import EVERYTHING

PODS = "/api/v1/namespaces/default/pods"
SLICE = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 1000}
KEY = "hami.io/vgpu-devices-allocated"
FORGED = {KEY: "GPU-gpu-0,NVIDIA,81000,0:;"}
STOCK_SCHEDULER = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "leaderElection": {"leaderElect": False},
}
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"


def rule(resources, *verbs):
    return {"apiGroups": [""], "resources": resources, "verbs": list(verbs)}


@pytest.fixture(scope="module")
async def release():
    async with open_sandbox() as sandbox, installed(sandbox) as release:
        cpu = node("cpu", labels={"kubernetes.io/os": "linux"})
        await sandbox.create(hami_nvidia_node("gpu"), openfuyao_node("npu"), cpu)
        await release.start()
        yield release


@pytest.fixture
def sandbox(release):
    yield release.sandbox
    for replica in release.replicas.values():
        print(replica.process.log_tail())


@asynccontextmanager
async def acting_with(sandbox, token):
    async with await Api.connect(sandbox.control_plane.write_kubeconfig("actor", token)) as api:
        yield Manifests(api)


async def refusal(write):
    try:
        await write
    except ApiError as error:
        return error.message
    return None


async def test_pods_are_scheduled_with_nothing_but_the_charts_rights(release, sandbox):
    job = indexed_job("job", 2, SLICE)
    [job] = await sandbox.create(job)
    npu = pod("npu", {"huawei.com/vnpu-number": 1, "huawei.com/vnpu-cores": 20})
    spec = {"model": "llama-3.1-70b", "framework": "megatron", "seqLen": 8192, "microBatch": 1}
    await sandbox.create(*job_pods(job), npu, pod("large", {"nvidia.com/gpu": 1}, training=spec))

    for name in ("job-0", "job-1", "npu"):
        await sandbox.running(name)
    await sandbox.refusal("large", "exceeding")

    async def told_what_would_fit():
        return "WhatWouldFit" in [event["reason"] for event in await sandbox.events("large")]

    await eventually(told_what_would_fit)
    assert await sandbox.audit() == []
    for process in (release.scheduler, *(each.process for each in release.replicas.values())):
        assert "forbidden" not in process.log.read_text()


async def test_the_pod_in_the_notes_is_refused_as_they_say(release, sandbox):
    manifest = yaml.safe_load(release.notes.split("<<'END'\n")[1].split("\nEND")[0])
    await sandbox.post(PODS, manifest)

    await sandbox.refusal("too-large", "GiB per device")


async def start_scheduler_with_the_printed_stanza(release):
    values, plane = {"scheduler": {"enabled": False}}, release.sandbox.control_plane
    notes = await release.helm("upgrade", CHART, "--dry-run=client", values=values)
    folder = plane.folder / "scheduler/etc/xpu-extender/tls"
    stanza = notes.split("in the scheduler's pod.\n")[1].split("\nSee the")[0]
    stanza = stanza.replace("SERVICE_IP:8650", release.service.address)
    stanza = stanza.replace("/etc/kubernetes/xpu-extender", str(folder))
    return await plane.start_scheduler(STOCK_SCHEDULER | yaml.safe_load(stanza))


async def test_an_existing_scheduler_works_with_the_printed_stanza(release, sandbox):
    existing = await start_scheduler_with_the_printed_stanza(release)

    await sandbox.create(pod("by-stanza", SLICE, schedulerName="default-scheduler"))

    assert KEY in (await sandbox.running("by-stanza"))["metadata"]["annotations"]
    existing.kill()


async def test_a_client_with_no_certificate_cannot_bind(release, sandbox):
    [waiting] = await sandbox.create(pod("unasked", schedulerName="nobody"))
    binding = {"PodName": "unasked", "PodNamespace": "default", "Node": "cpu"}
    binding["PodUID"] = waiting["metadata"]["uid"]
    folder = sandbox.control_plane.folder / "scheduler/etc/xpu-extender/tls"

    async def bind(with_certificate):
        context = ssl.create_default_context(cafile=folder / "ca.crt")
        if with_certificate:
            context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        url = f"https://{release.service.address}/bind"
        async with (
            aiohttp.ClientSession() as session,
            session.post(url, json=binding, ssl=context, server_hostname="localhost") as reply,
        ):
            return await reply.json()

    with pytest.raises(aiohttp.ClientError):
        await bind(with_certificate=False)
    assert "nodeName" not in (await sandbox.pod("unasked"))["spec"]
    assert await bind(with_certificate=True) == {"Error": ""}


async def test_a_tenant_cannot_set_change_or_remove_an_assignment(sandbox):
    # More than tenants usually have, but only in their own namespace.
    rights = [rule(["pods", "pods/status", "pods/binding", "bindings"], "create", "patch")]
    async with acting_with(
        sandbox, await account_token(sandbox, "tenant", rights, "default")
    ) as me:
        await me.post(PODS, pod("mine", SLICE))
        await me.post(PODS, pod("idle", SLICE, schedulerName="nobody"))
        await sandbox.running("mine")
        mine = pod_path("mine")
        binding = {"metadata": {"name": "idle", "annotations": FORGED}, "target": {"name": "gpu"}}

        forgeries = [
            me.post(PODS, pod("forged", SLICE, node="gpu", annotations=FORGED)),
            me.annotate(mine, FORGED),
            me.annotate(mine, {KEY: None}),
            me.annotate(f"{mine}/status", FORGED),
            me.patch(mine, {"metadata": {"labels": {"hami.io/vgpu-node": "npu"}}}),
            me.post(f"{pod_path('idle')}/binding", binding),
            me.post("/api/v1/namespaces/default/bindings", binding),
        ]
        for forgery in forgeries:
            assert "only schedulers and device plugins" in await refusal(forgery)
        await me.annotate(mine, {"note": "other keys are theirs"})


async def test_a_controller_cannot_pass_on_a_forgery_from_a_tenants_template(sandbox):
    token = await account_token(sandbox, "daemons", "system:controller:daemon-set-controller")

    async with acting_with(sandbox, token) as controller:
        message = await refusal(controller.post(PODS, pod("forged", annotations=FORGED)))

    assert "only schedulers and device plugins" in message


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("hami-plugin", rule(["nodes"], "patch")),
        ("older-plugin", rule(["nodes"], "update")),
        ("ascend-plugin", rule(["nodes/status"], "patch")),
        ("other-scheduler", rule(["pods/binding"], "create")),
    ],
)
async def test_a_plugin_or_scheduler_that_was_never_named_keeps_working(sandbox, name, right):
    token = await account_token(sandbox, name, [rule(["pods"], "patch"), right])

    async with acting_with(sandbox, token) as plugin:
        stored = await plugin.annotate(pod_path("idle"), {"hami.io/bind-phase": name})

    assert stored["metadata"]["annotations"]["hami.io/bind-phase"] == name


async def test_the_extenders_token_cannot_alter_what_a_pod_runs_or_a_node_accepts(sandbox):
    image = {"spec": {"containers": [pod("idle", SLICE)["spec"]["containers"][0] | {"image": "x"}]}}

    async with acting_with(sandbox, await sandbox.service_account_token(NAMESPACE, NAME)) as us:
        for write in (
            us.patch(pod_path("idle"), image),
            us.patch(node_path("gpu"), {"spec": {"unschedulable": True}}),
            us.patch(node_path("gpu"), {"metadata": {"labels": {"a": "b"}}}),
        ):
            assert "the extender may change only" in await refusal(write)
        assert "forbidden" in await refusal(us.get(f"{CORE}/secrets"))


async def test_f24_with_the_extender_down_only_the_training_pod_waits(release, sandbox):
    # The harder case: a stock scheduler would never call us at all.
    default_scheduler = await start_scheduler_with_the_printed_stanza(release)
    for replica in release.replicas.values():
        await replica.process.stop()

    await sandbox.create(
        pod("dns", namespace="kube-system", schedulerName="default-scheduler"),
        pod("web", {"cpu": 1}, schedulerName="default-scheduler"),
        pod("training", SLICE),
        pod("training-by-stanza", SLICE, schedulerName="default-scheduler"),
    )
    await release.create_pod(NAME, "replacement")

    for name in ("kube-system/dns", "web", f"{NAMESPACE}/replacement"):
        await sandbox.bound(name)
    for name in ("training", "training-by-stanza"):
        await sandbox.refusal(name, f"https://{release.service.address}/filter")
    default_scheduler.kill()

    replica = release.replicas["extender-0"]
    served = replica.root / "etc/xpu-extender/tls"
    genuine = {file: file.read_bytes() for file in served.iterdir()}
    (served / "tls.crt").write_bytes(sandbox.control_plane.certificate.read_bytes())
    (served / "tls.key").write_bytes((sandbox.control_plane.folder / "apiserver.key").read_bytes())
    await replica.process.start()
    await release.leader()
    await sandbox.create(pod("untrusting", SLICE))
    await sandbox.refusal("untrusting", "failed to verify certificate")
    assert "nodeName" not in (await sandbox.pod("training"))["spec"]

    for file, content in genuine.items():
        file.write_bytes(content)
    await sandbox.running("training")


async def test_an_upgrade_keeps_the_secrets_and_pods_are_still_scheduled(release, sandbox):
    async def secrets():
        found = await sandbox.items(f"{CORE}/secrets", labelSelector="owner!=helm")
        return {each["metadata"]["name"]: each["data"] for each in found}

    before = await secrets()
    values = EVERYTHING | {"monitoring": {"dashboard": True}}
    notes = await release.helm("upgrade", CHART, values=values)
    with_volcano = await secrets()
    await release.helm("upgrade", CHART, values=values | {"shortlist": 8})

    assert before.items() < with_volcano.items() == (await secrets()).items()
    assert f"http://volcano:TOKEN@{NAME}.{NAMESPACE}.svc:8654/volcano" in notes
    old = await release.leader()
    await release.start_extender("upgraded")
    await old.process.stop()
    await sandbox.create(pod("after", SLICE))
    await sandbox.running("after")


async def test_the_exposed_api_reviews_tokens_with_the_charts_rights(release, sandbox):
    replica = release.replicas["upgraded"]
    context = ssl.create_default_context(cafile=replica.root / "etc/xpu-extender/tls/ca.crt")
    token = await account_token(sandbox, "viewer", f"{NAMESPACE}-{NAME}-viewer")
    url = f"https://{replica.addresses['api']}/extender.v1.ExtenderService/GetNodeDevices"

    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as session,
        session.post(url, json={"node": "gpu"}, ssl=context, server_hostname="localhost") as reply,
    ):
        assert len((await reply.json())["devices"]) == 8


async def test_the_agent_may_write_one_key_on_its_own_node(sandbox):
    relaxed = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}}
    await sandbox.patch(CORE, relaxed)
    template = (await sandbox.get(f"{APPS}/daemonsets/{NAME}-agent"))["spec"]["template"]
    template["metadata"]["name"] = "agent"
    template["spec"]["nodeName"] = "cpu"
    await sandbox.post(f"{CORE}/pods", template)
    request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "agent"}}}
    token = await sandbox.post(f"{CORE}/serviceaccounts/{NAME}-agent/token", request)
    report = {"xpu-extender.io/devices": json.dumps({"version": 1})}

    async with acting_with(sandbox, token["status"]["token"]) as agent:
        own = node_path("cpu")
        await agent.annotate(own, report)
        assert "node that it runs on" in await refusal(agent.annotate(node_path("gpu"), report))
        for write in (
            agent.annotate(own, {"xpu-extender.io/bandwidth": "{}"}),
            agent.patch(own, {"metadata": {"labels": {"a": "b"}}}),
            agent.patch(own, {"metadata": {"finalizers": ["a.io/b"]}}),
            agent.patch(own, {"spec": {"unschedulable": True}}),
        ):
            assert "only the annotation" in await refusal(write)


async def test_the_values_can_name_who_may_assign_and_protect_further_keys(release, sandbox):
    rights = [rule(["pods", "nodes"], "create", "patch")]
    named, unnamed = [await account_token(sandbox, name, rights) for name in ("named", "unnamed")]
    admission = {
        "recogniseByPermission": False,
        "users": ["system:serviceaccount:default:named"],
        "extraKeys": [r"a\.io/card-\d"],
    }
    values = ["--reuse-values", f"--set-json=admission={json.dumps(admission)}"]
    await release.helm("upgrade", CHART, *values)
    cards = count()

    async with acting_with(sandbox, unnamed) as plugin:

        def write():
            return plugin.annotate(pod_path("idle"), {"a.io/card-0": str(next(cards))})

        assert "a.io/card-0 records" in await eventually(lambda: refusal(write()))
    async with acting_with(sandbox, named) as backup:
        await backup.post(PODS, pod("restored", schedulerName="nobody", annotations=FORGED))


async def test_deleting_a_secret_has_an_upgrade_replace_the_authority(release, sandbox):
    async def authority_and_its_users():
        secrets = [await sandbox.get(f"{CORE}/secrets/{NAME}-{n}") for n in ("tls", "client-tls")]
        [authority] = {secret["data"]["ca.crt"] for secret in secrets}
        return authority, (await sandbox.get(f"{APPS}/deployments/{NAME}-scheduler"))["spec"]

    old_authority, old_scheduler = await authority_and_its_users()
    await sandbox.delete(f"{CORE}/secrets/{NAME}-tls")

    await release.helm("upgrade", CHART, "--reuse-values")

    authority, scheduler = await authority_and_its_users()
    assert authority != old_authority
    assert scheduler != old_scheduler


async def test_uninstalling_leaves_no_policy_right_or_secret(release, sandbox):
    collections = [POLICIES, f"{CORE}/secrets", f"{APPS}/deployments"] + [
        f"/apis/rbac.authorization.k8s.io/v1/{kind}"
        for kind in ("clusterroles", "clusterrolebindings", "roles", "rolebindings")
    ]

    async def ours():
        selector = f"app.kubernetes.io/instance={NAME}"
        return [len(await sandbox.items(path, labelSelector=selector)) for path in collections]

    assert all(await ours())
    await release.helm("uninstall")
    assert not any(await ours())
