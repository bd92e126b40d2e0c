"""All of the dialect's operations and types, for the parser."""

from xdsl.ir import Dialect

from accy.dialects.hopper import copies, cores, launch, matmul

Hopper = Dialect(
    "hopper",
    [
        *(matmul.Matmul, launch.Launch, launch.TensorMap, launch.Barriers),
        *(launch.Number, launch.Elect, launch.Registers),
        *(copies.InitBarrier, copies.Expect, copies.Arrive, copies.ArriveAt, copies.Wait),
        *(copies.Load, copies.Multicast, copies.Store, copies.Commit, copies.Drain),
        *(copies.Fence, copies.SyncCluster, copies.SyncWarpgroup),
        *(cores.Accumulator, cores.Total, cores.Mma, cores.Permute, cores.Pair, cores.Pairwise),
    ],
    [launch.MapType, launch.BarriersType, launch.TotalsType],
)
