"""Prints the NVIDIA GPUs that this container has, as JSON: each one's UUID and usable memory.

It runs within a member's memory limit, so it loads nothing but NVML.
"""

import json
from contextlib import suppress

import pynvml


def _memory(device: object) -> int | None:
    with suppress(pynvml.NVMLError):
        found = pynvml.nvmlDeviceGetMemoryInfo(device, pynvml.nvmlMemory_v2)
        return int(found.total - found.reserved)
    with suppress(pynvml.NVMLError):
        return int(pynvml.nvmlDeviceGetMemoryInfo(device).total)
    return None


def _gpus() -> dict[str, int | None]:
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        devices = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return {pynvml.nvmlDeviceGetUUID(each): _memory(each) for each in devices}
    return {}


print(json.dumps(_gpus()))
