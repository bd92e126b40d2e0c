"""NVIDIA's driver as cuda.h describes it, on the emulator. Its numbers and structures are taken from that header."""

import ctypes
import os
import re
import threading
import traceback
from collections import Counter
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from itertools import count

import numpy as np

from accy.backends.cuda.emulator import Emulator
from accy.backends.cuda.machine import Call, Pointer, TensorMap
from accy.support.diagnostics import Error

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE, INVALID_CONTEXT, INVALID_PTX = 1, 2, 3, 100, 201, 218
NOT_READY, ILLEGAL_ADDRESS, INVALID_CLUSTER_SIZE, UNKNOWN = 600, 700, 912, 999
MULTIPROCESSOR_COUNT, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 75, 76
ERROR_LOG, ERROR_LOG_SIZE, MAX_DYNAMIC_SHARED, CLUSTER_DIMENSION = 5, 6, 8, 4
ELEMENTS = {0: ("u8", 1), 3: ("i32", 4), 6: ("f16", 2), 7: ("f32", 4), 9: ("bf16", 2), 11: ("tf32", 4)}
SWIZZLES = (0, 32, 64, 128)
MAP_BYTES, MULTIPROCESSORS, LAUNCH_MILLISECONDS = 128, 3, 0.25


class Attribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("pad", c_int), ("value", c_uint * 16))


class Configuration(ctypes.Structure):
    _fields_ = (
        *(("grid", c_uint * 3), ("block", c_uint * 3), ("shared_bytes", c_uint), ("stream", c_void_p)),
        *(("attributes", POINTER(Attribute)), ("attribute_count", c_uint)),
    )


HANDLE, ADDRESS, INTEGER_OUT, HANDLE_OUT = c_void_p, c_uint64, POINTER(c_int), POINTER(c_uint64)
WITHOUT_CONTEXT = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [INTEGER_OUT],
    "cuDeviceGetCount": [INTEGER_OUT],
    "cuDeviceGet": [INTEGER_OUT, c_int],
    "cuDeviceGetName": [c_void_p, c_int, c_int],
    "cuDeviceGetAttribute": [INTEGER_OUT, c_int, c_int],
    "cuDevicePrimaryCtxRetain": [HANDLE_OUT, c_int],
    "cuCtxPushCurrent": [HANDLE],
}
SIGNATURES = WITHOUT_CONTEXT | {
    "cuCtxPopCurrent": [HANDLE_OUT],
    "cuMemAlloc": [HANDLE_OUT, c_size_t],
    "cuMemFree": [ADDRESS],
    "cuMemcpyHtoD": [ADDRESS, c_void_p, c_size_t],
    "cuMemcpyDtoH": [c_void_p, ADDRESS, c_size_t],
    "cuModuleLoadDataEx": [HANDLE_OUT, c_char_p, c_uint, POINTER(c_int), POINTER(c_void_p)],
    "cuModuleUnload": [HANDLE],
    "cuModuleGetFunction": [HANDLE_OUT, HANDLE, c_char_p],
    "cuFuncGetAttribute": [INTEGER_OUT, c_int, HANDLE],
    "cuFuncSetAttribute": [HANDLE, c_int, c_int],
    "cuOccupancyMaxActiveClusters": [INTEGER_OUT, HANDLE, POINTER(Configuration)],
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": [INTEGER_OUT, HANDLE, c_int, c_size_t],
    "cuTensorMapEncodeTiled": [
        *(c_void_p, c_int, c_uint32, ADDRESS, POINTER(c_uint64), POINTER(c_uint64)),
        *(POINTER(c_uint32), POINTER(c_uint32), c_int, c_int, c_int, c_int),
    ],
    "cuLaunchKernelEx": [POINTER(Configuration), HANDLE, POINTER(c_void_p), c_void_p],
    "cuEventCreate": [HANDLE_OUT, c_uint],
    "cuEventRecord": [HANDLE, HANDLE],
    "cuEventSynchronize": [HANDLE],
    "cuEventElapsedTime": [POINTER(c_float), HANDLE, HANDLE],
    "cuEventDestroy": [HANDLE],
}


class Refusal(Exception):
    """A failed driver call. If it names a rule, the caller is at fault."""

    def __init__(self, status, rule=None):
        self.status, self.rule = status, rule


def require(condition, rule, status=INVALID_VALUE):
    if not condition:
        raise Refusal(status, rule)


class Card:
    """A device, and its primary context."""

    def __init__(self, name, sm, memory_bytes=1 << 30):
        self.name, self.sm, self.memory_bytes, self.emulator = name, sm, memory_bytes, Emulator(0, sm)
        self.allocations, self.modules, self.functions, self.events = {}, {}, {}, {}
        # What a kernel's fault leaves for every later call.
        self.fault, self.is_retained = 0, False

    def allocate(self, size):
        if sum(self.allocations.values()) + size > self.memory_bytes:
            raise Refusal(OUT_OF_MEMORY)
        self.allocations[address := self.emulator.allocate(size)] = size
        return address

    def pointer(self, address):
        """A pointer that reaches to the end of its allocation."""
        for start, size in self.allocations.items():
            if start <= address < start + size:
                return Pointer(address, start + size - address)
        return None


