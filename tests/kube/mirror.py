"""The simplest sink: objects by name."""

NODES = "/api/v1/nodes"


class Mirror(dict):
    def put(self, obj):
        self[obj.metadata.name] = obj

    def delete(self, obj):
        self.pop(obj.metadata.name, None)

    def relisted(self, uids):
        for obj in [obj for obj in self.values() if obj.metadata.uid not in uids]:
            self.delete(obj)
