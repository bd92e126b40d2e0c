// RUN: accy-opt %s --split-input-file --verify-diagnostics

kernel.device
%x = kernel.buffer : memref<12xf32>
%y = kernel.buffer : memref<12xf32>
// expected-error @below {{needs a kernel.reduce that an output depends on}}
kernel.rows %x, %y {shape = [2], reduce = [6], operands = [{buffer = 0, dtype = f32, strides = [24, 4]}], outputs = [{buffer = 1, dtype = f32, strides = [24, 4]}]} {
^bb0(%v: f32):
  kernel.yield %v
}

// -----
kernel.device
%x = kernel.buffer : memref<12xf32>
%y = kernel.buffer : memref<12xf32>
// expected-error @below {{cannot write a whole row to one element}}
kernel.rows %x, %y {shape = [2], reduce = [6], operands = [{buffer = 0, dtype = f32, strides = [24, 4]}], outputs = [{buffer = 1, dtype = f32, strides = [4, 0]}]} {
^bb0(%v: f32):
  %s = kernel.reduce %v {combine = sum} : f32
  %d = arith.subf %v, %s : f32
  kernel.yield %d
}

// -----
kernel.device
%x = kernel.buffer : memref<12xf32>
%y = kernel.buffer : memref<12xf32>
kernel.rows %x, %y {shape = [2], reduce = [6], operands = [{buffer = 0, dtype = f32, strides = [24, 4]}], outputs = [{buffer = 1, dtype = f32, strides = [4, 0]}]} {
^bb0(%v: f32):
// expected-error @below {{takes sum or max}}
  %s = kernel.reduce %v {combine = product} : f32
  kernel.yield %s
}

// -----
kernel.device
%x = kernel.buffer : memref<12xf32>
%y = kernel.buffer : memref<12xf32>
// expected-error @below {{reaches outside its buffer}}
kernel.rows %x, %y {shape = [2], reduce = [6], operands = [{buffer = 0, dtype = f32, strides = [24, 4]}], outputs = [{buffer = 1, dtype = f32, strides = [48, 0]}]} {
^bb0(%v: f32):
  %s = kernel.reduce %v {combine = sum} : f32
  kernel.yield %s
}

// -----
kernel.device
%x = kernel.buffer : memref<12xf32>
%y = kernel.buffer : memref<12xf32>
// expected-error @below {{needs 1 to 2 rows in a block}}
kernel.rows %x, %y {shape = [2], reduce = [6], operands = [{buffer = 0, dtype = f32, strides = [24, 4]}], outputs = [{buffer = 1, dtype = f32, strides = [4, 0]}], schedule = {rows = 3}} {
^bb0(%v: f32):
  %s = kernel.reduce %v {combine = sum} : f32
  kernel.yield %s
}

// -----
kernel.device
%x = kernel.buffer : memref<12xf32>
%y = kernel.buffer : memref<12xf32>
// expected-error @below {{needs a spread that is a power of two}}
kernel.rows %x, %y {shape = [2], reduce = [6], operands = [{buffer = 0, dtype = f32, strides = [24, 4]}], outputs = [{buffer = 1, dtype = f32, strides = [4, 0]}], schedule = {spread = 3}} {
^bb0(%v: f32):
  %s = kernel.reduce %v {combine = sum} : f32
  kernel.yield %s
}

// -----
kernel.device
%x = kernel.buffer : memref<12xf32>
%y = kernel.buffer : memref<12xf32>
// expected-error @below {{divides the last reduced axis}}
kernel.rows %x, %y {shape = [2], reduce = [6], operands = [{buffer = 0, dtype = f32, strides = [24, 4]}], outputs = [{buffer = 1, dtype = f32, strides = [4, 0]}], schedule = {step = 4}} {
^bb0(%v: f32):
  %s = kernel.reduce %v {combine = sum} : f32
  kernel.yield %s
}
