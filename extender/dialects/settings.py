"""What the plugins do not say about themselves. Each default is the plugin's own."""

from typing import Annotated, Literal

import msgspec

Factor = Annotated[int, msgspec.Meta(ge=1, le=1024)]
Scaling = Annotated[float, msgspec.Meta(ge=1, le=100)]
Mib = Annotated[int, msgspec.Meta(ge=1, lt=2**30)]
Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]*$")]
Resource = Annotated[str, msgspec.Meta(pattern=r"^[-a-z0-9.]+/[-A-Za-z0-9_.]+$")]
Unassigned = Literal["hami-nvidia", "openfuyao-vnpu", "openfuyao-vnpu-legacy", "openfuyao-vgpu"]


class Section(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class HamiResources(Section, frozen=True):
    count: Resource = "nvidia.com/gpu"
    memory: Resource = "nvidia.com/gpumem"
    memory_percent: Resource = "nvidia.com/gpumem-percentage"
    cores: Resource = "nvidia.com/gpucores"


class AscendChip(Section, frozen=True):
    templates: dict[Name, Mib] = {}
    """The MiB of each cut that the driver can make."""
    pairs: bool = False
    """Two chips share a module and are given out together."""


class HamiSettings(Section, frozen=True):
    init_container_slots: bool = True
    """Plugins from v2.9 expect init containers in the assignment. Set false for older ones."""
    memory_scaling: Scaling = 1.0
    """The NVIDIA plugin's deviceMemoryScaling: advertised over physical memory."""
    memory_scaling_by_node: dict[str, Scaling] = {}
    core_scaling: Scaling = 1.0
    """The NVIDIA plugin's deviceCoreScaling. Above 1, asking for 100 cores is not exclusive."""
    memory_factor: Factor = 1
    """MiB in one unit of the NVIDIA memory resource."""
    ascend_memory_factor: Factor = 1
    """MiB in one unit of the Ascend memory resources."""
    resources: HamiResources = HamiResources()
    ascend_chips: dict[Name, AscendChip] = {}
    """By HAMi's commonWord. Adds to, or replaces entries of, the table in HAMi's chart."""


class OpenFuyaoSettings(Section, frozen=True):
    watch_templates: bool = True
    """Without the template ConfigMap, hard mode serves whole chips only."""
    namespace: Name = "xpu"


class VolcanoSettings(Section, frozen=True):
    memory_factor: Factor = 1
    """The vGPU plugin's gpuMemoryFactor: MiB in one advertised unit."""
    scheduler_names: tuple[str, ...] = ("volcano",)
    """Pods of these schedulers get their slices from Volcano's own plugins."""
    assigned_dialects: tuple[Unassigned, ...] = ()
    """Dialects for which something added to Volcano writes the assignment."""
    scales_from_zero: bool = False
    """An autoscaler can add kinds of node that the cluster has none of, so no job is hopeless."""


class MindClusterSettings(Section, frozen=True):
    volcano_type: bool = True
    """The plugin's flag of that name: whether it takes our choice of chips."""
    watch_chips: bool = True
    """Without the plugin's ConfigMaps, a node with an unhealthy chip cannot be steered."""


class DraSettings(Section, frozen=True):
    enabled: bool = True
    drivers: dict[str, str] = msgspec.field(
        default_factory=lambda: {"gpu.nvidia.com": "NVIDIA", "gpu.amd.com": "AMD"}
    )
    """The drivers whose devices are accelerators, each with its maker."""


class DialectSettings(Section, frozen=True):
    hami: HamiSettings = HamiSettings()
    openfuyao: OpenFuyaoSettings = OpenFuyaoSettings()
    volcano: VolcanoSettings = VolcanoSettings()
    mindcluster: MindClusterSettings = MindClusterSettings()
    dra: DraSettings = DraSettings()
