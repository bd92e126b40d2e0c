"""All use of the `vulkan` package: finding a device, and running dispatches on one allocation of its memory."""

import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from accy.backends.forks import ForkGuard
from accy.backends.vulkan.pacing import Load, Pacer, Slice, copy_batches, cut_at_multiples
from accy.support.diagnostics import CheckError, Error, ToolError
from accy.support.dtypes import Array
from accy.support.rounding import round_up

NO_DRIVER = [
    "install your GPU's Vulkan driver, or Mesa's lavapipe, which needs no GPU:",
    "apt install libvulkan1 mesa-vulkan-drivers, or on macOS brew install vulkan-loader molten-vk",
]

try:
    import vulkan as vk
except ImportError:
    raise ToolError("running on vulkan needs the vulkan package", notes=["pip install 'accy[vulkan]'"]) from None
except OSError:
    raise ToolError("running on vulkan needs the Vulkan loader and a driver", notes=NO_DRIVER) from None

FORK_GUARD = ForkGuard("Vulkan")
API_VERSION = vk.VK_MAKE_VERSION(1, 2, 0)
PORTABILITY_SUBSET = "VK_KHR_portability_subset"
# Kinds of device, in order of preference.
KINDS = {
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "discrete GPU",
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: "integrated GPU",
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: "virtual GPU",
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER: "other",
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: "CPU",
}
DEVICE_LOCAL, HOST_CACHED = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
HOST_VISIBLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
MAPPABLE = HOST_VISIBLE | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
# The property flags that a memory type must have, should have, and should not have.
FOR_KERNELS, FOR_STAGING = (0, DEVICE_LOCAL, HOST_VISIBLE), (MAPPABLE, HOST_CACHED, DEVICE_LOCAL)
COPIES = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
# The package has this flag only in its C declarations.
DISPATCH_BASE = vk.lib.VK_PIPELINE_CREATE_DISPATCH_BASE_BIT
# Pipeline stages, each with its access flags for reads and for writes.
COMPUTE = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_ACCESS_SHADER_READ_BIT, vk.VK_ACCESS_SHADER_WRITE_BIT
TRANSFER = vk.VK_PIPELINE_STAGE_TRANSFER_BIT, vk.VK_ACCESS_TRANSFER_READ_BIT, vk.VK_ACCESS_TRANSFER_WRITE_BIT
HOST = vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_ACCESS_HOST_READ_BIT, 0


class Limits(NamedTuple):
    threads: int
    shared_bytes: int
    bindings: int
    binding_bytes: int
    memory_bytes: int
    # The supported capabilities, by their names in SPIR-V.
    capabilities: frozenset[str]


class Dispatch(NamedTuple):
    code: bytes
    entry: str
    workgroups: tuple[int, int]
    bindings: Sequence[range]
    operations_per_workgroup: int


# An opaque pointer from the `vulkan` package.
VkHandle = object


class _BoundDispatch(NamedTuple):
    """What a command buffer binds for one dispatch, and the workgroups in each row of its grid."""

    pipeline: VkHandle
    layout: VkHandle
    descriptors: VkHandle
    width: int


@contextmanager
def _reporting(device: str) -> Iterator[None]:
    try:
        yield
    except (vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory):
        raise Error(f"{device} has too little free memory for the program") from None
    except vk.VkErrorDeviceLost:
        raise CheckError(f"{device} was lost; the run may have outlasted the driver's watchdog") from None
    except (vk.VkError, vk.VkException) as error:
        raise ToolError(f"the driver of {device} failed with {type(error).__name__}") from None


@cache
def devices() -> list["Device"]:
    """The devices that have Vulkan 1.2 and a compute queue, real GPUs first."""
    FORK_GUARD.claim()
    offered = {each.extensionName for each in vk.vkEnumerateInstanceExtensionProperties(None)}
    # Without this, the loader hides drivers that lie on top of another API, as on macOS.
    extensions = sorted(offered & {vk.VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME})
    request = vk.VkInstanceCreateInfo(
        flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR * bool(extensions),
        pApplicationInfo=vk.VkApplicationInfo(pApplicationName="accy", apiVersion=API_VERSION),
        ppEnabledExtensionNames=extensions,
    )
    try:
        handles = vk.vkEnumeratePhysicalDevices(vk.vkCreateInstance(request, None))
    except vk.VkError:
        handles = []
    recent = [each for each in handles if vk.vkGetPhysicalDeviceProperties(each).apiVersion >= API_VERSION]
    if not (found := [device for device in map(Device, recent) if device.family is not None]):
        raise ToolError("no device with Vulkan 1.2 or later is found", notes=NO_DRIVER)
    return best_first(found)


def best_first(found: Iterable["Device"]) -> list["Device"]:
    return sorted(found, key=lambda device: list(KINDS.values()).index(device.kind))


