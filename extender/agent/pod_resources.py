"""Which pod holds which device, from the kubelet's pod-resources API."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from extender.errors import Unavailable

TIMEOUT_SECONDS = 5
# The kubelet's own client allows as much.
MAX_REPLY_BYTES = 16 * 2**20

# The fields that we read, by their numbers in k8s.io/kubelet/pkg/apis/podresources/v1.
_SCHEMA = """
name: "podresources.proto" package: "v1" syntax: "proto3"
message_type {
  name: "ListPodResourcesResponse"
  field { name: "pod_resources" number: 1 label: LABEL_REPEATED type_name: "PodResources" }
}
message_type {
  name: "PodResources"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "namespace" number: 2 type: TYPE_STRING }
  field { name: "containers" number: 3 label: LABEL_REPEATED type_name: "ContainerResources" }
}
message_type {
  name: "ContainerResources"
  field { name: "devices" number: 2 label: LABEL_REPEATED type_name: "ContainerDevices" }
}
message_type {
  name: "ContainerDevices"
  field { name: "device_ids" number: 2 label: LABEL_REPEATED type: TYPE_STRING }
}
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
_Reply = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("v1.ListPodResourcesResponse"))


def read_holders(socket: Path) -> dict[str, set[str]]:
    """From device id to the `namespace/name` of each pod that holds it."""
    options = [
        ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
        # Otherwise the authority is the socket's path, which some servers refuse.
        ("grpc.default_authority", "localhost"),
    ]
    try:
        # A new channel each time follows the socket through a restart of the kubelet.
        with grpc.insecure_channel(f"unix:{socket}", options) as channel:
            call: Any = channel.unary_unary(
                "/v1.PodResourcesLister/List", response_deserializer=_Reply.FromString
            )
            reply = call(b"", timeout=TIMEOUT_SECONDS)
    except grpc.RpcError as error:
        raise Unavailable(f"the kubelet's pod-resources API gave {error.code().name}") from error
    holders = defaultdict(set)
    for pod in reply.pod_resources:
        for devices in (each for container in pod.containers for each in container.devices):
            for device_id in devices.device_ids:
                # With time-slicing or MPS, NVIDIA's plugin appends the replica's number.
                holders[device_id.partition("::")[0]].add(f"{pod.namespace}/{pod.name}")
    return dict(holders)
