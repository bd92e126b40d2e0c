// RUN: accy-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{needs a tpu.core at the top}}
%m = tpu.buffer {bytes = 64}

// -----
tpu.core
// expected-error @below {{must come first}}
tpu.core

// -----
// expected-error @below {{array cannot be 5}}
tpu.core {array = 5}

// -----
tpu.core
// expected-error @below {{cannot be empty}}
%m = tpu.buffer {bytes = 0}

// -----
tpu.core
// expected-error @below {{cannot be in the code bank}}
%m = tpu.buffer {bytes = 64, bank = code}

// -----
tpu.core
// expected-error @below {{can have slots only inside a layer}}
%m = tpu.buffer {bytes = 64, slots = 2}

// -----
tpu.core
// expected-error @below {{must start on a line}}
%m = tpu.buffer {bytes = 64, address = 3}

// -----
tpu.core
// expected-error @below {{ends past the 262144 bytes of its bank}}
%m = tpu.buffer {bytes = 65600, bank = lhs, address = 196608}

// -----
tpu.core {scratchpad_kib = 4096}
// expected-error @below {{spans more than the 1048576 bytes that an address reaches}}
%m = tpu.buffer {bytes = 1048576, bank = lhs, address = 64}

// -----
tpu.core
// expected-error @below {{needs a virtual bank such as lhs, not a physical one}}
%m = tpu.buffer {bytes = 64, bank = b0}

// -----
tpu.core
%x = tiny.input {name = "x"} : tensor<2xi8>
// expected-error @below {{takes only buffers}}
tpu.constant %x {values = i8 [1]}

// -----
tpu.core
%m = tpu.buffer {bytes = 1}
// expected-error @below {{overfills its buffer}}
tpu.constant %m {values = i8 [1, 2]}

// -----
tpu.core
%m = tpu.buffer {bytes = 64, bank = lhs}
// expected-error @below {{needs a buffer in memory}}
tpu.constant %m {values = i8 [1]}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{reaches outside its buffer}}
tpu.output %m {name = "y", dtype = i32, shape = [17], strides = [4]}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{needs 1 strides, not 0}}
tpu.output %m {name = "y", dtype = i32, shape = [1], strides = []}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{has a stored shape of another size}}
tpu.output %m {name = "y", dtype = i8, shape = [2], strides = [1], stored_shape = [3]}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{has a range exactly if it is an input}}
tpu.input %m {name = "x", dtype = i8, shape = [2], strides = [1]}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{needs a shape that is not empty}}
tpu.map %m {name = "k", shape = [0], output = {buffer = 0, dtype = i8, strides = [1]}, source = {buffer = 0, dtype = i8, strides = [1]}}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{has no operand 1}}
tpu.map %m {name = "k", shape = [2], output = {buffer = 0, dtype = i8, strides = [1]}, source = {buffer = 1, dtype = i8, strides = [1]}}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{needs a reduction exactly when it has axes to reduce}}
tpu.map %m {name = "k", shape = [2], output = {buffer = 0, dtype = i8, strides = [1]}, source = {buffer = 0, dtype = i8, strides = [1]}, reduction = sum}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{needs a limb of each operand}}
tpu.matmul %m {name = "k", shape = [1, 1], reduce = [1], output = {buffer = 0, dtype = i8, strides = [0, 0]}, lhs = {buffer = 0, dtype = i8, strides = [0, 0, 0]}, rhs = {buffer = 0, dtype = i8, strides = [0, 0, 0]}, lhs_limbs = [], rhs_limbs = []}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{needs a 0 or 1 for each tile}}
tpu.matmul %m {name = "k", shape = [1, 1], reduce = [1], output = {buffer = 0, dtype = i8, strides = [0, 0]}, lhs = {buffer = 0, dtype = i8, strides = [0, 0, 0]}, rhs = {buffer = 0, dtype = i8, strides = [0, 0, 0]}, lhs_limbs = [{}], rhs_limbs = [{}], live = {groups = ["11"]}}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{must be inside a layer}}
tpu.loop {count = 2} {
}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
tpu.layer {name = "l"} {
  %b = tpu.buffer {bytes = 64, bank = lhs}
// expected-error @below {{cannot be inside a layer}}
  tpu.synchronised
}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
tpu.layer {name = "l"} {
  %b = tpu.buffer {bytes = 64, bank = lhs}
// expected-error @below {{needs a count of 1 to}}
  tpu.loop {count = 0} {
  }
}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
tpu.layer {name = "l"} {
  %b = tpu.buffer {bytes = 64, bank = lhs}
// expected-error @below {{takes a buffer of its own layer}}
  tpu.rotate %m
}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
tpu.layer {name = "l"} {
  %b = tpu.buffer {bytes = 64, bank = lhs}
// expected-error @below {{takes 2 buffers, not 1}}
  tpu.load %m {bank = lhs}
}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
tpu.layer {name = "l"} {
  %b = tpu.buffer {bytes = 64, bank = lhs}
// expected-error @below {{needs chip in rhs, not lhs}}
  tpu.load %m, %b {bank = rhs}
}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
tpu.layer {name = "l"} {
  %b = tpu.buffer {bytes = 64, bank = lhs}
// expected-error @below {{has memory follow a loop that it is not in}}
  tpu.load %m, %b {memory = 0 + 16*c0, bank = lhs}
}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
tpu.layer {name = "l"} {
  %b = tpu.buffer {bytes = 64, bank = lhs}
// expected-error @below {{expected a counter such as c0}}
  tpu.load %m, %b {memory = 0 + 16*i, bank = lhs}
}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
tpu.layer {name = "l"} {
  %b = tpu.buffer {bytes = 64, bank = lhs}
// expected-error @below {{cannot be encoded: run = 4194304 does not fit in 21 bits}}
  tpu.load %m, %b {bank = lhs, run = 4194304}
}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
tpu.layer {name = "l"} {
  %b = tpu.buffer {bytes = 64, bank = lhs}
// expected-error @below {{cannot be encoded: memory needs one stride for each count}}
  tpu.load %m, %b {counts = [2, 2], memory = 0 by [1], bank = lhs}
}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{needs a range [low, high] within u8}}
tpu.input %m {name = "x", dtype = u8, shape = [4], strides = [1], range = [300, 255]}

// -----
tpu.core
// expected-error @below {{this string is not closed}}
%m = tpu.buffer {"bytes = 64, bank = memory, slots = 1, address = 0, bytes = 64, bank = memory, slots = 1}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{these values are not all f32}}
tpu.constant %m {values = f32 [1.0e64]}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{has more elements than the limit}}
tpu.output %m {name = "x", dtype = u8, shape = [2147483648], strides = [0]}

// -----
tpu.core
%m = tpu.buffer {bytes = 64}
// expected-error @below {{too long for a loop}}
tpu.map %m {name = "y", shape = [99999999999999], output = {buffer = 0, dtype = i8, strides = [0]}, source = {buffer = 0, dtype = i8, strides = [0]}}
