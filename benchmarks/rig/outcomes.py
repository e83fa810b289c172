"""What has become of each pod, as the API server tells it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from extender.kube.client import Api
from extender.kube.watch import Watch
from extender.objects.pod import Pod


class Outcomes:
    """By pod name."""

    def __init__(self) -> None:
        self.bound: dict[str, str] = {}
        """Each pod's node."""
        self.refused: set[str] = set()
        """Pods for which kube-scheduler has at some time found no node."""

    async def decided(self, name: str) -> bool:
        """Wait until the pod is bound or refused, and tell whether it is bound."""
        while name not in self.bound and name not in self.refused:
            await asyncio.sleep(0.02)
        return name in self.bound

    def put(self, pod: Pod, /) -> None:
        if pod.spec.node_name:
            self.bound[pod.metadata.name] = pod.spec.node_name
        elif "nodes are available" in pod.status.scheduling_message:
            self.refused.add(pod.metadata.name)

    def delete(self, pod: Pod, /) -> None:
        self.put(pod)

    def relisted(self, _: set[str], /) -> None:
        pass


@asynccontextmanager
async def watch_outcomes(api: Api) -> AsyncIterator[Outcomes]:
    outcomes = Outcomes()
    watching = asyncio.create_task(Watch(api, "/api/v1/pods", Pod, outcomes).run())
    try:
        yield outcomes
    finally:
        watching.cancel()
