"""Volcano's extender protocol, reduced to what we read. The decoders skip everything else."""

from functools import lru_cache

import msgspec

from extender.objects.meta import Meta, Owner
from extender.scheduling.reasons import Reason

RELEASING = 64
ERROR, UNSCHEDULABLE, UNRESOLVABLE = 1, 2, 3
PASS = b"{}"
# Never "permit": that would skip the quota checks of Volcano's later tiers.
ABSTAIN, REJECT = b'{"status":0}', b'{"status":-1}'


class _Go(msgspec.Struct, rename="pascal", gc=False):
    pass


class Resource(_Go):
    milli_cpu: float = msgspec.field(default=0, name="MilliCPU")
    memory: float = 0
    scalar_resources: dict[str, float] | None = None

    def exceeds(self, other: "Resource") -> bool:
        theirs = other.scalar_resources or {}
        return (
            self.milli_cpu > other.milli_cpu
            or self.memory > other.memory
            or any(
                amount > theirs.get(name, 0)
                for name, amount in (self.scalar_resources or {}).items()
            )
        )


class Tenancy(_Go):
    """An entry of a node's task list."""

    pod: msgspec.Raw
    uid: str = msgspec.field(default="", name="UID")
    status: int = 0


class TaskInfo(_Go):
    pod: msgspec.Raw
    task_role: str | None = None
    """The key is absent before v1.10."""
    init_resreq: msgspec.Raw = msgspec.Raw(b"null")


class NodeInfo(_Go):
    name: str
    tasks: dict[str, Tenancy] | None = None
    idle: msgspec.Raw = msgspec.Raw(b"null")


class _PodGroup(msgspec.Struct, rename="camel", gc=False):
    metadata: Meta | None = None
    owner_references: tuple[Owner, ...] | None = None
    """Here before v1.14, and under `metadata` since."""


class JobInfo(_Go):
    namespace: str = ""
    tasks: dict[str, TaskInfo] | None = None
    pod_group: _PodGroup | None = None

    @property
    def volcano_job(self) -> Owner | None:
        group = self.pod_group or _PodGroup()
        owners = group.metadata.owner_references if group.metadata else group.owner_references
        return next(
            (
                owner
                for owner in owners or ()
                if owner.kind == "Job" and owner.api_version.startswith("batch.volcano.sh/")
            ),
            None,
        )


class PredicateCall(msgspec.Struct, gc=False):
    task: TaskInfo
    node: NodeInfo

    @property
    def exceeds_idle(self) -> bool:
        """Whether Volcano's own count keeps it from binding the task there now."""
        asked, idle = _resource.decode(self.task.init_resreq), _resource.decode(self.node.idle)
        return asked is not None and idle is not None and asked.exceeds(idle)


class PrioritizeCall(msgspec.Struct, gc=False):
    task: TaskInfo
    nodes: list[NodeInfo] | None = None


class EnqueueCall(msgspec.Struct, gc=False):
    job: JobInfo


_resource: msgspec.json.Decoder[Resource | None] = msgspec.json.Decoder(Resource | None)


def refusal(task: TaskInfo, reason: Reason) -> bytes:
    code = UNRESOLVABLE if reason.never else UNSCHEDULABLE
    return _status(reason.text, code, task.task_role is None)


def failure(task: TaskInfo, text: str) -> bytes:
    return _status(text, ERROR, task.task_role is None)


@lru_cache(maxsize=256)
def _status(text: str, code: int, as_list: bool) -> bytes:
    if as_list:
        return msgspec.json.encode({"status": [{"Code": code, "Reason": text}]})
    return msgspec.json.encode({"status": text, "code": code})
