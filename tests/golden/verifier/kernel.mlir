// RUN: accy-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{a module that starts with a kernel.device}}
%m = kernel.buffer : memref<4xi8>

// -----
kernel.device
// expected-error @below {{needs a memref of one static axis}}
%m = kernel.buffer : memref<4x4xi8>

// -----
kernel.device
%m = kernel.buffer : memref<4xi8>
// expected-error @below {{needs a buffer of at least 4 x i32}}
kernel.input %m {name = "x", dtype = i32, shape = [4]}

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{reaches outside its buffer}}
kernel.compute %m {shape = [5], output = {buffer = 0, dtype = i32, strides = [4]}} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{needs a body that yields i32}}
kernel.compute %m {shape = [4], output = {buffer = 0, dtype = i32, strides = [4]}} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{cannot read the buffer that it writes}}
kernel.compute %m {shape = [4], operands = [{buffer = 0, dtype = i32, strides = [4]}], output = {buffer = 0, dtype = i32, strides = [4]}} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{does not fit an axis of 4}}
kernel.compute %m {shape = [4], output = {buffer = 0, dtype = i32, strides = [4]}, schedule = {axes = [{threads = 2, copies = 3}]}} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{can stage only one matrix product}}
kernel.compute %m {shape = [4], output = {buffer = 0, dtype = i32, strides = [4]}, schedule = {axes = [{}], depth = 4}} {}

// -----
kernel.device {warps = 2}
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{needs 64 threads in a block, but the device has 32}}
kernel.launch %m {block = [8, 8, 1]} {
^bb0(%a: memref<4xi32>):
}

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{only through its body's arguments}}
kernel.launch %m {block = [4, 1, 1]} {
^bb0(%a: memref<4xi32>):
  %t = kernel.thread_id
  %x = memref.load %m[%t] : memref<4xi32>
}

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
kernel.launch %m {block = [4, 1, 1]} {
^bb0(%a: memref<4xi32>):
  %t = kernel.thread_id
  // expected-error @below {{takes a memref of i8}}
  %x = kernel.load_word %a, %t
}

// -----
// expected-error @below {{must be inside a kernel.launch}}
%t = kernel.thread_id

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{has a block beyond its schedule's, [16, 16, 1]}}
kernel.launch %m {block = [32, 2, 1], schedule = "matrix"} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{reaches outside its buffer}}
kernel.compute %m {shape = [1], reduce = [9], combine = sum, sources = [{buffer = 0, dtype = i32, strides = [0, 0], windows = [{steps = [0, 1], start = 0, size = 5, stride = 4}]}], output = {buffer = 0, dtype = i32, strides = [4]}} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{has a window that is too long for an index}}
kernel.compute %m {shape = [1], reduce = [9], combine = sum, sources = [{buffer = 0, dtype = i32, strides = [0, 0], windows = [{steps = [0, 1000000000], start = 0, size = 4, stride = 4}]}], output = {buffer = 0, dtype = i32, strides = [4]}} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi8>
kernel.launch %m {block = [1, 1, 1]} {
^bb0(%bytes: memref<4xi8>):
  %t = kernel.thread_id
  // expected-error @below {{takes a memref of i32 or f32}}
  %v = kernel.load_vector %bytes, %t : vector<4xi8>
}

// -----
kernel.device
%m = kernel.buffer : memref<4xi8>
// expected-error @below {{reaches outside its buffer}}
kernel.compute %m {shape = [1], reduce = [9], combine = sum, sources = [{buffer = 0, dtype = i4, strides = [0, 1]}], output = {buffer = 0, dtype = i8, strides = [0]}} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi8>
// expected-error @below {{cannot write i4}}
kernel.compute %m {shape = [8], output = {buffer = 0, dtype = i4, strides = [1]}} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi8>
%s = kernel.buffer : memref<1xf32>
// expected-error @below {{needs a scale of the type that its source is read as}}
kernel.compute %m, %s {shape = [1], reduce = [8], combine = sum, sources = [{buffer = 0, dtype = i4, strides = [0, 1], read_as = f16, scale = {buffer = 1, dtype = f32, strides = [0, 0]}}], output = {buffer = 1, dtype = f32, strides = [0]}} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi8>
%s = kernel.buffer : memref<1xf32>
// expected-error @below {{cannot read the buffer that it writes}}
kernel.compute %m, %s {shape = [1], reduce = [8], combine = sum, sources = [{buffer = 0, dtype = i4, strides = [0, 1], read_as = f32, scale = {buffer = 1, dtype = f32, strides = [0, 0]}}], output = {buffer = 1, dtype = f32, strides = [0]}} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{reaches outside its buffer}}
kernel.compute %m {shape = [1], operands = [{buffer = 0, dtype = i32, strides = [0]}, {buffer = 0, dtype = i32, strides = [0]}], lookup = {size = 5, stride = 4}, output = {buffer = 0, dtype = i32, strides = [4]}} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{can look up only with a table and integers}}
kernel.compute %m {shape = [1], lookup = {size = 4, stride = 4}, output = {buffer = 0, dtype = i32, strides = [4]}} {}

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{takes the result of a launch, and then buffers}}
kernel.relaunch %m

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
%longer = kernel.buffer : memref<8xi32>
%code = kernel.launch %m {block = [4, 1, 1]} : !kernel.code {
^bb0(%a: memref<4xi32>):
}
// expected-error @below {{needs buffers of the same types as its launch's}}
kernel.relaunch %code, %longer

// -----
kernel.device
%m = kernel.buffer : memref<4xi32>
// expected-error @below {{gives !kernel.code, or nothing}}
%code = kernel.launch %m {block = [4, 1, 1]} : i32 {
^bb0(%a: memref<4xi32>):
}
