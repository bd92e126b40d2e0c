// RUN: accy-opt %s -p kernel-simplify-indices --split-input-file --verify-each | filecheck %s

// Terms are gathered, the loop's comes after the thread's, and the constant is last.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id {axis = x}
  %v = arith.constant 7 : i32
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %eight = arith.constant 8 : index
  scf.for %i = %zero to %eight step %one {
    %0 = arith.addi %i, %one : index
    %1 = arith.muli %0, %eight : index
    %2 = arith.addi %1, %t : index
    memref.store %v, %m[%2] : memref<4096xi32>
  }
}
// CHECK:      scf.for %i
// CHECK-NEXT:   %[[ROW:.*]] = arith.muli %i, %eight : index
// CHECK-NEXT:   %[[SUM:.*]] = arith.addi %t, %[[ROW]] : index
// CHECK-NEXT:   %[[INDEX:.*]] = arith.addi %[[SUM]], %eight : index
// CHECK-NEXT:   memref.store %v, %m[%[[INDEX]]]

// -----
// Bounds decide a division, a remainder, a clamp and an id.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id {axis = x}
  %y = kernel.thread_id {axis = y}
  %b = kernel.block_id {axis = x}
  %v = arith.constant 7 : i32
  %c16 = arith.constant 16 : index
  %0 = arith.muli %b, %c16 : index
  %1 = arith.addi %0, %t : index
  %2 = arith.divui %1, %c16 : index
  memref.store %v, %m[%2] : memref<4096xi32>
  %3 = arith.remui %1, %c16 : index
  %4 = arith.minsi %3, %c16 : index
  %5 = arith.addi %4, %y : index
  memref.store %v, %m[%5] : memref<4096xi32>
}
// CHECK:      %v = arith.constant 7
// CHECK-NEXT: memref.store %v, %m[%b]
// CHECK-NEXT: memref.store %v, %m[%t]

// -----
// Must not fire: the thread's id can reach 15.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id {axis = x}
  %v = arith.constant 7 : i32
  %c15 = arith.constant 15 : index
  %c14 = arith.constant 14 : index
  %r = arith.remui %t, %c15 : index
  memref.store %v, %m[%r] : memref<4096xi32>
  %n = arith.minsi %t, %c14 : index
  memref.store %v, %m[%n] : memref<4096xi32>
}
// CHECK: %r = arith.remui %t, %c15
// CHECK: %n = arith.minsi %t, %c14
