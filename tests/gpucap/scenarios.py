"""Programs that run inside a member with 10 GiB, through NVIDIA's own bindings.

python scenarios.py NAME
"""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pynvml
from cuda.bindings import driver as cu

MiB, GiB = 1 << 20, 1 << 30
SHARE, CONTEXT = 10 * GiB, 512 * MiB
ROOM = SHARE - CONTEXT
DEVICE = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
HOST = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA
MANAGED = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_MANAGED
FLOAT = cu.CUarray_format.CU_AD_FORMAT_FLOAT
GLOBAL = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
ADDRESS = 1 << 50


class Refused(Exception):
    pass


def ok(answer):
    code, *values = answer
    if code == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise Refused
    assert code == cu.CUresult.CUDA_SUCCESS, code
    return values[0] if values else None


def is_refused(allocate, *arguments):
    try:
        allocate(*arguments)
    except Refused:
        return True
    return False


def start(device=0):
    ok(cu.cuInit(0))
    context = ok(cu.cuDevicePrimaryCtxRetain(device))
    ok(cu.cuCtxSetCurrent(context))
    return context


def free_bytes():
    return cu.cuMemGetInfo()[1]


def really_used():
    pynvml.nvmlInit()
    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    return sum(process.usedGpuMemory for process in listed)


# Each way of allocating takes a size, and returns what frees it.


def plain(size):
    pointer = ok(cu.cuMemAlloc(size))
    return lambda: ok(cu.cuMemFree(pointer))


