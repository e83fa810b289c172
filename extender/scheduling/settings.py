"""The `scheduling` section of the configuration."""

from typing import Annotated, Literal

import msgspec


class SchedulingSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    memory_check: Literal["enforce", "observe"] = "enforce"
    """Under `observe`, memory verdicts become events and metrics. Capacity is always enforced."""
    enforce_namespaces: frozenset[str] = frozenset()
    """Where memory verdicts refuse even under `observe`."""
    infer_namespaces: frozenset[str] = frozenset()
    """Where a spec read from a pod's command line may refuse, as a written one does."""
    hold_seconds: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 60.0
    """How long a job's unused places are held. Each newly bound rank wins a second back."""
    shortlist: Annotated[int, msgspec.Meta(ge=0)] = 0
    """Pass only this many of the best nodes; 0 passes all that fit."""
