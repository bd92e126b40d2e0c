// RUN: accy-opt %s --split-input-file --verify-diagnostics

kernel.device
%a = kernel.buffer : memref<8192xbf16>
%c = kernel.buffer : memref<4096xf32>
// expected-error @below {{cannot fetch its left operand as bf16}}
hopper.matmul %a, %c {shape = [64, 64], reduce = [64], combine = product, sources = [{buffer = 0, dtype = bf16, strides = [130, 0, 2]}, {buffer = 0, dtype = bf16, strides = [0, 128, 2]}], output = {buffer = 1, dtype = f32, strides = [256, 4]}, design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2}} {
^bb0(%total: f32):
  kernel.yield %total
}

// -----
kernel.device
%a = kernel.buffer : memref<8192xbf16>
%c = kernel.buffer : memref<4096xf32>
// expected-error @below {{296 registers a thread, but 232 are available}}
hopper.matmul %a, %c {shape = [64, 64], reduce = [64], combine = product, sources = [{buffer = 0, dtype = bf16, strides = [128, 0, 2]}, {buffer = 0, dtype = bf16, strides = [0, 128, 2]}], output = {buffer = 1, dtype = f32, strides = [256, 4]}, design = {dtype = bf16, tile_m = 256, tile_n = 256, swizzle = 128, stages = 2}} {
^bb0(%total: f32):
  kernel.yield %total
}

// -----
kernel.device
%m = kernel.buffer : memref<4xi8>
// expected-error @below {{needs a grid of whole clusters}}
hopper.launch %m {grid = [3, 1, 1], block = [256, 1, 1], design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2, cluster_m = 2}} {
^bb0(%a: memref<4xi8>):
}

// -----
kernel.device
%m = kernel.buffer : memref<4xi8>
kernel.launch %m {block = [32, 1, 1]} {
^bb0(%a: memref<4xi8>):
  // expected-error @below {{must be inside a hopper.launch}}
  hopper.sync_cluster
}

// -----
kernel.device
%m = kernel.buffer : memref<4096xbf16>
hopper.launch %m {block = [256, 1, 1], design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2}} {
^bb0(%a: memref<4096xbf16>):
  // expected-error @below {{needs multiples of 16 bytes}}
  %t = hopper.tensor_map %a {dtype = bf16, shape = [64, 64], strides = [120], box = [64, 64]}
}

// -----
kernel.device
%m = kernel.buffer : memref<4096xbf16>
hopper.launch %m {block = [256, 1, 1], design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2}} {
^bb0(%a: memref<4096xbf16>):
  // expected-error @below {{needs a swizzle of 32, 64 or 128 that holds a box's row}}
  %t = hopper.tensor_map %a {dtype = bf16, shape = [64, 64], strides = [128], box = [64, 64], swizzle = 64}
}

// -----
kernel.device
%m = kernel.buffer : memref<4096xbf16>
hopper.launch %m {block = [256, 1, 1], design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2}} {
^bb0(%a: memref<4096xbf16>):
  // expected-error @below {{needs a box of 1 to 256}}
  %t = hopper.tensor_map %a {dtype = bf16, shape = [64, 64], strides = [128], box = [64, 257]}
}

// -----
kernel.device
%m = kernel.buffer : memref<4096xbf16>
hopper.launch %m {block = [256, 1, 1], design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2}} {
^bb0(%a: memref<4096xbf16>):
  // expected-error @below {{reaches outside its buffer}}
  %t = hopper.tensor_map %a {dtype = bf16, shape = [64, 65], strides = [128], box = [64, 64]}
}

// -----
kernel.device
%m = kernel.buffer : memref<4096xbf16>
hopper.launch %m {block = [256, 1, 1], design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2}} {
^bb0(%a: memref<4096xbf16>):
  %i = arith.constant 0 : index
  %b = hopper.barriers {count = 1}
  // expected-error @below {{takes 3 operands, not 2}}
  hopper.wait %b, %i
}

// -----
kernel.device
%m = kernel.buffer : memref<4096xbf16>
hopper.launch %m {block = [256, 1, 1], design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2}} {
^bb0(%a: memref<4096xbf16>):
  %i = arith.constant 0 : index
  // expected-error @below {{takes !hopper.mbarriers, not index}}
  hopper.arrive %i, %i
}

// -----
kernel.device
%m = kernel.buffer : memref<4096xbf16>
hopper.launch %m {block = [256, 1, 1], design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2}} {
^bb0(%a: memref<4096xbf16>):
  %i = arith.constant 0 : index
  %b = hopper.barriers {count = 1}
  // expected-error @below {{needs a count of 1 to 1,048,575}}
  hopper.arrive_expect_tx %b, %i {count = 0}
}

// -----
kernel.device
%m = kernel.buffer : memref<4096xbf16>
hopper.launch %m {block = [256, 1, 1], design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2}} {
^bb0(%a: memref<4096xbf16>):
  %i = arith.constant 0 : index
  %t = hopper.tensor_map %a {dtype = bf16, shape = [64, 64], strides = [128], box = [64, 64]}
  // expected-error @below {{takes shared bytes, not memref<4096xbf16>}}
  hopper.tma_store %t, %a, %i, %i, %i
}

// -----
kernel.device
%m = kernel.buffer : memref<4096xbf16>
hopper.launch %m {block = [256, 1, 1], design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2}} {
^bb0(%a: memref<4096xbf16>):
  %t = hopper.accumulator {columns = 64}
  // expected-error @below {{is out of range}}
  %x = hopper.accumulator_element %t {index = 32}
}

// -----
kernel.device
%m = kernel.buffer : memref<4096xbf16>
hopper.launch %m {block = [256, 1, 1], design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2}} {
^bb0(%a: memref<4096xbf16>):
  %t = hopper.accumulator {columns = 64}
  %i = arith.constant 0 : index
  %yes = arith.constant true
  %s = kernel.shared : memref<4096xi8>
  // expected-error @below {{cannot transpose tf32}}
  hopper.wgmma %t, %yes, %s, %i, %s, %i {dtype = f32, rhs = {swizzle = 32, leading_offset = 256}, lhs = {swizzle = 32}}
}

// -----
kernel.device
%m = kernel.buffer : memref<4096xbf16>
hopper.launch %m {block = [256, 1, 1], design = {dtype = bf16, tile_m = 64, tile_n = 64, swizzle = 128, stages = 2}} {
^bb0(%a: memref<4096xbf16>):
  // expected-error @below {{needs a multiple of 8 from 24 to 256}}
  hopper.setmaxnreg {count = 100}
}
