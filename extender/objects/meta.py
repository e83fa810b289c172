"""What every Kubernetes object has."""

import msgspec


class Wire(msgspec.Struct, rename="camel", gc=False, omit_defaults=True):
    """A struct with Kubernetes' key spelling. These form no cycles, so the collector skips them."""


class Owner(Wire):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()


class Object(Wire):
    metadata: Meta = msgspec.field(default_factory=Meta)
