// RUN: accy-opt %s -p kernel-pack-dots --split-input-file --verify-each | filecheck %s

kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id
  %x = memref.load %m[%t] : memref<4096xi32>
  %y = arith.muli %x, %x : i32
  %x0 = kernel.byte %x {index = 0, signed = false}
  %y0 = kernel.byte %y {index = 0}
  %p0 = arith.muli %x0, %y0 : i32
  %s0 = arith.addi %x, %p0 : i32
  %x1 = kernel.byte %x {index = 1, signed = false}
  %y1 = kernel.byte %y {index = 1}
  %p1 = arith.muli %x1, %y1 : i32
  %s1 = arith.addi %s0, %p1 : i32
  %x2 = kernel.byte %x {index = 2, signed = false}
  %y2 = kernel.byte %y {index = 2}
  %p2 = arith.muli %x2, %y2 : i32
  %s2 = arith.addi %s1, %p2 : i32
  %x3 = kernel.byte %x {index = 3, signed = false}
  %y3 = kernel.byte %y {index = 3}
  %p3 = arith.muli %x3, %y3 : i32
  %s3 = arith.addi %s2, %p3 : i32
  memref.store %s3, %m[%t] : memref<4096xi32>
}
// CHECK:      %y = arith.muli %x, %x
// CHECK-NEXT: %[[DOT:.*]] = kernel.dot4 %x, %y, %x {lhs_signed = false}
// CHECK-NEXT: memref.store %[[DOT]], %m[%t]

// -----
// Bytes that are only added up meet a constant of ones.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id
  %x = memref.load %m[%t] : memref<4096xi32>
  %y = arith.muli %x, %x : i32
  %first = kernel.byte %x {index = 0}
  %third = kernel.byte %x {index = 2}
  %0 = arith.addi %first, %y : i32
  %1 = arith.addi %0, %third : i32
  memref.store %1, %m[%t] : memref<4096xi32>
}
// CHECK:      %[[ONES:.*]] = arith.constant 65537 : i32
// CHECK-NEXT: %[[DOT:.*]] = kernel.dot4 %x, %[[ONES]], %y
// CHECK-NEXT: memref.store %[[DOT]], %m[%t]

// -----
// Must not fire: two of the products cross over.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %t = kernel.thread_id
  %x = memref.load %m[%t] : memref<4096xi32>
  %y = arith.muli %x, %x : i32
  %x0 = kernel.byte %x {index = 0, signed = false}
  %y0 = kernel.byte %y {index = 0}
  %p0 = arith.muli %x0, %y0 : i32
  %s0 = arith.addi %x, %p0 : i32
  %x1 = kernel.byte %x {index = 1, signed = false}
  %y1 = kernel.byte %y {index = 2}
  %p1 = arith.muli %x1, %y1 : i32
  %s1 = arith.addi %s0, %p1 : i32
  %x2 = kernel.byte %x {index = 2, signed = false}
  %y2 = kernel.byte %y {index = 1}
  %p2 = arith.muli %x2, %y2 : i32
  %s2 = arith.addi %s1, %p2 : i32
  %x3 = kernel.byte %x {index = 3, signed = false}
  %y3 = kernel.byte %y {index = 3}
  %p3 = arith.muli %x3, %y3 : i32
  %s3 = arith.addi %s2, %p3 : i32
  memref.store %s3, %m[%t] : memref<4096xi32>
}
// CHECK-NOT: kernel.dot4