def pitched(size):
    pointer = ok(cu.cuMemAllocPitch(MiB - 100, size // MiB, 4))
    return lambda: ok(cu.cuMemFree(pointer))


def managed(size):
    pointer = ok(cu.cuMemAllocManaged(size, cu.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL))
    return lambda: ok(cu.cuMemFree(pointer))


def stream_ordered(size, stream=0):
    pointer = ok(cu.cuMemAllocAsync(size, stream))
    return lambda: (ok(cu.cuMemFreeAsync(pointer, stream)), ok(cu.cuCtxSynchronize()))


def from_pool(size, pool):
    pointer = ok(cu.cuMemAllocFromPoolAsync(size, pool, 0))
    return lambda: (ok(cu.cuMemFree(pointer)), ok(cu.cuCtxSynchronize()))


def new_pool(place=DEVICE):
    properties = cu.CUmemPoolProps()
    properties.location.type = place
    return ok(cu.cuMemPoolCreate(properties))


def managed_pool(getter):
    location = cu.CUmemLocation()
    location.type = DEVICE
    return ok(getter(location, MANAGED))


def create(size, place=DEVICE):
    properties = cu.CUmemAllocationProp()
    properties.location.type = place
    return ok(cu.cuMemCreate(size, properties, 0))


def handle(size):
    made = create(size)
    return lambda: ok(cu.cuMemRelease(made))


def array(size):
    shape = cu.CUDA_ARRAY_DESCRIPTOR()
    shape.Width, shape.Height, shape.Format, shape.NumChannels = MiB // 16, size // MiB, FLOAT, 4
    made = ok(cu.cuArrayCreate(shape))
    return lambda: ok(cu.cuArrayDestroy(made))


def volume(width, height, depth, flags=0):
    shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
    shape.Width, shape.Height, shape.Depth = width, height, depth
    shape.Format, shape.NumChannels, shape.Flags = FLOAT, 1, flags
    return shape


def array_3d(size):
    made = ok(cu.cuArray3DCreate(volume(512, 512, size // MiB)))
    return lambda: ok(cu.cuArrayDestroy(made))


def mipmap(size):
    # Its second level is an eighth of its first.
    made = ok(cu.cuMipmappedArrayCreate(volume(512, 512, size * 8 // 9 // MiB), 2))
    return lambda: ok(cu.cuMipmappedArrayDestroy(made))


def launched(executable):
    ok(cu.cuGraphLaunch(executable, 0))
    return lambda: (ok(cu.cuGraphExecDestroy(executable)), ok(cu.cuDeviceGraphMemTrim(0)))


def built_graph(size):
    graph, node = ok(cu.cuGraphCreate(0)), cu.CUDA_MEM_ALLOC_NODE_PARAMS()
    node.poolProps.location.type, node.bytesize = DEVICE, size
    ok(cu.cuGraphAddMemAllocNode(graph, None, 0, node))
    return launched(ok(cu.cuGraphInstantiateWithParams(graph, cu.CUDA_GRAPH_INSTANTIATE_PARAMS())))


def captured_graph(size, passes=0):
    """With `passes`, it allocates and frees that many times, and keeps nothing."""
    stream = ok(cu.cuStreamCreate(0))
    ok(cu.cuStreamBeginCapture(stream, GLOBAL))
    for _ in range(passes or 1):
        pointer = ok(cu.cuMemAllocAsync(size, stream))
        if passes:
            ok(cu.cuMemFreeAsync(pointer, stream))
    return launched(ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0)))


PATHS = {
    "plain": plain,
    "pitched": pitched,
    "managed": managed,
    "stream-ordered": stream_ordered,
    "default pool": lambda size: from_pool(size, ok(cu.cuDeviceGetDefaultMemPool(0))),
    "own pool": lambda size: from_pool(size, new_pool()),
    "managed pool": lambda size: from_pool(size, managed_pool(cu.cuMemGetDefaultMemPool)),
    "current managed pool": lambda size: from_pool(size, managed_pool(cu.cuMemGetMemPool)),
    "handle": handle,
    "array": array,
    "3D array": array_3d,
    "mipmap": mipmap,
    "built graph": built_graph,
    "captured graph": captured_graph,
}


def every_path():
    start()
    for name, allocate in PATHS.items():
        assert is_refused(allocate, 18 * GiB), name
        release = allocate(9 * GiB)
        assert free_bytes() == ROOM - 9 * GiB, (name, free_bytes())
        for other, allocate_more in PATHS.items():
            if "graph" not in other or other == name:  # The stand-in has few graphs to give.
                assert is_refused(allocate_more, 576 * MiB), (name, other)
        release()
        assert free_bytes() == ROOM, (name, free_bytes())
        print(name)


def sizes():
    start()
    plain(GiB)
    pynvml.nvmlInit()
    own, other = map(pynvml.nvmlDeviceGetHandleByIndex, (0, 1))
    assert ok(cu.cuDeviceTotalMem(0)) == SHARE
    assert cu.cuMemGetInfo()[1:] == (ROOM - GiB, SHARE)
    for version in (None, pynvml.nvmlMemory_v2):
        memory = pynvml.nvmlDeviceGetMemoryInfo(own, version)
        assert (memory.total, memory.free, memory.used) == (SHARE, ROOM - GiB, CONTEXT + GiB)
        assert pynvml.nvmlDeviceGetMemoryInfo(other, version).total > 40 * GiB
    assert memory.reserved == 0
    plain(1000)
    plain(free_bytes())
    assert is_refused(plain, 2 * MiB)


def contexts():
    primary = start()
    assert ok(cu.cuDevicePrimaryCtxRetain(0)) == primary
    plain(GiB)
    kept = create(GiB)
    own = ok(cu.cuCtxCreate(None, 0, 0))
    plain(7 * GiB)
    assert free_bytes() == 0
    assert is_refused(lambda: ok(cu.cuCtxCreate(None, 0, 0)))
    ok(cu.cuCtxDestroy(own))
    ok(cu.cuCtxSetCurrent(primary))
    assert free_bytes() == ROOM - 2 * GiB

    ok(cu.cuDevicePrimaryCtxRelease(0))  # One reference is left.
    assert free_bytes() == ROOM - 2 * GiB
    for end in (cu.cuDevicePrimaryCtxRelease, cu.cuDevicePrimaryCtxReset):
        plain(GiB)
        ok(end(0))
        start()
        assert free_bytes() == ROOM - GiB  # A handle belongs to no context.
    ok(cu.cuMemRelease(kept))
    assert free_bytes() == ROOM


def mappings():
    """As PyTorch's expandable segments and NCCL use them."""
    start()
    for place in range(3):
        made = create(GiB)
        ok(cu.cuMemMap(ADDRESS + place * GiB, GiB, 0, made, 0))
        ok(cu.cuMemRelease(made))
    retained = ok(cu.cuMemRetainAllocationHandle(ADDRESS + GiB + 5))
    create(20 * GiB, HOST)
    assert free_bytes() == ROOM - 3 * GiB
    ok(cu.cuMemUnmap(ADDRESS, 3 * GiB))
    assert free_bytes() == ROOM - GiB
    ok(cu.cuMemRelease(retained))
    assert free_bytes() == ROOM

    kind = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    imported = ok(cu.cuMemImportFromShareableHandle(GiB, kind))
    ok(cu.cuMemMap(ADDRESS, GiB, 0, imported, 0))
    ok(cu.cuArray3DCreate(volume(4096, 4096, 4096, cu.CUDA_ARRAY3D_SPARSE)))
    assert free_bytes() == ROOM


def pools():
    """As PyTorch's cudaMallocAsync back end uses them: what is freed stays in the pool."""
    start()
    pool = ok(cu.cuDeviceGetDefaultMemPool(0))
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    ok(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(2**64 - 1)))
    stream_ordered(8 * GiB)()
    assert cu.cuMemPoolDestroy(pool)[0] == cu.CUresult.CUDA_ERROR_INVALID_VALUE
    assert free_bytes() == ROOM - 8 * GiB
    stream_ordered(9 * GiB)()  # It fits only by using the cached memory again.
    plain(9 * GiB)()  # And this only if the cache is given back.
    stream_ordered(4 * GiB)()
    ok(cu.cuMemPoolTrimTo(pool, GiB))
    assert free_bytes() == ROOM - GiB

    # Another stream cannot use what is not yet known to be free, so the pool would have to grow.
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(6 * GiB, 0)), 0))
    other = ok(cu.cuStreamCreate(0))
    assert is_refused(stream_ordered, 6 * GiB, other)
    assert really_used() <= SHARE
    ok(cu.cuCtxSynchronize())
    stream_ordered(6 * GiB, other)()

    own = new_pool()
    release = from_pool(5 * GiB, own)
    ok(cu.cuMemPoolDestroy(own))
    assert is_refused(plain, 5 * GiB)  # An allocation outlives its pool.
    release()
    plain(ROOM)
    from_pool(20 * GiB, new_pool(HOST))


def pending_frees():
    """What is freed in a stream is still the pool's until the driver gives it back."""
    start()
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(9 * GiB, 0)), 0))
    assert is_refused(plain, 9 * GiB)
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(9 * GiB, 0)), 0))
    ok(cu.cuCtxSynchronize())

    if (child := os.fork()) == 0:  # It gets the room while its parent makes no call.
        while is_refused(plain, 9 * GiB):
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGSTOP)
    os.waitpid(child, os.WUNTRACED)
    assert is_refused(stream_ordered, 9 * GiB)
    assert really_used() <= SHARE
    os.kill(child, signal.SIGKILL)


