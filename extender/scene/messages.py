"""A survey as the API's messages: whole, or as what changed since the last one."""

from extender.scene.layout import FOCUS_MARGIN, device_frame
from extender.scene.survey import Survey, frame_message
from extender.v1 import scene_pb2 as pb

# At each threshold, a laptop's screen holds a few thousand of the smallest thing drawn.
_LEVEL_OF_DETAIL = pb.LevelOfDetail(
    nodes_from=7, devices_from=16, labels_from=46, details_from=125, max_zoom=600
)


def whole_scene(survey: Survey, job: str, *, brief: bool) -> pb.Scene:
    scene = _outline(survey, job, with_links=True)
    for name, frame in survey.layout.racks.items():
        x, y = frame.centre
        scene.racks.add(name=name, frame=frame_message(frame), centre=pb.ScenePoint(x=x, y=y))
    scene.nodes.extend(map(survey.node, survey.layout.nodes))
    scene.jobs.extend(survey.jobs[name].message for name in sorted(survey.jobs))
    for node in () if brief else scene.nodes:
        for position, device in enumerate(node.devices):
            frame = device_frame(survey.layout.nodes[node.name], position)
            device.id = f"{node.name}/{device.index}"
            device.frame.CopyFrom(frame_message(frame))
            device.lod_frame.CopyFrom(device.frame)
            device.focus_frame.CopyFrom(frame_message(frame.grown(FOCUS_MARGIN)))
    return scene


class Watcher:
    """Remembers what one reader has been sent."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._revision = -1
        self._links = pb.Scene()

    def news(self, survey: Survey) -> pb.WatchSceneResponse | None:
        if survey.revision == self._revision:
            return None
        change, links = survey.changed_since(self._revision), survey.wiring(self._job).part
        same_links = links == self._links
        self._revision, self._links = survey.revision, links
        if change is None:
            scene = whole_scene(survey, self._job, brief=True)
            return pb.WatchSceneResponse(scene=scene, whole=True)

        scene = _outline(survey, self._job, with_links=not same_links)
        scene.nodes.extend(map(survey.node, sorted(change.nodes)))
        removed = []
        for key, name in sorted(change.jobs.items()):
            job = survey.jobs.get(name)
            if job and job.key == key:
                scene.jobs.append(job.message)
            else:
                removed.append(key)
        return pb.WatchSceneResponse(scene=scene, removed_jobs=removed, same_links=same_links)


def _outline(survey: Survey, job: str, *, with_links: bool) -> pb.Scene:
    sites, wiring = survey.sites.values(), survey.wiring(job)
    scene = pb.Scene(
        bounds=frame_message(survey.layout.bounds),
        level_of_detail=_LEVEL_OF_DETAIL,
        counts=pb.SceneCounts(
            racks=len(survey.layout.racks.keys() - {""}),
            nodes=len(sites),
            devices=sum(site.footprint.devices for site in sites),
            devices_in_use=sum(site.in_use for site in sites),
            devices_unwell=sum(site.unwell for site in sites),
            links=len(wiring.links),
        ),
    )
    if with_links:
        scene.MergeFrom(wiring.part)
    else:
        scene.warnings.extend(wiring.part.warnings)
    if job and job not in survey.jobs:
        scene.warnings.append(f"no job named {job} holds a device")
    return scene
