"""Programs from conda-forge, fetched once into a per-user cache."""

import asyncio
import fcntl
import os
import sys
from pathlib import Path

from extender.errors import Unavailable

_KUBERNETES = "1.34"
_PACKAGES = {
    "etcd": "etcd",
    "etcdctl": "etcd",
    "kube-apiserver": f"kubernetes-server={_KUBERNETES}",
    "kube-controller-manager": f"kubernetes-server={_KUBERNETES}",
    "kube-scheduler": f"kubernetes-server={_KUBERNETES}",
    "kubectl": f"kubernetes-client={_KUBERNETES}",
    "helm": "kubernetes-helm",
    "buf": "buf",
    "prometheus": "prometheus",
    "grpcurl": "grpcurl",
}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "xpu-extender"


async def fetch_program(name: str) -> Path:
    """The path of `name`, such as "kubectl". Safe to call from several processes at once."""
    package = _PACKAGES[name]
    prefix = cache_folder() / package.replace("=", "-")
    # Written last, so an interrupted install is finished by the next caller.
    complete = prefix / ".complete"
    if not complete.exists():
        prefix.mkdir(parents=True, exist_ok=True)
        with (prefix / ".lock").open("w") as lock:
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
            if not complete.exists():
                await _install(package, prefix)
                complete.touch()
    return prefix / "bin" / name


async def _install(package: str, prefix: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        raise Unavailable(
            f"fetching {package} needs py-rattler: install xpu-extender with its `demo` extra"
        ) from error

    print(f"Fetching {package} from conda-forge into {prefix}", file=sys.stderr)
    try:
        records = await rattler.solve(
            ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # py-rattler's errors share no narrower base.
        raise Unavailable(f"could not fetch {package} from conda-forge: {error}") from error