def graphs():
    start()
    first = captured_graph(6 * GiB, passes=5)
    second = captured_graph(8 * GiB, passes=2)
    assert free_bytes() == ROOM - 8 * GiB
    assert is_refused(captured_graph, 2 * GiB)
    second()
    assert free_bytes() == ROOM - 6 * GiB
    first()

    # While one stream is captured, nothing that gpucap asks about another may spoil the capture.
    stream = ok(cu.cuStreamCreate(0))
    ok(cu.cuStreamBeginCapture(stream, GLOBAL))
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(GiB, 0)), 0))
    assert is_refused(plain, SHARE)
    ok(cu.cuStreamEndCapture(stream))


def mistakes():
    """The driver's own errors come through, and cost nothing."""
    ok(cu.cuInit(0))
    assert cu.cuMemAlloc(GiB)[0] == cu.CUresult.CUDA_ERROR_INVALID_CONTEXT
    assert cu.cuMemAllocAsync(GiB, 0)[0] == cu.CUresult.CUDA_ERROR_INVALID_CONTEXT
    assert cu.cuDevicePrimaryCtxRetain(7)[0] == cu.CUresult.CUDA_ERROR_INVALID_DEVICE
    start()
    pointer = ok(cu.cuMemAlloc(GiB))
    with ThreadPoolExecutor(1) as without_context:
        assert without_context.submit(cu.cuMemAlloc, GiB).result()[0] != cu.CUresult.CUDA_SUCCESS
        ok(without_context.submit(cu.cuMemFree, pointer).result())
    invalid = cu.CUresult.CUDA_ERROR_INVALID_VALUE
    assert cu.cuMemFree(pointer)[0] == cu.cuMemFree(12345)[0] == cu.cuMemAlloc(0)[0] == invalid
    assert cu.cuMemAllocManaged(GiB, 0)[0] == cu.cuMemRelease(999)[0] == invalid
    ok(cu.cuMemFree(0))
    for allocate in (plain, stream_ordered):
        assert is_refused(allocate, 2**64 - 1)
    assert is_refused(lambda: ok(cu.cuMemAllocPitch(2**40, 2**40, 4)))
    assert free_bytes() == ROOM


