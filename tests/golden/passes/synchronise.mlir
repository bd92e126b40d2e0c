// RUN: accy-opt %s -p tpu-synchronise --verify-each | filecheck %s

tpu.core
%in = tpu.buffer {bytes = 4096, address = 0}
%between = tpu.buffer {bytes = 4096, address = 4096}
tpu.layer {name = "first"} {
  %source = tpu.buffer {bytes = 64, bank = operand, slots = 3, address = 0}
  %result = tpu.buffer {bytes = 64, bank = result, address = 65536}
  tpu.loop {count = 64} {
    tpu.rotate %source
    tpu.rotate %result
    tpu.load %in, %source {memory = 0 + 64*c0, bank = operand, run = 64, beats = 4}
    tpu.vector %source, %result {a = source0, bank0 = operand, output_bank = result}
    tpu.store %between, %result {memory = 0 + 64*c0, bank = result, run = 64, beats = 4}
  }
}
// With three slots a load may run two iterations ahead; with one, the vector unit waits for the last store.
// CHECK:      tpu.load %in, %source {wait = {vector = 2},
// CHECK-NEXT: tpu.vector %source, %result {wait = {load = 0, store = 0},
// CHECK-NEXT: tpu.store %between, %result {wait = {vector = 0},

tpu.layer {name = "second"} {
  %fresh = tpu.buffer {bytes = 64, bank = operand, address = 192}
  %reused = tpu.buffer {bytes = 64, bank = operand, address = 128}
  tpu.load %in, %fresh {bank = operand, run = 16, beats = 1}
  tpu.load %in, %reused {bank = operand, run = 16, beats = 1}
  tpu.load %between, %fresh {chip = 16, bank = operand, run = 16, beats = 1}
  tpu.load %between, %fresh {chip = 32, bank = operand, run = 16, beats = 1}
}
// Must not wait: an input into unused space. Space that the first layer had, and its result, must.
// CHECK:      tpu.load %in, %fresh {bank = operand,
// CHECK-NEXT: tpu.load %in, %reused {wait = {vector = 0},
// CHECK-NEXT: tpu.load %between, %fresh {wait = {store = 0},
// The load unit runs in order, so once is enough.
// CHECK-NEXT: tpu.load %between, %fresh {chip = 32,

%kept = tpu.buffer {bytes = 64, bank = resident, address = 0}
tpu.layer {name = "third"} {
  %weights = tpu.buffer {bytes = 256, bank = rhs, address = 196608}
  %sums = tpu.buffer {bytes = 16384, bank = accumulator, address = 0}
  %other = tpu.buffer {bytes = 16384, bank = accumulator, address = 16384}
  tpu.matrix %kept, %weights, %sums {lhs_bank = resident, rhs_bank = rhs}
  tpu.vector %kept, %other {a = source0, bank0 = resident, output_bank = accumulator}
}
// These share no data that is written, but a bank has one read port.
// CHECK: tpu.vector %kept, %other {wait = {matrix = 0},

tpu.layer {name = "fourth"} {
  %beside = tpu.buffer {bytes = 64, bank = operand, address = 163840}
  %written = tpu.buffer {bytes = 64, bank = result, address = 131136}
  %straddling = tpu.buffer {bytes = 128, bank = lhs, address = 131008}
  %sums = tpu.buffer {bytes = 16384, bank = accumulator, address = 16384}
  tpu.vector %sums, %written {a = source0, bank0 = accumulator, output_bank = result}
  tpu.load %in, %beside {bank = operand, run = 16, beats = 1}
  tpu.load %in, %straddling {bank = lhs, run = 16, beats = 1}
}
// A bank has one write port too. A load into another bank must not wait, and one that reaches into this one must.
// CHECK:      tpu.load %in, %beside {bank = operand,
// CHECK-NEXT: tpu.load %in, %straddling {wait = {vector = 0},
// CHECK: tpu.synchronised
