"""A real GPU as a `Machine`. All work goes to the default stream of the primary context, which PyTorch uses too."""

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property, lru_cache
from itertools import pairwise

import numpy as np

from accy.backends.cuda import driver
from accy.backends.cuda.machine import Bytes, Call, Pointer, TensorMap
from accy.backends.devices import pick
from accy.support.diagnostics import Error

DEFAULT_STREAM = 0
NAME_BYTES, LOG_BYTES, MAP_BYTES = 256, 1 << 14, 128
MAP_TYPES = {"u8": "UINT8", "i32": "INT32", "f16": "FLOAT16", "bf16": "BFLOAT16", "f32": "FLOAT32", "tf32": "TFLOAT32"}


def devices() -> list["Gpu"]:
    """The machine's GPUs in the driver's order, which PyTorch and DLPack also use."""
    driver.require_driver()
    if not (found := _devices()):
        raise driver.no_gpu("the driver finds no device")
    return found


@cache
def _devices() -> list["Gpu"]:
    return [Gpu(number) for number in range(driver.call("cuDeviceGetCount"))]


def find_device(wanted: str) -> "Gpu":
    return pick(devices(), wanted, "CUDA")


class Module:
    def __init__(self, handle: object) -> None:
        self.handle, self.functions = handle, dict[str, object]()

    def function(self, call: Call) -> object:
        """The call's kernel, with its dynamic shared memory limit raised as needed. The context must be current."""
        if call.entry not in self.functions:
            self.functions[call.entry] = driver.call("cuModuleGetFunction", self.handle, call.entry.encode())
        function = self.functions[call.entry]
        # The limit starts at 48 KB, less the kernel's static shared memory.
        limit = driver.bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if call.shared_bytes > driver.call("cuFuncGetAttribute", limit, function):
            driver.call("cuFuncSetAttribute", function, limit, call.shared_bytes)
        return function


class Gpu:
    def __init__(self, number: int) -> None:
        self.handle = driver.call("cuDeviceGet", number)
        self.name = _text(driver.call("cuDeviceGetName", NAME_BYTES, self.handle))
        self.sm = 10 * self._attribute("COMPUTE_CAPABILITY_MAJOR") + self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.kind = f"sm_{self.sm}"
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self._encoded = lru_cache(maxsize=1024)(_encoded)

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.call("cuDeviceGetAttribute", attribute, self.handle))

    @cached_property
    def _context(self) -> object:
        """The primary context, retained until the process exits. It is made lazily, as compiling has no need of it."""
        return driver.call("cuDevicePrimaryCtxRetain", self.handle)

    def require_usable(self) -> None:
        driver.FORK_GUARD.claim()

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Makes the GPU's context current in this thread, and restores the previous context afterwards."""
        self.require_usable()
        driver.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            driver.bindings().cuCtxPopCurrent()

    def _release(self, function: str, handle: object) -> None:
        """Frees a resource, ignoring errors: a kernel's fault is reported once, and a fork frees nothing."""
        with suppress(Error), self._current():
            driver.call(function, handle)

    def allocate(self, size: int) -> int:
        with self._current():
            status, address = driver.bindings().cuMemAlloc(max(size, 1))
        if status:
            raise driver.failure("cuMemAlloc", status, f"{self.name} was asked for {size:,} more bytes")
        return int(address)

    def free(self, address: int) -> None:
        self._release("cuMemFree", address)

    def write(self, address: int, data: Bytes) -> None:
        dense = np.ascontiguousarray(data)
        with self._current():
            driver.call("cuMemcpyHtoD", address, dense.ctypes.data, dense.nbytes)

    def read(self, address: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        with self._current():
            driver.call("cuMemcpyDtoH", data.ctypes.data, address, size)
        return data

    def load(self, ptx: str) -> Module:
        cuda, log = driver.bindings(), bytearray(LOG_BYTES)
        options = [cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER, cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        text = ctypes.create_string_buffer(ptx.encode())
        with self._current():
            status, handle = cuda.cuModuleLoadDataEx(ctypes.addressof(text), len(options), options, [log, LOG_BYTES])
        if status:
            raise driver.failure("cuModuleLoadDataEx", status, *_text(log).splitlines())
        weakref.finalize(module := Module(handle), self._release, "cuModuleUnload", handle).atexit = False
        return module

    def resident_clusters(self, module: Module, call: Call) -> int:
        with self._current():
            function = module.function(call)
            if call.cluster > 1:
                return int(driver.call("cuOccupancyMaxActiveClusters", function, _configuration(call)))
            each = driver.call("cuOccupancyMaxActiveBlocksPerMultiprocessor", function, call.threads, call.shared_bytes)
            return int(each) * self.multiprocessors

    def run(self, module: Module, calls: Sequence[Call]) -> list[float]:
        with self._current():
            return self.timed([self._launcher(module, call) for call in calls])

    def _launcher(self, module: Module, call: Call) -> Callable[[], object]:
        """Prepares a launch ahead of time, so that the GPU idles as little as possible between its event and itself."""
        function, configuration = module.function(call), _configuration(call)
        # The driver reads only as many bytes of each slot as the kernel's parameter declares.
        values = _slots(len(call.arguments))
        for value, argument in zip(values, call.arguments, strict=True):
            if isinstance(argument, TensorMap):
                value[:] = self._encoded(argument)
            else:
                value.view(np.uint64)[0] = (argument.address if isinstance(argument, Pointer) else argument) % 2**64
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))

        def launch(_kept_alive: Bytes = values) -> None:
            driver.call("cuLaunchKernelEx", configuration, function, ctypes.addressof(pointers) if pointers else 0, 0)

        return launch

    def timed(self, launchers: Sequence[Callable[[], object]]) -> list[float]:
        """Times each launcher's work on the default stream with CUDA events, in seconds, and waits for the last."""
        with self._current(), ExitStack() as cleanup:
            events = []
            for _ in range(len(launchers) + 1):
                events.append(event := driver.call("cuEventCreate", 0))
                cleanup.callback(self._release, "cuEventDestroy", event)
            for event, launch in zip(events, launchers, strict=False):
                driver.call("cuEventRecord", event, DEFAULT_STREAM)
                launch()
            driver.call("cuEventRecord", events[-1], DEFAULT_STREAM)
            driver.call("cuEventSynchronize", events[-1])
            return [driver.call("cuEventElapsedTime", *pair) / 1000 for pair in pairwise(events)]


