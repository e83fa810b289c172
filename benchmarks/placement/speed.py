"""What planning a large job costs, in plain filter calls timed in the same process."""

import gc
import random
import time
from statistics import median

import msgspec

from benchmarks.placement.jobs import LAYOUTS, Layout, limits_for
from benchmarks.rig.figures import at_most
from benchmarks.rig.fleets import H100, STOCK_H100, Kind, fleet, node_name
from extender.cli.output import print_line, print_table
from extender.cluster.load import load_cache
from extender.objects.pod import Pod
from extender.sandbox.pods import pod
from extender.scheduling.assign import Assumed
from extender.scheduling.scheduler import Scheduler
from extender.settings import Settings

NODES, PODS, LATER_PODS = 5000, 2048, 40
_BY_MODEL = {each.model: each for each in LAYOUTS}
CASES = [
    (plugin, _BY_MODEL[model]._replace(devices=PODS * devices, devices_per_pod=devices))
    for plugin in ("stock", "HAMi")
    for model, devices in (
        ("llama-3.1-405b", 8),
        ("deepseek-v3", 8),
        ("olmo-3-32b", 8),
        ("deepseek-v3", 4),
        ("llama-3.1-405b", 1),
    )
]


def measure(repeats: int) -> None:
    kinds, rows, worst = {"stock": STOCK_H100, "HAMi": H100}, [], [0.0, 0.0]
    schedulers = {plugin: fragmented(kind) for plugin, kind in kinds.items()}
    # As the service does, once it has loaded the cluster.
    gc.collect()
    gc.freeze()
    for plugin, layout in CASES:
        samples = [timed_job(schedulers[plugin], layout, turn) for turn in range(repeats)]
        plain, first, later = (1000 * median(each) for each in zip(*samples, strict=True))
        worst = [max(worst[0], first / plain), max(worst[1], later / plain)]
        figures = f"{plain:.2f}", f"{first:.1f}", f"{first / plain:.0f}", f"{later / plain:.2f}"
        rows.append((plugin, layout.model, layout.devices_per_pod, *figures))
    print_line(f"Planning {PODS:,} pods on {NODES:,} nodes, median of {repeats}", bold=True)
    columns = ("DEVICES A POD", "PLAIN ms", "FIRST POD ms", "FIRST/PLAIN", "LATER/PLAIN")
    print_table(("PLUGIN", "MODEL", *columns), rows, right=columns)
    print_line(f"First pod, worst case, in plain calls: {at_most(worst[0], 50)}")
    print_line(f"Later pods, worst case, in plain calls: {at_most(worst[1], 1)}")


def fragmented(kind: Kind) -> Scheduler:
    """A third of the nodes are partly in use."""
    chance, settings = random.Random(0), Settings()
    objects = fleet([kind], range(NODES), half_full=False)
    for number in chance.sample(range(NODES), NODES // 3):
        used = range(chance.randint(1, 7))
        objects.append(kind.occupant(f"small-{number}", node_name(number), used, 1))
    return Scheduler(load_cache(objects, settings.dialects), settings)


def timed_job(scheduler: Scheduler, layout: Layout, turn: int) -> tuple[float, float, float]:
    """Seconds for a plain pod, for the job's first pod, and for one of its later pods."""
    cache = scheduler.cache
    # Another sequence length each time, so that nothing is remembered of the spec.
    pods = layout._replace(seq_len=layout.seq_len + 256 * (turn + 1)).pods(f"job-{turn}")
    plain_pod = msgspec.convert(pod("plain", limits_for(layout.devices_per_pod)), Pod)
    offer = msgspec.json.encode(cache.names())

    def timed(asking: Pod) -> tuple[float, str]:
        started = time.perf_counter()
        names = msgspec.json.decode(offer, type=list[str])
        passed = scheduler.filter(asking, names).passed
        seconds = time.perf_counter() - started
        assert passed.any()
        return seconds, names[passed.argmax()]

    plain = [timed(plain_pod)[0] for _ in range(LATER_PODS)]
    for each in pods:
        cache.put_pod(each)
    seconds = []
    for each in pods[: 1 + LATER_PODS]:
        took, node = timed(each)
        seconds.append(took)
        assumed = scheduler.assume(each, node)
        assert isinstance(assumed, Assumed), assumed
        cache.put_pod(assumed.pod)
        cache.settle()
    for each in pods:
        cache.delete_pod(each.metadata.uid)
    scheduler.holds.clear()
    return median(plain), seconds[0], median(seconds[1:])
