"""What the `hopper` dialect's operations become in PTX for sm_90a."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from accy.backends.cuda.ptx.arithmetic import quotient
from accy.backends.cuda.ptx.code import HALF, TRUTH, WIDE, Operand, listed
from accy.backends.cuda.ptx.kernels import Kernel, Results
from accy.dialects.hopper import copies, cores
from accy.dialects.hopper import launch as hopper
from accy.dialects.hopper.copies import Hazard, Queue
from accy.dialects.hopper.designs import BARRIER_BYTES, MMA_DEPTH_BYTES, MMA_ROWS, WARP, WARPGROUP
from accy.dialects.hopper.launch import Role
from accy.support.dtypes import DType

# Blocks are counted, not clusters, since a cluster of one block is launched as no cluster.
BLOCK_NUMBERS = {Role.CLUSTER: "%ctaid.x", Role.CLUSTERS: "%nctaid.x"}
FENCES = {
    Hazard.BARRIERS: "fence.mbarrier_init.release.cluster",
    Hazard.SHARED: "fence.proxy.async.shared::cta",
    Hazard.REGISTERS: "wgmma.fence.sync.aligned",
}
COMMIT_GROUPS = {Queue.MMA: "wgmma.commit_group.sync.aligned", Queue.STORE: "cp.async.bulk.commit_group"}
WAIT_GROUPS = {Queue.MMA: "wgmma.wait_group.sync.aligned", Queue.STORE: "cp.async.bulk.wait_group.read"}
ALL_LANES = "0xFFFFFFFF"
# A matrix descriptor counts 16 bytes at a time. Where its fields start, and its codes for the swizzles.
LEADING_FIELD, STRIDE_FIELD, SWIZZLE_FIELD = 16, 32, 62
SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}
CORE_MATRIX_ROWS = 8


class HopperKernel(Kernel):
    @property
    def directives(self) -> list[str]:
        """Without the second, the assembler ignores `setmaxnreg`."""
        return [*super().directives, ".minnctapersm 1"]

    def operation(self, op: Operation) -> Results | None:
        if not isinstance(op, hopper.Inner) or isinstance(op, hopper.Barriers):
            return super().operation(op)
        if op.results:
            return self._declared(op)
        return self._multiply(op) if isinstance(op, cores.Mma) else self._ordered(op)

    def _declared(self, op: Operation) -> Results:
        code, values = self.code, [self.values.get(each, "") for each in op.operands]
        match op:
            case hopper.TensorMap():
                place = code.get("mov.b64", self.parameter(".align 64 .b8 {}[128]"), into=WIDE)
                return [code.get("cvta.param.u64", place, into=WIDE)]
            case hopper.Number() if op.record.of is Role.WARP:
                warp = quotient(code, code.get("mov.u32", "%tid.x"), WARP)
                return [code.get("shfl.sync.idx.b32", warp, 0, WARP - 1, ALL_LANES)]
            case hopper.Number() if op.record.of is Role.RANK:
                return [code.get("mov.u32", "%cluster_ctarank")]
            case hopper.Number():
                assert isinstance(self.launch, hopper.Launch)
                return [quotient(code, code.get("mov.u32", BLOCK_NUMBERS[op.record.of]), self.launch.design.cluster)]
            case hopper.Elect():
                code.do("elect.sync", f"_|{(elected := code.register(TRUTH))}", ALL_LANES)
                return [elected]
            case cores.Accumulator():
                # Before CUDA 12.9, the assembler serialises a `wgmma` whose totals have never been set.
                self.groups[op.result] = [code.get("mov.b32", 0) for _ in range(op.record.registers)]
                return ()
            case cores.Total():
                return [self.groups[op.operands[0]][op.record.index]]
            case cores.Pair():
                return [code.get(f"cvt.rn.{op.record.dtype}x2.f32", *map(code.held, values[::-1]))]
            case cores.Pairwise():
                return [code.get(f"{op.record.op.name.lower()}.rn.{op.record.dtype}x2", *map(code.held, values))]
        assert isinstance(op, cores.Permute)
        return [code.get("prmt.b32", *values)]

    def _ordered(self, op: Operation) -> Results:
        code, operands = self.code, op.operands
        match op:
            case hopper.Registers():
                code.do(f"setmaxnreg.{'inc' if op.record.grows else 'dec'}.sync.aligned.u32", op.record.count)
            case copies.InitBarrier():
                code.do("mbarrier.init.shared::cta.b64", self._barrier(operands), op.record.count)
            case copies.Expect():
                code.do("mbarrier.arrive.expect_tx.shared::cta.b64", "_", self._barrier(operands), op.record.count)
            case copies.Arrive():
                code.do("mbarrier.arrive.shared::cta.b64", "_", self._barrier(operands))
            case copies.ArriveAt():
                own = code.get("add.s32", *self.located(operands[0], operands[1], BARRIER_BYTES))
                theirs = code.get("mapa.shared::cluster.u32", own, self.values[operands[2]])
                code.do("mbarrier.arrive.shared::cluster.b64", "_", f"[{theirs}]")
            case copies.Wait():
                barrier, parity = self._barrier(operands), self.values[operands[2]]
                code.place(again := code.label())
                done = code.get("mbarrier.try_wait.parity.shared::cta.b64", barrier, parity, into=TRUTH)
                code.do("bra", again, when=f"!{done}")
            case copies.Copy():
                self._copy(op)
            case copies.Commit():
                code.do(COMMIT_GROUPS[op.record.of])
            case copies.Drain():
                code.do(WAIT_GROUPS[op.record.of], op.record.leave)
            case copies.Fence():
                code.do(FENCES[op.record.of])
            case copies.SyncCluster():
                code.do("barrier.cluster.arrive")
                code.do("barrier.cluster.wait")
            case _:
                assert isinstance(op, copies.SyncWarpgroup)
                code.do("bar.sync", self.values[operands[0]], WARPGROUP)
        return ()

    def _barrier(self, operands: Sequence[SSAValue]) -> str:
        return self.address(operands[0], operands[1], BARRIER_BYTES)

    def _copy(self, op: copies.Copy) -> None:
        code, (tensor_map, memory, index, *rest) = self.code, op.operands
        corner = listed(*(code.held(self.values[each]) for each in rest[-op.rank :]))
        box, tile = f"[{self.values[tensor_map]}, {corner}]", self.address(memory, index, 1)
        opcode = f"cp.async.bulk.tensor.{op.rank}d"
        if isinstance(op, copies.Store):
            code.do(f"{opcode}.global.shared::cta.bulk_group", box, tile)
            return
        opcode += ".shared::cluster.global.mbarrier::complete_tx::bytes"
        if isinstance(op, copies.Multicast):
            mask = self.once((rest[2], "mask"), lambda: code.get("cvt.u16.u32", self.values[rest[2]], into=HALF))
            code.do(f"{opcode}.multicast::cluster", tile, box, self._barrier(rest), mask)
        else:
            code.do(opcode, tile, box, self._barrier(rest))

    def _multiply(self, op: cores.Mma) -> Results:
        record, (totals, adds, memory, index, *left) = op.record, op.operands
        registers, kind = self.groups[totals], "tf32" if record.dtype is DType.F32 else record.dtype
        shape = f"m{MMA_ROWS}n{len(registers) * WARPGROUP // MMA_ROWS}k{MMA_DEPTH_BYTES // record.dtype.size}"
        if record.lhs:
            lhs = self._descriptor(record.lhs, *left)
        else:
            lhs = listed(*(self.code.held(self.values[each]) for each in left))
        operands: list[Operand] = [lhs, self._descriptor(record.rhs, memory, index), self.values[adds], 1, 1]
        if record.dtype.size == 2:
            operands += [int(bool(matrix.slab)) for matrix in (record.lhs, record.rhs) if matrix]
        self.code.do(f"wgmma.mma_async.sync.aligned.{shape}.f32.{kind}.{kind}", listed(*registers), *operands)
        return ()

    def _descriptor(self, matrix: cores.Matrix, *tile: SSAValue) -> str:
        """In a cluster, a shared address has the block's rank above its 18 bits."""
        code, (register, past) = self.code, self.located(tile[0], tile[1], 1)

        def start() -> str:
            return code.get("cvt.u64.u32", code.get("bfe.u32", register, 4, 14), into=WIDE)

        fields = max(1, matrix.slab >> 4) << LEADING_FIELD | CORE_MATRIX_ROWS * matrix.swizzle >> 4 << STRIDE_FIELD
        fields |= SWIZZLE_CODES[matrix.swizzle] << SWIZZLE_FIELD
        return code.get("add.u64", self.once((register, "start"), start), f"0x{fields + (past >> 4):X}", into=WIDE)