def _configuration(call: Call) -> object:
    cuda = driver.bindings()
    configuration = cuda.CUlaunchConfig()
    configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = call.blocks, 1, 1
    configuration.blockDimX, configuration.blockDimY, configuration.blockDimZ = call.threads, 1, 1
    configuration.sharedMemBytes, configuration.hStream = call.shared_bytes, cuda.CUstream(DEFAULT_STREAM)
    # GPUs before Hopper refuse the attribute.
    if call.cluster > 1:
        attribute = cuda.CUlaunchAttribute()
        attribute.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        dims = attribute.value.clusterDim
        dims.x, dims.y, dims.z = call.cluster, 1, 1
        configuration.attrs, configuration.numAttrs = [attribute], 1
    return configuration


def _slots(count: int) -> Bytes:
    """`count` zeroed parameter slots, each with a tensor map's size and alignment."""
    memory = np.zeros((count + 1) * MAP_BYTES, np.uint8)
    return memory[-memory.ctypes.data % MAP_BYTES :][: count * MAP_BYTES].reshape(count, MAP_BYTES)


@cache
def _encoder() -> Callable[..., int]:
    """The raw `cuTensorMapEncodeTiled`. The bindings' wrapper does not give the map the alignment that cuda.h asks."""
    address = driver.call("cuGetProcAddress", b"cuTensorMapEncodeTiled", driver.CUDA_12_0, 0)
    pointer, number = ctypes.c_void_p, ctypes.c_int
    return ctypes.CFUNCTYPE(number, pointer, number, number, *[pointer] * 5, *[number] * 4)(int(address))


def _encoded(tensor: TensorMap) -> Bytes:
    cuda, swizzle = driver.bindings(), f"{tensor.swizzle}B" if tensor.swizzle else "NONE"
    rank, encoded = len(tensor.shape), _slots(1).reshape(-1)
    status = _encoder()(
        encoded.ctypes.data,
        getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{MAP_TYPES[tensor.dtype]}").value,
        rank,
        tensor.memory.address,
        (ctypes.c_uint64 * rank)(*tensor.shape),
        (ctypes.c_uint64 * rank)(*tensor.strides),
        (ctypes.c_uint32 * rank)(*tensor.box),
        (ctypes.c_uint32 * rank)(*[1] * rank),
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE.value,
        getattr(cuda.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}").value,
        cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B.value,
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE.value,
    )
    if status:
        raise driver.failure("cuTensorMapEncodeTiled", cuda.CUresult(status), repr(tensor))
    return encoded


def _text(characters: bytes | bytearray) -> str:
    return characters.partition(b"\0")[0].decode(errors="replace")
