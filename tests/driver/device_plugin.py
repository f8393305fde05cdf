"""Stands in for NVIDIA's device plugin, to a real kubelet. Its arguments are the GPUs' UUIDs.

The few messages of the protocol are encoded here: all their fields are strings or messages.
"""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

FOLDER = Path("/var/lib/kubelet/device-plugins")


def field(number, *parts):
    data = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    length = [len(data)] if len(data) < 128 else [len(data) & 127 | 128, len(data) >> 7]
    return bytes([number << 3 | 2, *length]) + data


def list_and_watch(_request, _context):
    yield b"".join(field(1, field(1, uuid), field(2, "Healthy")) for uuid in sys.argv[1:])
    threading.Event().wait()


def allocate(request, _context):
    granted = ",".join(uuid for uuid in sys.argv[1:] if uuid.encode() in request)
    return field(1, field(1, field(1, "NVIDIA_VISIBLE_DEVICES"), field(2, granted)))


methods = {
    "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
    "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
    "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
}
while not (FOLDER / "kubelet.sock").exists():
    time.sleep(0.1)
handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
server = grpc.server(ThreadPoolExecutor(4), [handler])
server.add_insecure_port(f"unix://{FOLDER}/gpu.sock")
server.start()
register = grpc.insecure_channel(f"unix://{FOLDER}/kubelet.sock").unary_unary(
    "/v1beta1.Registration/Register"
)
register(
    field(1, "v1beta1") + field(2, "gpu.sock") + field(3, "nvidia.com/gpu"), wait_for_ready=True
)
server.wait_for_termination()
