// RUN: accy-opt %s -p kernel-expand --split-input-file --verify-each | filecheck %s

// With no schedule, each point gets a thread, and the spare ones do nothing.
kernel.device
%a = kernel.buffer : memref<100xi8>
%b = kernel.buffer : memref<100xi32>
kernel.compute %a, %b {shape = [100], operands = [{buffer = 0, dtype = u8, strides = [1]}], output = {buffer = 1, dtype = i32, strides = [4]}} {
^bb0(%x: i32):
  kernel.yield %x
}
// CHECK:      kernel.launch %a, %b {grid = [2, 1, 1], block = [64, 1, 1], schedule = "flat"} {
// CHECK-NEXT: ^bb0(%[[A:.*]]: memref<100xi8>, %[[B:.*]]: memref<100xi32>):
// CHECK-NEXT:   %[[ID:.*]] = kernel.global_id
// CHECK-NEXT:   %[[END:.*]] = arith.constant 100 : index
// CHECK-NEXT:   %[[INSIDE:.*]] = arith.cmpi slt, %[[ID]], %[[END]] : index
// CHECK-NEXT:   scf.if %[[INSIDE]] {
// CHECK-NEXT:     %[[BYTE:.*]] = memref.load %[[A]][%[[ID]]]
// CHECK-NEXT:     %[[WIDE:.*]] = arith.extui %[[BYTE]] : i8 to i32
// CHECK-NEXT:     memref.store %[[WIDE]], %[[B]][%[[ID]]]

// -----
// Three axes of threads. The last block along x is moved back, and stores only what the one before it does not.
kernel.device
%a = kernel.buffer : memref<60xi32>
kernel.compute %a {shape = [2, 3, 10], output = {buffer = 0, dtype = i32, strides = [120, 40, 4]}, schedule = {axes = [{threads = 2}, {threads = 3}, {threads = 4}]}} {
  %one = arith.constant 1 : i32
  kernel.yield %one
}
// CHECK:      kernel.launch %a {grid = [3, 1, 1], block = [4, 3, 2], schedule = "registers"}
// CHECK:      %[[LAST:.*]] = arith.constant 6 : index
// CHECK-NEXT: arith.minsi %{{.*}}, %[[LAST]] : index
// CHECK:      scf.if
// CHECK:      memref.store
// CHECK-NOT:  memref.store

// -----
// 32 threads share a sum, and meet in two steps.
kernel.device
%a = kernel.buffer : memref<320xi32>
%s = kernel.buffer : memref<1xi32>
kernel.compute %a, %s {shape = [1], reduce = [320], combine = sum, sources = [{buffer = 0, dtype = i32, strides = [0, 4]}], output = {buffer = 1, dtype = i32, strides = [0]}, schedule = {axes = [{}], spread = 32}} {
^bb0(%x: i32):
  kernel.yield %x
}
// CHECK:      kernel.launch %a, %s {block = [32, 1, 1], schedule = "spread"}
// CHECK:      %[[SLOTS:.*]] = kernel.shared : memref<32xi32>
// CHECK:      %[[TOTAL:.*]] = scf.for
// CHECK:      memref.store %[[TOTAL]], %[[SLOTS]]
// CHECK-NEXT: kernel.barrier
// CHECK:      scf.if
// CHECK:      memref.store %{{.*}}, %[[SLOTS]]
// CHECK:      kernel.barrier
// CHECK:      scf.if
// CHECK:      memref.store %{{.*}}, %s_1

// -----
// A product in chunks of 8, with rows of three words in shared memory, and a last chunk of 4.
kernel.device
%a = kernel.buffer : memref<80xi8>
%c = kernel.buffer : memref<16xi32>
kernel.compute %a, %c {shape = [4, 4], reduce = [20], combine = product, sources = [{buffer = 0, dtype = i8, strides = [20, 0, 1]}, {buffer = 0, dtype = i8, strides = [0, 1, 4]}], output = {buffer = 1, dtype = i32, strides = [16, 4]}, schedule = {axes = [{threads = 4}, {threads = 4}], depth = 8}} {
^bb0(%x: i32):
  kernel.yield %x
}
// CHECK:      %[[LEFT:.*]] = kernel.shared : memref<48xi8>
// CHECK-NEXT: %[[RIGHT:.*]] = kernel.shared : memref<48xi8>
// CHECK:      scf.for
// CHECK:        memref.store %{{.*}}, %[[LEFT]]
// CHECK:        memref.store %{{.*}}, %[[RIGHT]]
// CHECK:        kernel.barrier
// CHECK:        scf.for
// CHECK:          memref.load %[[LEFT]]
// CHECK:          memref.load %[[RIGHT]]
// CHECK:        kernel.barrier
// CHECK-NEXT:   scf.yield
// CHECK:      kernel.barrier
// CHECK-NOT:  kernel.barrier
