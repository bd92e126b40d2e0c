"""Instruction selection for the `hopper` dialect, in PTX for sm_90a."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from accy.backends.cuda.ptx.arithmetic import quotient
from accy.backends.cuda.ptx.builder import B16, B64, PRED, Operand, vector_operand
from accy.backends.cuda.ptx.kernels import Kernel, Results
from accy.dialects.hopper import async_ops, wgmma
from accy.dialects.hopper import launch as hopper
from accy.dialects.hopper.async_ops import FenceKind, GroupKind
from accy.dialects.hopper.designs import BARRIER_BYTES, WARP, WARPGROUP, WGMMA_K_BYTES, WGMMA_M
from accy.dialects.hopper.launch import SpecialRegister
from accy.support.dtypes import DType

# Cluster ids are derived from CTA ids, since a cluster of one CTA is launched without the cluster attribute.
CTA_REGISTERS = {SpecialRegister.CLUSTER_ID: "%ctaid.x", SpecialRegister.CLUSTER_COUNT: "%nctaid.x"}
FENCES = {
    FenceKind.MBARRIER_INIT: "fence.mbarrier_init.release.cluster",
    FenceKind.ASYNC_PROXY: "fence.proxy.async.shared::cta",
    FenceKind.WGMMA: "wgmma.fence.sync.aligned",
}
COMMIT_GROUPS = {GroupKind.WGMMA: "wgmma.commit_group.sync.aligned", GroupKind.TMA_STORE: "cp.async.bulk.commit_group"}
WAIT_GROUPS = {GroupKind.WGMMA: "wgmma.wait_group.sync.aligned", GroupKind.TMA_STORE: "cp.async.bulk.wait_group.read"}
ALL_LANES = "0xFFFFFFFF"
# The bit positions of a matrix descriptor's fields, whose offsets count 16-byte units, and its swizzle modes.
LEADING_FIELD, STRIDE_FIELD, SWIZZLE_FIELD = 16, 32, 62
SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}
CORE_MATRIX_ROWS = 8


class HopperKernel(Kernel):
    @property
    def directives(self) -> list[str]:
        """ptxas ignores `setmaxnreg` unless the kernel has `.minnctapersm` as well as `.maxntid`."""
        return [*super().directives, ".minnctapersm 1"]

    def operation(self, op: Operation) -> Results | None:
        if not isinstance(op, hopper.DeviceOp) or isinstance(op, hopper.Barriers):
            return super().operation(op)
        if op.results:
            return self._with_result(op)
        return self._wgmma(op) if isinstance(op, wgmma.Wgmma) else self._without_result(op)

    def _with_result(self, op: Operation) -> Results:
        code, values = self.code, [self.values.get(each, "") for each in op.operands]
        match op:
            case hopper.TensorMap():
                parameter = code.emit_value("mov.b64", self.parameter(".align 64 .b8 {}[128]"), into=B64)
                return [code.emit_value("cvta.param.u64", parameter, into=B64)]
            case hopper.ReadSpecialRegister() if op.record.kind is SpecialRegister.WARP_ID:
                warp = quotient(code, code.emit_value("mov.u32", "%tid.x"), WARP)
                return [code.emit_value("shfl.sync.idx.b32", warp, 0, WARP - 1, ALL_LANES)]
            case hopper.ReadSpecialRegister() if op.record.kind is SpecialRegister.CTA_RANK:
                return [code.emit_value("mov.u32", "%cluster_ctarank")]
            case hopper.ReadSpecialRegister():
                assert isinstance(self.launch, hopper.Launch)
                return [
                    quotient(
                        code, code.emit_value("mov.u32", CTA_REGISTERS[op.record.kind]), self.launch.design.cluster
                    )
                ]
            case hopper.Elect():
                code.emit("elect.sync", f"_|{(elected := code.register(PRED))}", ALL_LANES)
                return [elected]
            case wgmma.Accumulator():
                # Before CUDA 12.9, ptxas serialises a `wgmma` whose accumulator is uninitialised.
                self.register_tuples[op.result] = [code.emit_value("mov.b32", 0) for _ in range(op.record.registers)]
                return ()
            case wgmma.AccumulatorElement():
                return [self.register_tuples[op.operands[0]][op.record.index]]
            case wgmma.Pack():
                return [code.emit_value(f"cvt.rn.{op.record.dtype}x2.f32", *map(code.in_register, values[::-1]))]
            case wgmma.PackedArith():
                return [
                    code.emit_value(
                        f"{op.record.op.name.lower()}.rn.{op.record.dtype}x2", *map(code.in_register, values)
                    )
                ]
        assert isinstance(op, wgmma.Permute)
        return [code.emit_value("prmt.b32", *values)]

    def _without_result(self, op: Operation) -> Results:
        code, operands = self.code, op.operands
        match op:
            case hopper.SetMaxRegisters():
                code.emit(f"setmaxnreg.{'inc' if op.record.increase else 'dec'}.sync.aligned.u32", op.record.count)
            case async_ops.InitBarrier():
                code.emit("mbarrier.init.shared::cta.b64", self._barrier(operands), op.record.count)
            case async_ops.ArriveExpectTx():
                code.emit("mbarrier.arrive.expect_tx.shared::cta.b64", "_", self._barrier(operands), op.record.count)
            case async_ops.Arrive():
                code.emit("mbarrier.arrive.shared::cta.b64", "_", self._barrier(operands))
            case async_ops.ArriveRemote():
                local = code.emit_value("add.s32", *self.base_and_offset(operands[0], operands[1], BARRIER_BYTES))
                remote = code.emit_value("mapa.shared::cluster.u32", local, self.values[operands[2]])
                code.emit("mbarrier.arrive.shared::cluster.b64", "_", f"[{remote}]")
            case async_ops.Wait():
                barrier, parity = self._barrier(operands), self.values[operands[2]]
                code.bind_label(retry := code.label())
                done = code.emit_value("mbarrier.try_wait.parity.shared::cta.b64", barrier, parity, into=PRED)
                code.emit("bra", retry, guard=f"!{done}")
            case async_ops.TmaCopy():
                self._copy(op)
            case async_ops.CommitGroup():
                code.emit(COMMIT_GROUPS[op.record.kind])
            case async_ops.WaitGroup():
                code.emit(WAIT_GROUPS[op.record.kind], op.record.pending)
            case async_ops.Fence():
                code.emit(FENCES[op.record.kind])
            case async_ops.SyncCluster():
                code.emit("barrier.cluster.arrive")
                code.emit("barrier.cluster.wait")
            case _:
                assert isinstance(op, async_ops.SyncWarpgroup)
                code.emit("bar.sync", self.values[operands[0]], WARPGROUP)
        return ()

    def _barrier(self, operands: Sequence[SSAValue]) -> str:
        return self.address(operands[0], operands[1], BARRIER_BYTES)

    def _copy(self, op: async_ops.TmaCopy) -> None:
        code, (tensor_map, memory, index, *rest) = self.code, op.operands
        coordinates = vector_operand(*(code.in_register(self.values[each]) for each in rest[-op.rank :]))
        box, tile = f"[{self.values[tensor_map]}, {coordinates}]", self.address(memory, index, 1)
        opcode = f"cp.async.bulk.tensor.{op.rank}d"
        if isinstance(op, async_ops.TmaStore):
            code.emit(f"{opcode}.global.shared::cta.bulk_group", box, tile)
            return
        opcode += ".shared::cluster.global.mbarrier::complete_tx::bytes"
        if isinstance(op, async_ops.TmaMulticast):
            mask = self.cached(
                (rest[2], "mask"), lambda: code.emit_value("cvt.u16.u32", self.values[rest[2]], into=B16)
            )
            code.emit(f"{opcode}.multicast::cluster", tile, box, self._barrier(rest), mask)
        else:
            code.emit(opcode, tile, box, self._barrier(rest))

    def _wgmma(self, op: wgmma.Wgmma) -> Results:
        record, (accumulator, scale_d, memory, index, *left) = op.record, op.operands
        registers, kind = self.register_tuples[accumulator], "tf32" if record.dtype is DType.F32 else record.dtype
        shape = f"m{WGMMA_M}n{len(registers) * WARPGROUP // WGMMA_M}k{WGMMA_K_BYTES // record.dtype.size}"
        if record.lhs:
            lhs = self._descriptor(record.lhs, *left)
        else:
            lhs = vector_operand(*(self.code.in_register(self.values[each]) for each in left))
        operands: list[Operand] = [lhs, self._descriptor(record.rhs, memory, index), self.values[scale_d], 1, 1]
        if record.dtype.size == 2:
            operands += [int(bool(matrix.leading_offset)) for matrix in (record.lhs, record.rhs) if matrix]
        self.code.emit(f"wgmma.mma_async.sync.aligned.{shape}.f32.{kind}.{kind}", vector_operand(*registers), *operands)
        return ()

    def _descriptor(self, matrix: wgmma.MatrixDescriptor, *tile: SSAValue) -> str:
        """Builds a tile's matrix descriptor from the low 18 bits of its address. Higher bits hold the CTA's rank."""
        code, (register, offset) = self.code, self.base_and_offset(tile[0], tile[1], 1)

        def start() -> str:
            return code.emit_value("cvt.u64.u32", code.emit_value("bfe.u32", register, 4, 14), into=B64)

        fields = (
            max(1, matrix.leading_offset >> 4) << LEADING_FIELD | CORE_MATRIX_ROWS * matrix.swizzle >> 4 << STRIDE_FIELD
        )
        fields |= SWIZZLE_CODES[matrix.swizzle] << SWIZZLE_FIELD
        return code.emit_value(
            "add.u64", self.cached((register, "start"), start), f"0x{fields + (offset >> 4):X}", into=B64
        )
