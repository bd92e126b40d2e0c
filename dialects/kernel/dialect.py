"""All of the dialect's operations, for the parser."""

from xdsl.ir import Dialect

from accy.dialects.kernel import compute, launch, memory, rows, work

Kernel = Dialect(
    "kernel",
    [
        *(memory.Target, memory.Buffer, memory.Input, memory.Constant, memory.Output),
        *(compute.Compute, compute.Yield, rows.Rows, rows.Reduce),
        *(launch.Launch, launch.Relaunch),
        *(launch.ThreadId, launch.BlockId, launch.GlobalId, launch.Shared, launch.Barrier),
        *(launch.LoadWord, launch.StoreWord, launch.Byte, launch.Pack, launch.Dot4, launch.Requant, launch.ByteFma),
        *(launch.LoadVector, launch.StoreVector, launch.Lane),
    ],
    [work.CodeType],
)
