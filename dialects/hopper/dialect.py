"""All of the dialect's operations and types, for the parser."""

from xdsl.ir import Dialect

from accy.dialects.hopper import async_ops, launch, matmul, wgmma

Hopper = Dialect(
    "hopper",
    [
        *(matmul.Matmul, launch.Launch, launch.TensorMap, launch.Barriers),
        *(launch.ReadSpecialRegister, launch.Elect, launch.SetMaxRegisters),
        *(async_ops.InitBarrier, async_ops.ArriveExpectTx, async_ops.Arrive, async_ops.ArriveRemote, async_ops.Wait),
        *(async_ops.TmaLoad, async_ops.TmaMulticast, async_ops.TmaStore, async_ops.CommitGroup, async_ops.WaitGroup),
        *(async_ops.Fence, async_ops.SyncCluster, async_ops.SyncWarpgroup),
        *(wgmma.Accumulator, wgmma.AccumulatorElement, wgmma.Wgmma, wgmma.Permute, wgmma.Pack, wgmma.PackedArith),
    ],
    [launch.TensorMapType, launch.BarriersType, launch.AccumulatorType],
)
