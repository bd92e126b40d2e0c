// RUN: accy-opt %s -p tpu-start-early,tpu-synchronise --verify-each | filecheck %s

tpu.core
%kept = tpu.buffer {bytes = 1024, bank = resident, address = 0}

// Four tiles each write 16 channels of 16 pixels. The last one writes channels 48 to 63.
tpu.layer {name = "producer"} {
  %sums = tpu.buffer {bytes = 16384, bank = accumulator, slots = 2, address = 0}
  tpu.loop {count = 4} {
    tpu.rotate %sums
    tpu.vector %sums, %kept {counts = [16], source0 = 0 by [64], output = 0 + 16*c0 by [64], a = source0, bank0 = accumulator, output_bank = resident, output_element = i8}
  }
}

// The first 48 channels wait only for the tile before the last, which also frees their accumulator bank.
tpu.layer {name = "consumer"} {
  %weights = tpu.buffer {bytes = 1024, bank = rhs, address = 196608}
  %sums = tpu.buffer {bytes = 16384, bank = accumulator, slots = 2, address = 0}
  tpu.rotate %sums
  tpu.matrix %kept, %weights, %sums {counts = [16, 4], lhs = 0 by [64, 16], rhs = 0 by [0, 256], accumulator = 0 by [64, 0], masked_lanes = 3, lhs_bank = resident, rhs_bank = rhs}
}
// CHECK: {wait = {vector = 1}, counts = [16, 3], lhs = 0 by [64, 16], rhs = 0 by [0, 256], accumulator = 0 by [64, 0], lhs_bank
// CHECK: {wait = {vector = 0}, counts = [16, 1], lhs = 48 by [64, 16], rhs = 768 by [0, 256], accumulator = 0 by [64, 0], accumulate = true, masked_lanes = 3,