def memory_type(flags: Sequence[int], allowed: int, needed: int, wanted: int, unwanted: int) -> int:
    """The number of the best type among those whose bits are set in `allowed`. Drivers list faster ones first."""
    fitting = [number for number, each in enumerate(flags) if allowed >> number & 1 and each & needed == needed]
    return min(fitting, key=lambda number: (flags[number] & wanted != wanted, bool(flags[number] & unwanted)))


class Device:
    def __init__(self, physical: VkHandle) -> None:
        self.physical, self.lock = physical, threading.RLock()
        properties = vk.vkGetPhysicalDeviceProperties(physical)
        self.name: str = properties.deviceName
        self.kind: str = KINDS[properties.deviceType]
        self.tick_seconds: float = properties.limits.timestampPeriod / 1e9
        families = enumerate(vk.vkGetPhysicalDeviceQueueFamilyProperties(physical))
        clocks = {n: each.timestampValidBits for n, each in families if each.queueFlags & vk.VK_QUEUE_COMPUTE_BIT}
        self.family = max(clocks, key=lambda number: clocks[number] > 0, default=None)
        self.clock_bits: int = clocks[self.family] if self.family is not None else 0
        heaps = vk.vkGetPhysicalDeviceMemoryProperties(physical)
        self.memory_flags = [heaps.memoryTypes[number].propertyFlags for number in range(heaps.memoryTypeCount)]
        usual = heaps.memoryTypes[memory_type(self.memory_flags, -1, *FOR_KERNELS)]
        self.heap_bytes: int = heaps.memoryHeaps[usual.heapIndex].size
        # Read now, so that a forked process can compile for the device without calling the driver.
        self.limits = self._queried_limits()

    def _queried_limits(self) -> Limits:
        floats = vk.VkPhysicalDeviceFloatControlsProperties()
        allocations = vk.VkPhysicalDeviceMaintenance3Properties(pNext=floats)
        properties = vk.VkPhysicalDeviceProperties2(pNext=allocations)
        vk.vkGetPhysicalDeviceProperties2(self.physical, vk.ffi.addressof(properties))
        bytes_ = vk.VkPhysicalDevice8BitStorageFeatures()
        halves = vk.VkPhysicalDevice16BitStorageFeatures(pNext=bytes_)
        features = vk.VkPhysicalDeviceFeatures2(pNext=halves)
        vk.vkGetPhysicalDeviceFeatures2(self.physical, vk.ffi.addressof(features))
        capabilities = {
            "Shader": True,
            "StorageBuffer8BitAccess": bytes_.storageBuffer8BitAccess,
            "StorageBuffer16BitAccess": halves.storageBuffer16BitAccess,
            "SignedZeroInfNanPreserve": floats.shaderSignedZeroInfNanPreserveFloat32,
            "RoundingModeRTE": floats.shaderRoundingModeRTEFloat32,
            "DenormPreserve": floats.shaderDenormPreserveFloat32,
        }
        limits = properties.properties.limits
        return Limits(
            min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
            limits.maxComputeSharedMemorySize,
            min(limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers),
            limits.maxStorageBufferRange,
            min(allocations.maxMemoryAllocationSize, self.heap_bytes),
            frozenset(name for name, offered in capabilities.items() if offered),
        )

    @cached_property
    def handle(self) -> VkHandle:
        """The logical device, a VkDevice, which lasts as long as the process."""
        offered = self.limits.capabilities
        bytes_ = vk.VkPhysicalDevice8BitStorageFeatures(storageBuffer8BitAccess="StorageBuffer8BitAccess" in offered)
        halves = vk.VkPhysicalDevice16BitStorageFeatures(
            pNext=bytes_, storageBuffer16BitAccess="StorageBuffer16BitAccess" in offered
        )
        extensions = {each.extensionName for each in vk.vkEnumerateDeviceExtensionProperties(self.physical, None)}
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=self.family, queueCount=1, pQueuePriorities=[1.0])
        request = vk.VkDeviceCreateInfo(
            pNext=halves, pQueueCreateInfos=[queue], ppEnabledExtensionNames=sorted(extensions & {PORTABILITY_SUBSET})
        )
        return vk.vkCreateDevice(self.physical, request, None)


