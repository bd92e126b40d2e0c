// RUN: accy-opt %s -p tpu-double-buffer --verify-each | filecheck %s
// RUN: accy-opt %s -p 'tpu-double-buffer{slots=2}' | filecheck %s --check-prefix=TWO

tpu.core
%memory = tpu.buffer {bytes = 65536}
tpu.layer {name = "streams"} {
  %roomy = tpu.buffer {bytes = 64, bank = operand}
  %half = tpu.buffer {bytes = 16384, bank = result}
  %private = tpu.buffer {bytes = 16384, bank = accumulator}
  %once = tpu.buffer {bytes = 64, bank = lhs}
  tpu.rotate %once
  tpu.load %memory, %once {bank = lhs, run = 64, beats = 4}
  tpu.loop {count = 8} {
    tpu.rotate %roomy
    tpu.rotate %half
    tpu.rotate %private
    tpu.load %memory, %roomy {bank = operand, run = 64, beats = 4}
    tpu.vector %roomy, %private {a = source0, bank0 = operand, output_bank = accumulator}
    tpu.vector %private, %half {a = source0, bank0 = accumulator, output_bank = result}
    tpu.store %memory, %half {bank = result, run = 64, beats = 4}
  }
}
tpu.layer {name = "full"} {
  %rows = tpu.buffer {bytes = 64, bank = lhs}
  %weights = tpu.buffer {bytes = 131072, bank = rhs}
  %sums = tpu.buffer {bytes = 16384, bank = accumulator}
  tpu.loop {count = 8} {
    tpu.rotate %weights
    tpu.load %memory, %weights {bank = rhs, run = 64, beats = 4}
    tpu.matrix %rows, %weights, %sums {lhs_bank = lhs, rhs_bank = rhs}
  }
}
tpu.layer {name = "borrows"} {
  %rows = tpu.buffer {bytes = 64, bank = lhs}
  %large = tpu.buffer {bytes = 40960, bank = rhs}
  %sums = tpu.buffer {bytes = 16384, bank = accumulator}
  tpu.loop {count = 8} {
    tpu.rotate %large
    tpu.load %memory, %large {bank = rhs, run = 64, beats = 4}
    tpu.matrix %rows, %large, %sums {lhs_bank = lhs, rhs_bank = rhs}
  }
}

// CHECK: %roomy = tpu.buffer {bytes = 64, bank = operand, slots = 4}
// CHECK: %half = tpu.buffer {bytes = 16384, bank = result, slots = 2}
// TWO:   %roomy = tpu.buffer {bytes = 64, bank = operand, slots = 2}

// Must not fire: one unit alone uses it, it is filled once, or a second slot does not fit.
// CHECK: %private = tpu.buffer {bytes = 16384, bank = accumulator}
// CHECK: %once = tpu.buffer {bytes = 64, bank = lhs}
// CHECK: %weights = tpu.buffer {bytes = 131072, bank = rhs}

// A second slot may take a bank beyond the usual share, but a third must not.
// CHECK: %large = tpu.buffer {bytes = 40960, bank = rhs, slots = 2}
