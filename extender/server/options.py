"""How one process of the service is run. What it decides is in `extender.settings`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from extender.errors import BadInput

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]*)):(?P<port>[0-9]{1,5})")
_LEASE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?/[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class Address(NamedTuple):
    """Where to listen. An empty host is every interface; port 0 is any free port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = _ADDRESS.fullmatch(text)
        if not match or int(match["port"]) > 65535:
            raise BadInput(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8650 or [::1]:8650")
        return cls(match["ipv6"] or match["host"], int(match["port"]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Options:
    """One field for each flag of `serve`, which documents them."""

    kubeconfig: Path | None
    scheduler_listen: Address
    api_listen: Address
    grpc_listen: Address
    metrics_listen: Address
    volcano_listen: Address | None
    scheduler_tls: Path | None
    api_tls: Path | None
    volcano_token_file: Path | None
    lease: str | None
    lease_seconds: int
    pod_name: str | None
    max_cache_age_seconds: int

    def __post_init__(self) -> None:
        if self.lease is not None and not _LEASE.fullmatch(self.lease):
            raise BadInput(f"--lease {self.lease!r} is not NAMESPACE/NAME, in lower case")
        if self.pod_name and not self.lease:
            raise BadInput("--pod-name marks the leader's pod, so it needs --lease")
