"""What planning a large job costs, in plain filter calls timed in the same process."""

import gc
import random
import time
from itertools import count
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
    schedulers = {plugin: (fragmented(kind), fragmented(kind)) for plugin, kind in kinds.items()}
    # As the service does, once it has loaded the cluster.
    gc.collect()
    gc.freeze()
    turns = count()
    for plugin, layout in CASES:
        pair = schedulers[plugin]
        # The two take turns at being the twin, as their layouts in memory differ.
        samples = [
            timed_job(pair[at % 2], pair[~at % 2], layout, next(turns)) for at in range(repeats)
        ]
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


def timed_job(
    scheduler: Scheduler, twin: Scheduler, layout: Layout, turn: int
) -> tuple[float, float, float]:
    """Seconds for a plain pod, for the job's first pod, and for one of its later pods.

    Plain pods take turns with the job's, on a twin of the cluster where nothing is held.
    """
    # Another sequence length each time, so that nothing is remembered of the spec.
    pods = layout._replace(seq_len=layout.seq_len + 256 * (turn + 1)).pods(f"job-{turn}")
    plain_pods = [
        msgspec.convert(pod(f"plain-{number}", limits_for(layout.devices_per_pod)), Pod)
        for number in range(1 + LATER_PODS)
    ]
    offer = msgspec.json.encode(scheduler.cache.names())
    for each in pods:
        scheduler.cache.put_pod(each)
    plain, planned = zip(
        *(
            (_scheduled(twin, plain_pod, offer), _scheduled(scheduler, member, offer))
            for plain_pod, member in zip(plain_pods, pods, strict=False)
        ),
        strict=True,
    )
    for each in (*pods, *plain_pods):
        scheduler.cache.delete_pod(each.metadata.uid)
        twin.cache.delete_pod(each.metadata.uid)
    scheduler.holds.clear()
    return median(plain), planned[0], median(planned[1:])


def _scheduled(scheduler: Scheduler, asking: Pod, offer: bytes) -> float:
    """Filter the pod and bind it. Gives the CPU seconds of decoding the names and filtering."""
    scheduler.cache.settle()
    started = time.thread_time()
    names = msgspec.json.decode(offer, type=list[str])
    passed = scheduler.filter(asking, names).passed
    seconds = time.thread_time() - started
    assumed = scheduler.assume(asking, names[passed.argmax()])
    assert isinstance(assumed, Assumed), assumed
    scheduler.cache.put_pod(assumed.pod)
    return seconds
