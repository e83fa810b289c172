"""A job in the scene: the pods of it that hold devices, and what its spec says of each rank."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from extender.cluster.views import PodView
from extender.errors import BadInput
from extender.scene.site import Holding, Site, accelerator_of, granted_bytes, model_name
from extender.training.memory import Stage
from extender.training.ranks import Ranks
from extender.training.verdict import Verdict, summary
from extender.v1 import scene_pb2 as pb
from extender.workloads.training import PodTraining, annotated_job


class Seat(NamedTuple):
    """What one device does for a job."""

    rank: int | None
    stage: Stage
    """The worst, where the rank is unknown."""


class Fit(NamedTuple):
    verdict: Verdict
    summary: str


def training_of_pods(pods: Sequence[PodView]) -> PodTraining | str:
    """The job that some of its pods describe, or why their spec is of no use. Empty without one."""
    pod = min((pod for pod in pods if pod.spec and pod.devices), default=None, key=lambda p: p.key)
    if pod is None:
        return ""
    stated = max(each.job_pods for each in pods)
    seen = max(len(pods), *(each.rank + 1 for each in pods))
    # Where the workload does not give its size, the pods so far may be all of it, or only a part.
    for size in (stated,) if stated else (seen, 0):
        try:
            return annotated_job(pod.spec, pod.devices, size)
        except BadInput as error:
            problem = str(error)
    return problem


class Job:
    """Made anew whenever one of its nodes changes."""

    def __init__(self, key: int, name: str, members: Iterable[tuple[Site, Holding]]) -> None:
        self.key, self.name, self.members = key, name, list(members)
        found = training_of_pods([holding.pod for _, holding in self.members])
        self.training = found if isinstance(found, PodTraining) else None
        self._problem = found if isinstance(found, str) else ""

    @cached_property
    def ranks(self) -> Ranks:
        assert self.training
        return Ranks(self.training.spec)

    def first_rank(self, pod: PodView) -> int | None:
        training = self.training
        if training is None or pod.devices != training.devices:
            return None
        first = (0 if training.pods == 1 else pod.rank) * pod.devices
        return first if 0 <= first < self.ranks.world else None

    def seats(self, holding: Holding) -> dict[int, Seat]:
        """By the device's position on its node. Empty without a spec."""
        if self.training is None:
            return {}
        analysis, first = self.training.analysis, self.first_rank(holding.pod)
        if first is None:
            return dict.fromkeys(holding.positions, Seat(None, analysis.worst()))
        ranks = range(first, first + holding.pod.devices)
        return {
            position: Seat(rank, analysis.stages[self.ranks.stage(rank)])
            for position, rank in zip(holding.positions, ranks, strict=False)
        }

    @cached_property
    def fit(self) -> Fit | None:
        """That of the pod which fits worst. None without a spec or a device of known size."""
        if self.training is None:
            return None
        cases = {}
        for site, (pod, positions) in self.members:
            for device in (site.view.devices[position] for position in positions[:1]):
                room = max(granted_bytes(device, s) for s in device.slices if s.pod == pod.key)
                if room:
                    cases[self.training.for_rank(pod.rank), device.model, room] = device
        judged = [
            (training.judge(accelerator_of(device), room), room, model_name(device))
            for (training, _, room), device in cases.items()
        ]
        if not judged:
            return None
        judgement, room, model = max(
            judged, key=lambda case: (list(Verdict).index(case[0].verdict), case[0].need_bytes)
        )
        return Fit(judgement.verdict, summary(judgement.verdict, judgement.need_bytes, room, model))

    @property
    def warnings(self) -> list[str]:
        """Worst first."""
        fit = self.fit.summary if self.fit and self.fit.verdict is not Verdict.FITS else ""
        unusable = self._problem and f"its spec cannot be used: {self._problem}"
        analysis = self.training.analysis.warnings if self.training else ()
        return [warning for warning in (fit, unusable, *analysis) if warning]

    @cached_property
    def message(self) -> pb.SceneJob:
        held = {(site, position) for site, (_, positions) in self.members for position in positions}
        message = pb.SceneJob(key=self.key, name=self.name, devices=len(held))
        if self.training:
            spec = self.training.spec
            degrees = {name: getattr(spec.parallelism, name) for name in _DEGREES}
            split = (f"{name} {degree}" for name, degree in degrees.items() if degree > 1)
            message.layout = ", ".join((spec.model.name, *split))
            message.stages = spec.parallelism.pp
            message.verdict = self.fit.verdict if self.fit else ""
        return message


_DEGREES = ("tp", "pp", "cp", "ep", "dp")
