from extender.kube.events import MAX_QUEUED, REPEAT_SECONDS, Events, ObjectRef
from extender.sandbox.manifests import eventually
from extender.sandbox.pods import pod


async def test_a_warning_is_written_once_until_it_would_be_out_of_sight(unscheduled, background):
    [stored] = await unscheduled.create(pod("trainer"))
    about = ObjectRef("Pod", "default", "trainer", stored["metadata"]["uid"])
    now = 0
    events = Events(unscheduled.api, clock=lambda: now)
    background(events.run())

    for _ in range(100):
        events.warn(about, "MemoryTight", "close")
    now = REPEAT_SECONDS
    events.warn(about, "MemoryTight", "close")
    events.warn(about, "Last", "é" * 5000)

    async def written():
        found = await unscheduled.events("trainer")
        return any(event["reason"] == "Last" for event in found) and found

    assert sorted((e["type"], e["reason"], e["message"]) for e in await eventually(written)) == [
        ("Warning", "Last", "é" * 1024),
        ("Warning", "MemoryTight", "close"),
        ("Warning", "MemoryTight", "close"),
    ]


def test_a_flood_is_dropped_rather_than_queued_without_end():
    events = Events(api=None)

    for index in range(MAX_QUEUED + 5):
        events.warn(ObjectRef("Pod", "default", f"p{index}", str(index)), "MemoryTight", "close")

    assert events.dropped == 5
