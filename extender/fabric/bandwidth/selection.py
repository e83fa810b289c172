"""Narrowing a profile to a step, rank, operator, process group and pipeline stage."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from extender.errors import BadInput
from extender.fabric.bandwidth.profile import WHOLE_JOB, Link, Operation, Profile

ByRank = dict[int, list[Operation]]


@dataclass(frozen=True, slots=True)
class Choices:
    steps: list[str]
    ranks: list[str]
    operators: list[str]
    groups: list[str]
    stages: list[str]


@dataclass(frozen=True, slots=True)
class Selection:
    """Empty means all."""

    step: str = ""
    rank: str = ""
    operator: str = ""
    group: str = ""
    stage: str = ""

    def checked(self, profile: Profile) -> "Selection":
        """In the profile's own spelling. A value that no file has is an error."""
        step = f"step{self.step}" if self.step.isdecimal() else self.step
        selection = replace(self, step=step, operator=self.operator.partition("@")[0])
        if selection == Selection():
            return selection
        offered = Selection().choices(profile)
        for what, value, known in (
            ("step", selection.step, offered.steps),
            ("rank", selection.rank, offered.ranks),
            ("operator", selection.operator, offered.operators),
            ("group", selection.group, offered.groups),
            ("stage", selection.stage, offered.stages),
        ):
            if value and value not in known:
                some = ", ".join(known[:8]) + (", ..." if len(known) > 8 else "")
                raise BadInput(f"the files have no {what} {value!r}; they have {some or 'none'}")
        return selection

    def across_ranks(self) -> "Selection":
        return Selection(step=self.step, group=self.group)

    def operations(self, profile: Profile) -> ByRank:
        groups = self._groups(profile)
        selected = {
            rank: [
                each
                for each in operations
                if self.step in ("", each.step)
                and self.operator in ("", each.name, each.kind)
                and (not self.group or each.group in groups)
            ]
            for rank, operations in sorted(profile.operations.items())
            if self._has_rank(profile, rank)
        }
        return {rank: operations for rank, operations in selected.items() if operations}

    def links(self, profile: Profile) -> dict[Link, list[float]]:
        groups = self._groups(profile)
        return {
            link: totals
            for link, totals in profile.links.items()
            if self.step in ("", link.step)
            and (not self.group or link.group in groups)
            and (
                link.positional
                or self._has_rank(profile, link.source)
                or self._has_rank(profile, link.destination)
            )
        }

    def choices(self, profile: Profile) -> Choices:
        everything = [each for operations in profile.operations.values() for each in operations]
        places = {(each.step, each.group) for each in everything}
        places |= {(link.step, link.group) for link in profile.links}
        places |= {(each.step, "") for steps in profile.phases.values() for each in steps}
        within = replace(self, operator="").operations(profile).values()
        names = dict.fromkeys(each.name for operations in within for each in operations)
        kinds = sorted({each.kind for each in everything})
        return Choices(
            steps=_natural({step for step, _ in places}),
            ranks=[str(rank) for rank in sorted(profile.operations) if rank != WHOLE_JOB],
            operators=list(dict.fromkeys(kinds) | names),
            groups=_natural({profile.group_label(group) for _, group in places if group}),
            stages=_natural(set(profile.stages.values())),
        )

    def _groups(self, profile: Profile) -> set[str]:
        return {self.group} | {
            key for key, each in profile.groups.items() if each.label == self.group
        }

    def _has_rank(self, profile: Profile, rank: int) -> bool:
        return self.rank in ("", str(rank)) and self.stage in ("", profile.stages.get(rank))


def _natural(names: Iterable[str]) -> list[str]:
    """Puts step2 before step10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(20), name))