@dataclass
class Function:
    module: int
    entry: str
    parameters: list[str]
    shared_limit: int = 48 * 1024


class Contexts(threading.local):
    def __init__(self):
        self.stack = []


class Driver:
    def __init__(self):
        self.cards, self.version, self.is_started = [Card("Stand-in H100", 90)], 13000, False
        self.contexts, self.handles, self.maps = Contexts(), count(0x1000), []
        self.calls, self.launches, self.broken_rules = Counter(), [], []
        # In milliseconds. The host has waited for all work up to the second.
        self.clock = self.finished = 0

    @property
    def card(self):
        return self.cards[self.contexts.stack[-1] - 1]

    def answer(self, name, arguments):
        self.calls[name] += 1
        try:
            if self.is_started and os.getpid() != self.process:
                raise Refusal(NOT_INITIALIZED)
            require(self.is_started or name in ("cuInit", "cuDriverGetVersion"), "cuInit comes first", NOT_INITIALIZED)
            if name not in WITHOUT_CONTEXT:
                require(self.contexts.stack, "a context is current", INVALID_CONTEXT)
                if self.card.fault and name != "cuCtxPopCurrent":
                    raise Refusal(self.card.fault)
            getattr(self, name)(*arguments)
        except Refusal as refusal:
            self.broken_rules += [f"{name}: {refusal.rule}"] if refusal.rule else []
            return refusal.status
        except Exception:
            self.broken_rules.append(traceback.format_exc())
            return UNKNOWN
        return 0

    def _new(self, table, value):
        table[handle := next(self.handles)] = value
        return handle

    # ---- Devices and contexts ----

    def cuInit(self, flags):
        require(flags == 0, "the flags are 0")
        if not self.cards:
            raise Refusal(NO_DEVICE)
        self.is_started, self.process = True, os.getpid()

    def cuDriverGetVersion(self, out):
        out[0] = self.version

    def cuDeviceGetCount(self, out):
        out[0] = len(self.cards)

    def cuDeviceGet(self, out, number):
        out[0] = range(len(self.cards))[number]

    def cuDeviceGetName(self, text, size, device):
        _put_text(text, size, self.cards[device].name)

    def cuDeviceGetAttribute(self, out, attribute, device):
        major, minor = divmod(self.cards[device].sm, 10)
        out[0] = {MULTIPROCESSOR_COUNT: MULTIPROCESSORS, CAPABILITY_MAJOR: major, CAPABILITY_MINOR: minor}[attribute]

    def cuDevicePrimaryCtxRetain(self, out, device):
        out[0], self.cards[device].is_retained = device + 1, True

    def cuCtxPushCurrent(self, context):
        require(self.cards[context - 1].is_retained, "the context exists", INVALID_CONTEXT)
        self.contexts.stack.append(context)

    def cuCtxPopCurrent(self, out):
        out[0] = self.contexts.stack.pop()

    # ---- Memory ----

    def cuMemAlloc(self, out, size):
        require(size, "the size is not 0")
        out[0] = self.card.allocate(size)

    def cuMemFree(self, address):
        del self.card.allocations[address]
        self.card.emulator.free(address)

    def cuMemcpyHtoD(self, address, source, size):
        self.card.emulator.write(address, np.frombuffer(ctypes.string_at(source, size), np.uint8))

    def cuMemcpyDtoH(self, target, address, size):
        ctypes.memmove(target, self.card.emulator.read(address, size).tobytes(), size)

    def cuTensorMapEncodeTiled(self, out, dtype, rank, address, shape, strides, box, steps, *modes):
        (name, size), (interleave, swizzle, promotion, fill) = ELEMENTS[dtype], modes
        require(self.card.sm >= 90, "tensor maps need sm_90")
        require(out % 64 == 0, "the map is aligned to 64 bytes")
        require(1 <= rank <= 5 and address % 16 == 0, "the rank is 1 to 5, and the tensor is aligned to 16 bytes")
        shape, strides, box = tuple(shape[:rank]), tuple(strides[: rank - 1]), tuple(box[:rank])
        require(all(0 < each <= 2**32 for each in shape), "sizes are 1 to 2^32")
        require(all(each % 16 == 0 and each < 2**40 for each in strides), "strides are multiples of 16 below 2^40")
        require(all(0 < each <= 256 for each in box), "the box's sides are 1 to 256")
        require(box[0] * size % 16 == 0, "the box's rows are multiples of 16 bytes")
        require(not swizzle or box[0] * size <= SWIZZLES[swizzle], "the box's rows are within the swizzle")
        require(steps[:rank] == [1] * rank and not interleave and not fill and promotion in range(4), "plain modes")
        self.maps.append(TensorMap(Pointer(address, 0), name, shape, strides, box, SWIZZLES[swizzle]))
        ctypes.memmove(out, _opaque(len(self.maps) - 1), MAP_BYTES)

    # ---- Modules and launches ----

    def cuModuleLoadDataEx(self, out, text, option_count, options, values):
        given = dict(zip(options[:option_count], values[:option_count], strict=True))
        try:
            out[0] = self._new(self.card.modules, (self.card.emulator.load(text.decode()), text.decode()))
        except Error as error:
            _put_text(given[ERROR_LOG], given[ERROR_LOG_SIZE], f"ptxas error: {error.message}")
            raise Refusal(INVALID_PTX) from None

    def cuModuleUnload(self, module):
        del self.card.modules[module]

    def cuModuleGetFunction(self, out, module, name):
        declared = re.search(rf"\.entry {name.decode()}\s*\(([^)]*)\)", self.card.modules[module][1])[1]
        out[0] = self._new(self.card.functions, Function(module, name.decode(), re.findall(r"\.param[^,]*", declared)))

    def cuFuncGetAttribute(self, out, attribute, function):
        out[0] = {MAX_DYNAMIC_SHARED: self.card.functions[function].shared_limit}[attribute]

    def cuFuncSetAttribute(self, function, attribute, value):
        require(attribute == MAX_DYNAMIC_SHARED and value <= 227 * 1024, "shared memory is at most 227 KB")
        self.card.functions[function].shared_limit = value

    def cuOccupancyMaxActiveClusters(self, out, function, configuration):
        call = self._call(self.card.functions[function], configuration[0])
        require(configuration[0].attribute_count, "the cluster's size is given", INVALID_CLUSTER_SIZE)
        out[0] = max(1, MULTIPROCESSORS // call.cluster)

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, out, function, threads, shared_bytes):
        out[0] = threads <= 1024 and shared_bytes <= self.card.functions[function].shared_limit

    def _call(self, function, configuration):
        (blocks, *grid), (threads, *block), cluster = configuration.grid, configuration.block, 1
        require(blocks and 0 < threads <= 1024 and grid == block == [1, 1], "the grid and the block have one axis")
        require(configuration.shared_bytes <= function.shared_limit, "shared memory above 48 KB is asked for first")
        require(not configuration.stream, "work goes to the default stream")
        for attribute in configuration.attributes[: configuration.attribute_count]:
            require(attribute.id == CLUSTER_DIMENSION and self.card.sm >= 90, "only clusters, and those from sm_90 on")
            cluster, *others = attribute.value[:3]
            require(others == [1, 1] and 0 < cluster <= 8, "a cluster has 1 to 8 blocks", INVALID_CLUSTER_SIZE)
            require(blocks % cluster == 0, "the grid is a multiple of the cluster", INVALID_CLUSTER_SIZE)
        return Call(function.entry, blocks, threads, [], configuration.shared_bytes, cluster)

    def cuLaunchKernelEx(self, configuration, function, places, extra):
        require(not extra, "parameters come one way")
        function = self.card.functions[function]
        arguments = [self._argument(each, places[number]) for number, each in enumerate(function.parameters)]
        self.launches.append(call := self._call(function, configuration[0])._replace(arguments=arguments))
        self.clock += LAUNCH_MILLISECONDS
        try:
            self.card.emulator.run(self.card.modules[function.module][0], [call])
        except Error:
            # A launch returns before the kernel runs.
            self.card.fault = ILLEGAL_ADDRESS

    def _argument(self, declaration, place):
        if f"[{MAP_BYTES}]" in declaration:
            data = ctypes.string_at(place, MAP_BYTES)
            require(data == _opaque(number := int.from_bytes(data[:4], "little")), "a tensor map comes whole")
            return self.maps[number]._replace(memory=self.card.pointer(self.maps[number].memory.address))
        value = int.from_bytes(ctypes.string_at(place, 8 if "64 " in declaration else 4), "little")
        return self.card.pointer(value) or value

    # ---- Events ----

    def cuEventCreate(self, out, flags):
        require(flags == 0, "the event keeps time")
        out[0] = self._new(self.card.events, None)

    def cuEventRecord(self, event, stream):
        require(event in self.card.events and not stream, "the event is the context's, on the default stream")
        self.card.events[event] = self.clock

    def cuEventSynchronize(self, event):
        self.finished = max(self.finished, self.card.events[event])

    def cuEventElapsedTime(self, out, start, end):
        require(self.card.events[end] <= self.finished, "both events are complete", NOT_READY)
        out[0] = self.card.events[end] - self.card.events[start]

    def cuEventDestroy(self, event):
        del self.card.events[event]


def _opaque(number):
    return number.to_bytes(4, "little") * (MAP_BYTES // 4)


def _put_text(address, size, text):
    ctypes.memmove(address, data := text.encode()[: size - 1] + b"\0", len(data))
