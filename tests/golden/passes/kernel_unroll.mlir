// RUN: accy-opt %s -p 'kernel-unroll{limit=4}' --split-input-file --verify-each | filecheck %s

// Seven iterations become three of two, and one that is left over.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %end = arith.constant 7 : index
  %none = arith.constant 0 : i32
  %total = scf.for %i = %zero to %end step %one iter_args(%so_far = %none) -> (i32) {
    %x = memref.load %m[%i] : memref<4096xi32>
    %more = arith.addi %so_far, %x : i32
    scf.yield %more : i32
  }
  memref.store %total, %m[%t] : memref<4096xi32>
}
// CHECK:      %[[SIX:.*]] = arith.constant 6 : index
// CHECK:      %[[TWO:.*]] = arith.constant 2 : index
// CHECK:      %[[LOOP:.*]] = scf.for %[[I:.*]] = %zero to %{{.*}} step %[[TWO]] iter_args(%[[IN:.*]] = %none)
// CHECK-NEXT:   %[[X:.*]] = memref.load %m[%[[I]]]
// CHECK-NEXT:   %[[HALF:.*]] = arith.addi %[[IN]], %[[X]]
// CHECK-NEXT:   %[[ONE:.*]] = arith.constant 1 : index
// CHECK-NEXT:   %[[NEXT:.*]] = arith.addi %[[I]], %[[ONE]]
// CHECK-NEXT:   %[[Y:.*]] = memref.load %m[%[[NEXT]]]
// CHECK-NEXT:   %[[BOTH:.*]] = arith.addi %[[HALF]], %[[Y]]
// CHECK-NEXT:   scf.yield %[[BOTH]]
// CHECK:      %[[Z:.*]] = memref.load
// CHECK-NEXT: %[[ALL:.*]] = arith.addi %[[LOOP]], %[[Z]]
// CHECK-NEXT: memref.store %[[ALL]], %m[%t]

// -----
// Two iterations fit whole.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %end = arith.constant 2 : index
  %none = arith.constant 0 : i32
  %total = scf.for %i = %zero to %end step %one iter_args(%so_far = %none) -> (i32) {
    %x = memref.load %m[%i] : memref<4096xi32>
    %more = arith.addi %so_far, %x : i32
    scf.yield %more : i32
  }
  memref.store %total, %m[%t] : memref<4096xi32>
}
// CHECK:     kernel.launch
// CHECK-NOT: scf.for
// CHECK:     memref.store

// -----
// Must not fire: an unknown trip count.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %end = arith.constant 2 : index
  %none = arith.constant 0 : i32
  %total = scf.for %i = %zero to %t step %one iter_args(%so_far = %none) -> (i32) {
    %x = memref.load %m[%i] : memref<4096xi32>
    %more = arith.addi %so_far, %x : i32
    scf.yield %more : i32
  }
  memref.store %total, %m[%t] : memref<4096xi32>
}
// CHECK: scf.for %i = %zero to %t step %one

// -----
// Must not fire: a barrier.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %end = arith.constant 1 : index
  %none = arith.constant 0 : i32
  %total = scf.for %i = %zero to %end step %one iter_args(%so_far = %none) -> (i32) {
    kernel.barrier
    %x = memref.load %m[%i] : memref<4096xi32>
    %more = arith.addi %so_far, %x : i32
    scf.yield %more : i32
  }
  memref.store %total, %m[%t] : memref<4096xi32>
}
// CHECK: scf.for %i = %zero to %end step %one