def _take_all(step):
    taken = 0
    while not is_refused(plain, step):
        taken += step
    return taken


def threads():
    context, gate = start(), threading.Barrier(8)

    def work(_):
        ok(cu.cuCtxSetCurrent(context))
        gate.wait()
        return _take_all(2 * MiB)

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(work, range(8))) == ROOM


def forks():
    start()
    pointer = ok(cu.cuMemAlloc(6 * GiB))
    if (child := os.fork()) == 0:
        ok(cu.cuMemFree(pointer))  # Its copy of the pointer has no charge to give back.
        os._exit(_take_all(512 * MiB) // (512 * MiB))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert free_bytes() == ROOM - 6 * GiB


def _another(name):
    command = [sys.executable, __file__, name]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)


def competitor():
    start()
    print("ready", flush=True)
    sys.stdin.readline()
    print(_take_all(2 * MiB), flush=True)
    os.fork()  # Such as a data loader's worker, which outlives a killed parent.
    sys.stdin.read()
    os._exit(0)


def processes():
    start()
    others = [_another("competitor") for _ in range(3)]
    assert [other.stdout.readline() for other in others] == [b"ready\n"] * 3
    for other in others:
        other.stdin.write(b"go\n")
    taken = [int(other.stdout.readline()) for other in others]
    assert sum(taken) == SHARE - 4 * CONTEXT
    assert is_refused(plain, 2 * MiB)

    others[0].send_signal(signal.SIGSTOP)  # It keeps its charge, and holds nobody up.
    others[1].kill()
    others[1].wait()
    assert _take_all(2 * MiB) == taken[1] + CONTEXT
    others[0].kill()
    others[0].wait()
    assert free_bytes() == taken[0] + CONTEXT


def two_devices():
    """With 0.75 of each."""
    first = start(0)
    stream = ok(cu.cuStreamCreate(0))
    start(1)
    stream_ordered(29 * GiB, stream)  # The stream's device, which is not the current one.
    assert free_bytes() == 30 * GiB - CONTEXT
    plain(29 * GiB)
    assert is_refused(plain, GiB)
    ok(cu.cuCtxSetCurrent(first))
    assert free_bytes() == GiB - CONTEXT


def unseen():
    """The code of kernels takes memory without any allocation."""
    start()
    ok(cu.cuModuleLoadData(b"%d\0" % GiB))
    while free_bytes() == ROOM:
        plain(2 * MiB)()  # A busy allocator must not put the measurement off.
    assert ROOM - GiB <= free_bytes() <= ROOM - GiB + 2 * MiB
    assert is_refused(plain, ROOM)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("passed")
