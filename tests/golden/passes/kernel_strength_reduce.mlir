// RUN: accy-opt %s -p kernel-strength-reduce --split-input-file --verify-each | filecheck %s

// The index becomes the loop's counter.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %v = arith.constant 7 : i32
  scf.for %i = %zero to %c16 step %one {
    %0 = arith.muli %i, %c16 : index
    %at = arith.addi %t, %0 : index
    memref.store %v, %m[%at] : memref<4096xi32>
  }
}
// CHECK:      %[[LENGTH:.*]] = arith.constant 256 : index
// CHECK-NEXT: %[[END:.*]] = arith.addi %t, %[[LENGTH]]
// CHECK-NEXT: %[[STEP:.*]] = arith.constant 16 : index
// CHECK-NEXT: scf.for %i = %t to %[[END]] step %[[STEP]] {
// CHECK-NEXT:   memref.store %v, %m[%i]
// CHECK-NEXT: }

// -----
// Around a barrier, the counter stays the same for all threads.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %v = arith.constant 7 : i32
  scf.for %i = %zero to %c16 step %one {
    kernel.barrier
    %0 = arith.muli %i, %c16 : index
    %at = arith.addi %t, %0 : index
    memref.store %v, %m[%at] : memref<4096xi32>
  }
}
// CHECK:      scf.for %i = %zero to %c16 step %one iter_args(%[[AT:.*]] = %t)
// CHECK-NEXT:   kernel.barrier
// CHECK-NEXT:   memref.store %v, %m[%[[AT]]]
// CHECK-NEXT:   %[[STEP:.*]] = arith.constant 16 : index
// CHECK-NEXT:   %[[NEXT:.*]] = arith.addi %[[AT]], %[[STEP]]
// CHECK-NEXT:   scf.yield %[[NEXT]]

// -----
// Must not fire: a square.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %v = arith.constant 7 : i32
  scf.for %i = %zero to %c16 step %one {
    %0 = arith.muli %i, %i : index
    %at = arith.addi %t, %0 : index
    memref.store %v, %m[%at] : memref<4096xi32>
  }
}
// CHECK:      scf.for %i = %zero to %c16 step %one {
// CHECK-NEXT:   arith.muli %i, %i
