"""The `vulkan` target: SPIR-V, run by the driver of a real GPU, or of a CPU."""

from accy.backends.vulkan.backend import VulkanBackend

__all__ = ["VulkanBackend"]
