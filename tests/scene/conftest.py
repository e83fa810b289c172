import pytest

from extender.api import scene as api
from extender.api.replica import Replica
from extender.v1 import scene_pb2 as pb
from tests.offline import Offline


class Live(Offline):
    """A cluster that the test changes by hand, seen as the worker process sees it."""

    def __init__(self, *manifests):
        super().__init__(*manifests)
        self._replica = Replica(self.settings)

    @property
    def replica(self):
        names = {*self.cache.names(), *self._replica.nodes}
        self._replica.update((name, self.cache.view(name)) for name in names)
        self._replica.set_waiting(tuple(self.scheduler.waiting()))
        return self._replica

    def scene(self, brief=False, **source):
        request = pb.GetSceneRequest(source=pb.SceneSource(**source), brief=brief)
        return api.get_scene(request, self.replica).scene

    def describe(self, kind, id, **source):
        target = pb.SceneTarget(kind=kind, id=id)
        request = pb.DescribeTargetRequest(source=pb.SceneSource(**source), target=target)
        reply = api.describe_target(request, self.replica)
        return reply.description if reply.HasField("description") else None

    def metrics(self, kind, id, **source):
        return {each.label: each.value for each in self.describe(kind, id, **source).metrics}

    def links(self, **source):
        scene = self.scene(**source)
        return [*scene.row_links, *scene.column_links, *scene.bus_links]


@pytest.fixture(scope="session")
def make_live():
    return Live


@pytest.fixture
def live():
    return Live()
