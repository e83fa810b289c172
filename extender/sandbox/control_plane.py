"""Real etcd, kube-apiserver, kube-scheduler and kube-controller-manager, on loopback."""

import json
import secrets
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import yaml

from extender.sandbox.nodes import Manifest
from extender.sandbox.processes import LOOPBACK, Ports, Process
from extender.sandbox.programs import fetch_program

# Not the node controllers: no simulated node sends heartbeats, so they would evict every pod.
CONTROLLERS = (
    "job-controller",
    "statefulset-controller",
    "resourceclaim-controller",
    "garbage-collector-controller",
)


def scheduler_configuration(extender_url: str) -> Manifest:
    """The shipped kube-scheduler configuration, pointed at one extender."""
    text = files("extender.sandbox").joinpath("kube-scheduler.yaml").read_text()
    configuration: Manifest = yaml.safe_load(text)
    configuration["extenders"][0]["urlPrefix"] = extender_url
    configuration["leaderElection"] = {"leaderElect": False}
    return configuration


class ControlPlane:
    """Keeps its data, logs and kubeconfig in `folder`. The caller's own kubeconfig is not read."""

    etcd: Process
    apiserver: Process

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ports = Ports()
        self.etcd_url = f"http://{self.ports.address()}"
        self.server_url = f"https://{self.ports.address()}"
        self.certificate = folder / "apiserver.crt"
        self.token = secrets.token_urlsafe()
        self.kubeconfig = self.write_kubeconfig("admin", self.token)
        self._key = folder / "apiserver.key"
        self._processes: list[Process] = []

    def process(
        self, name: str, argv: Sequence[str | Path], ready_url: str | None = None, **env: str
    ) -> Process:
        """A child that ends with the control plane and logs to `<name>.log`. Not yet started."""
        process = Process(argv, self.folder / f"{name}.log", ready_url, env)
        self._processes.append(process)
        return process

    def write_kubeconfig(self, name: str, token: str, server_url: str | None = None) -> Path:
        cluster = {"server": server_url or self.server_url}
        if cluster["server"].startswith("https:"):
            cluster["certificate-authority"] = str(self.certificate)
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
            "current-context": "sandbox",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(document))
        return path

    async def start(self) -> None:
        peer_url = f"http://{self.ports.address()}"
        self.etcd = self.process(
            "etcd",
            [
                await fetch_program("etcd"),
                f"--data-dir={self.folder / 'etcd'}",
                f"--listen-client-urls={self.etcd_url}",
                f"--advertise-client-urls={self.etcd_url}",
                f"--listen-peer-urls={peer_url}",
                f"--initial-advertise-peer-urls={peer_url}",
                f"--initial-cluster=default={peer_url}",
                f"--quota-backend-bytes={8 * 2**30}",
                "--unsafe-no-fsync",
                "--logger=zap",
            ],
            f"{self.etcd_url}/health",
            ETCD_UNSUPPORTED_ARCH="arm64",
        )
        tokens = self.folder / "tokens.csv"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        self.apiserver = self.process(
            "kube-apiserver",
            [
                await fetch_program("kube-apiserver"),
                f"--etcd-servers={self.etcd_url}",
                f"--bind-address={LOOPBACK}",
                f"--advertise-address={LOOPBACK}",
                f"--secure-port={self.server_url.rpartition(':')[2]}",
                f"--cert-dir={self.folder}",
                f"--token-auth-file={tokens}",
                "--authorization-mode=RBAC",
                # It makes its serving key before it reads these, so one key does for both.
                f"--service-account-key-file={self._key}",
                f"--service-account-signing-key-file={self._key}",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--endpoint-reconciler-type=none",
                "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
                "--allow-privileged",
            ],
            f"{self.server_url}/readyz",
        )
        await self.etcd.start()
        await self.apiserver.start()

    async def start_scheduler(self, configuration: Manifest) -> Process:
        """It acts as the administrator, unless the configuration names a kubeconfig."""
        connection = {
            "kubeconfig": str(self.kubeconfig),
            **configuration.get("clientConnection", {}),
        }
        path = self.folder / f"kube-scheduler-{len(self._processes)}.yaml"
        path.write_text(json.dumps({**configuration, "clientConnection": connection}))
        return await self._start_component("kube-scheduler", "/readyz", f"--config={path}")

    async def start_controller_manager(self, controllers: Sequence[str] = CONTROLLERS) -> Process:
        return await self._start_component(
            "kube-controller-manager",
            "/healthz",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--leader-elect=false",
        )

    def running(self) -> list[Process]:
        return [process for process in self._processes if process.running]

    def kill_all_but(self, *kept: Process | None) -> None:
        for process in reversed(self._processes):
            if process not in kept:
                process.kill()

    def close(self) -> None:
        self.kill_all_but()
        self.ports.close()

    async def _start_component(self, name: str, ready_path: str, *flags: str) -> Process:
        address = self.ports.address()
        process = self.process(
            name,
            [
                await fetch_program(name),
                f"--bind-address={LOOPBACK}",
                f"--secure-port={address.rpartition(':')[2]}",
                f"--tls-cert-file={self.certificate}",
                f"--tls-private-key-file={self._key}",
                *flags,
            ],
            f"https://{address}{ready_path}",
        )
        await process.start()
        return process