class Session:
    """Memory on the device, and the dispatches that run on it. The host reaches that memory only through copies."""

    def __init__(self, device: Device, size: int, staging_size: int, dispatches: Sequence[Dispatch]) -> None:
        FORK_GUARD.claim()
        self.device, self.count, self.owned = device, len(dispatches), ExitStack()
        FORK_GUARD.finalize(self, self.owned.close)
        with device.lock, _reporting(device.name):
            self.handle = device.handle
            self.queue = vk.vkGetDeviceQueue(self.handle, device.family, 0)
            usage = COPIES | vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
            self.memory, _ = self._buffer(size, usage, FOR_KERNELS)
            self.staging, mappable = self._buffer(staging_size, COPIES, FOR_STAGING)
            self.mapped = np.frombuffer(vk.vkMapMemory(self.handle, mappable, 0, staging_size, 0), np.uint8)
            self.clock = device.clock_bits and self._create(
                "QueryPool", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=self.count + 1
            )
            resettable = vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
            pool = self._create("CommandPool", flags=resettable, queueFamilyIndex=device.family)
            request = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=2)
            self.copying, self.work = vk.vkAllocateCommandBuffers(self.handle, request)
            self.dispatches = list(self._bind(dispatches))
        loads = [Load(math.prod(each.workgroups), each.operations_per_workgroup) for each in dispatches]
        self.pacer = Pacer(loads, device.kind)
        # The slices that are recorded in `work`. A short run is one submission, which is recorded only once.
        self.recorded: list[Slice] | None = None

    def write(self, parts: Sequence[tuple[int, Array]]) -> None:
        """Copy each array of bytes to its device address. Together they must fit the staging buffer."""
        starts = list(accumulate((data.size for _, data in parts), initial=0))
        for (_, data), start in zip(parts, starts, strict=False):
            self.mapped[start : start + data.size] = data
        regions = [(start, address, data.size) for (address, data), start in zip(parts, starts, strict=False)]
        self._copy(self.staging, self.memory, regions)

    def read(self, ranges: Sequence[range]) -> list[Array]:
        starts = list(accumulate(map(len, ranges), initial=0))
        regions = [(extent.start, start, len(extent)) for extent, start in zip(ranges, starts, strict=False)]
        self._copy(self.memory, self.staging, regions)
        return [self.mapped[start:end].copy() for start, end in pairwise(starts)]

    def run(self) -> list[float] | None:
        """The seconds that each dispatch took, if the device has a clock."""
        durations = [0.0] * self.count
        for slices in self.pacer.submissions():
            if slices != self.recorded:
                self._record_work(slices)
            start = time.perf_counter()
            self._submit(self.work)
            # With no clock, the submission's time is an upper bound for each slice in it.
            seconds = self._timestamped(len(slices)) if self.clock else [time.perf_counter() - start] * len(slices)
            for done, taken in zip(slices, seconds, strict=True):
                self.pacer.observe(done, taken)
                durations[done.dispatch] += taken
        return durations if self.clock else None

    def _timestamped(self, count: int) -> list[float]:
        """The seconds that each of the last submission's `count` slices took."""
        ticks = vk.ffi.new("uint64_t[]", count + 1)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        with _reporting(self.device.name):
            vk.vkGetQueryPoolResults(self.handle, self.clock, 0, len(ticks), 8 * len(ticks), ticks, 8, flags)
        return [
            (end - start) % (1 << self.device.clock_bits) * self.device.tick_seconds for start, end in pairwise(ticks)
        ]

    def _create(self, kind: str, **fields: object) -> VkHandle:
        made = getattr(vk, f"vkCreate{kind}")(self.handle, getattr(vk, f"Vk{kind}CreateInfo")(**fields), None)
        self.owned.callback(getattr(vk, f"vkDestroy{kind}"), self.handle, made, None)
        return made

    def _buffer(self, size: int, usage: int, preferences: tuple[int, int, int]) -> tuple[VkHandle, VkHandle]:
        buffer = self._create("Buffer", size=round_up(size, 4), usage=usage)
        needs = vk.vkGetBufferMemoryRequirements(self.handle, buffer)
        number = memory_type(self.device.memory_flags, needs.memoryTypeBits, *preferences)
        request = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=number)
        memory = vk.vkAllocateMemory(self.handle, request, None)
        self.owned.callback(vk.vkFreeMemory, self.handle, memory, None)
        vk.vkBindBufferMemory(self.handle, buffer, memory, 0)
        return buffer, memory

    def _pipeline(self, code: bytes, entry: str, bindings: int) -> tuple[VkHandle, VkHandle, VkHandle]:
        """A compute pipeline, its layout, and the layout of its one descriptor set."""
        slots = [
            vk.VkDescriptorSetLayoutBinding(
                number, vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, vk.VK_SHADER_STAGE_COMPUTE_BIT
            )
            for number in range(bindings)
        ]
        set_layout = self._create("DescriptorSetLayout", pBindings=slots)
        layout = self._create("PipelineLayout", pSetLayouts=[set_layout])
        module = self._create("ShaderModule", codeSize=len(code), pCode=code)
        stage = vk.VkPipelineShaderStageCreateInfo(stage=vk.VK_SHADER_STAGE_COMPUTE_BIT, module=module, pName=entry)
        request = vk.VkComputePipelineCreateInfo(flags=DISPATCH_BASE, stage=stage, layout=layout)
        pipeline = vk.vkCreateComputePipelines(self.handle, vk.VK_NULL_HANDLE, 1, [request], None)[0]
        self.owned.callback(vk.vkDestroyPipeline, self.handle, pipeline, None)
        return pipeline, layout, set_layout

    def _bind(self, dispatches: Sequence[Dispatch]) -> Iterator[_BoundDispatch]:
        storage = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
        pool_size = vk.VkDescriptorPoolSize(storage, max(1, sum(len(each.bindings) for each in dispatches)))
        pool = self._create("DescriptorPool", maxSets=max(1, self.count), pPoolSizes=[pool_size])
        distinct = dict.fromkeys((each.code, each.entry, len(each.bindings)) for each in dispatches)
        pipelines = {key: self._pipeline(*key) for key in distinct}
        for code, entry, (width, _), bindings, _ in dispatches:
            pipeline, layout, set_layout = pipelines[code, entry, len(bindings)]
            request = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[set_layout])
            (descriptors,) = vk.vkAllocateDescriptorSets(self.handle, request)
            writes = [
                vk.VkWriteDescriptorSet(
                    dstSet=descriptors,
                    dstBinding=slot,
                    descriptorCount=1,
                    descriptorType=storage,
                    pBufferInfo=[vk.VkDescriptorBufferInfo(self.memory, extent.start, len(extent))],
                )
                for slot, extent in enumerate(bindings)
            ]
            vk.vkUpdateDescriptorSets(self.handle, len(writes), writes or None, 0, None)
            yield _BoundDispatch(pipeline, layout, descriptors, width)

    @contextmanager
    def _recording(self, commands: VkHandle) -> Iterator[None]:
        with _reporting(self.device.name):
            # An interrupt may have left the buffer half recorded, and in that state it cannot be begun.
            vk.vkResetCommandBuffer(commands, 0)
            vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
            yield
            vk.vkEndCommandBuffer(commands)

    def _record_work(self, slices: list[Slice]) -> None:
        work, compute, self.recorded = self.work, vk.VK_PIPELINE_BIND_POINT_COMPUTE, None
        with self._recording(work):
            if self.clock:
                vk.vkCmdResetQueryPool(work, self.clock, 0, len(slices) + 1)
            self._write_timestamp(0)
            for number, (dispatch, workgroups) in enumerate(slices, 1):
                pipeline, layout, descriptors, width = self.dispatches[dispatch]
                vk.vkCmdBindPipeline(work, compute, pipeline)
                vk.vkCmdBindDescriptorSets(work, compute, layout, 0, 1, [descriptors], 0, None)
                for row, columns in cut_at_multiples(workgroups, width):
                    if row or columns.start:
                        vk.vkCmdDispatchBase(work, columns.start, row, 0, len(columns), 1, 1)
                    else:
                        # The validation layer looks for missing barriers only around this form.
                        vk.vkCmdDispatch(work, len(columns), 1, 1)
                _barrier(work, COMPUTE, COMPUTE, TRANSFER)
                self._write_timestamp(number)
        self.recorded = slices

    def _write_timestamp(self, number: int) -> None:
        if self.clock:
            vk.vkCmdWriteTimestamp(self.work, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self.clock, number)

    def _copy(self, source: VkHandle, target: VkHandle, regions: Sequence[tuple[int, int, int]]) -> None:
        """Copy between two buffers. Each region is an offset in `source`, an offset in `target`, and a size."""
        for batch in copy_batches(regions):
            with self._recording(self.copying):
                vk.vkCmdCopyBuffer(self.copying, source, target, len(batch), [vk.VkBufferCopy(*each) for each in batch])
                _barrier(self.copying, TRANSFER, COMPUTE, TRANSFER, HOST)
            self._submit(self.copying)

    def _submit(self, commands: VkHandle) -> None:
        with self.device.lock, _reporting(self.device.name):
            try:
                vk.vkQueueSubmit(self.queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], vk.VK_NULL_HANDLE)
            finally:
                # After an interrupt too, so that nothing is freed while the device uses it.
                vk.vkQueueWaitIdle(self.queue)


def _barrier(commands: VkHandle, earlier: tuple[int, int, int], *later: tuple[int, int, int]) -> None:
    """Record a pipeline barrier: the `later` stages wait for the `earlier` one, and see its writes."""
    stages, reads, writes = map(sum, zip(*later, strict=True))
    barrier = vk.VkMemoryBarrier(srcAccessMask=earlier[2], dstAccessMask=reads | writes)
    vk.vkCmdPipelineBarrier(commands, earlier[0], stages, 0, 1, [barrier], 0, None, 0, None)
