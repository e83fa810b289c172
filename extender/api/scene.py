"""The scene's methods. They run in the replica's process, where the live survey is kept."""

from collections.abc import Iterator

from extender.api.replica import Replica
from extender.scene import imagined
from extender.scene.describe import describe
from extender.scene.messages import Watcher, whole_scene
from extender.scene.pending import pending_jobs
from extender.scene.survey import Survey
from extender.v1 import scene_pb2 as pb


def get_scene(request: pb.GetSceneRequest, replica: Replica) -> pb.GetSceneResponse:
    survey, job = _survey(request.source, replica)
    return pb.GetSceneResponse(scene=whole_scene(survey, job, brief=request.brief))


def watch_scene(
    request: pb.WatchSceneRequest, replica: Replica
) -> Iterator[pb.WatchSceneResponse | None]:
    watcher = Watcher(request.job)
    while True:
        yield watcher.news(_live(replica))


def describe_target(
    request: pb.DescribeTargetRequest, replica: Replica
) -> pb.DescribeTargetResponse:
    survey, job = _survey(request.source, replica)
    return pb.DescribeTargetResponse(description=describe(survey, job, request.target))


def list_scenarios(request: pb.ListScenariosRequest) -> pb.ListScenariosResponse:
    return pb.ListScenariosResponse(
        scenarios=[
            pb.Scenario(name=name, workbench=imagined.scenario(name)) for name in imagined.SCENARIOS
        ]
    )


def list_pending(request: pb.ListPendingRequest, replica: Replica) -> pb.ListPendingResponse:
    return pb.ListPendingResponse(jobs=pending_jobs(replica.waiting, _live(replica).sites.values()))


def _live(replica: Replica) -> Survey:
    return replica.kept(Survey).update(replica.nodes, replica.settings)


def _survey(source: pb.SceneSource, replica: Replica) -> tuple[Survey, str]:
    """With the job whose links to draw."""
    if source.HasField("scenario"):
        return imagined.imagine(imagined.scenario(source.scenario)), imagined.JOB
    if source.HasField("workbench"):
        return imagined.imagine(source.workbench), imagined.JOB
    return _live(replica), source.job
