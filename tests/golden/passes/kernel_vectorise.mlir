// RUN: accy-opt %s -p kernel-vectorise --split-input-file --verify-each | filecheck %s

kernel.device
%bytes = kernel.buffer : memref<4096xi8>
%words = kernel.buffer : memref<4096xi32>
kernel.launch %bytes, %words {block = [16, 1, 1]} {
^bb0(%a: memref<4096xi8>, %m: memref<4096xi32>):
  %t = kernel.thread_id
  %one = arith.constant 1 : index
  %pitch = arith.constant 4 : index
  %i0 = arith.muli %t, %pitch : index
  %i1 = arith.addi %i0, %one : index
  %i2 = arith.addi %i1, %one : index
  %i3 = arith.addi %i2, %one : index
  %b0 = memref.load %a[%i0] : memref<4096xi8>
  %x0 = arith.extsi %b0 : i8 to i32
  memref.store %x0, %m[%i0] : memref<4096xi32>
  %b1 = memref.load %a[%i1] : memref<4096xi8>
  %x1 = arith.extsi %b1 : i8 to i32
  memref.store %x1, %m[%i1] : memref<4096xi32>
  %b2 = memref.load %a[%i2] : memref<4096xi8>
  %x2 = arith.extsi %b2 : i8 to i32
  memref.store %x2, %m[%i2] : memref<4096xi32>
  %b3 = memref.load %a[%i3] : memref<4096xi8>
  %x3 = arith.extui %b3 : i8 to i32
  memref.store %x3, %m[%i3] : memref<4096xi32>
}
// CHECK:      %[[WORD:.*]] = kernel.load_word %a, %i0
// CHECK-NEXT: %[[FIRST:.*]] = kernel.byte %[[WORD]] {index = 0}
// CHECK-NEXT: memref.store %[[FIRST]], %m[%i0]
// CHECK-NOT:  memref.load
// CHECK:      %[[LAST:.*]] = kernel.byte %[[WORD]] {index = 3, signed = false}
// CHECK-NEXT: memref.store %[[LAST]], %m[%i3]

// -----
kernel.device
%bytes = kernel.buffer : memref<4096xi8>
%words = kernel.buffer : memref<4096xi32>
kernel.launch %bytes, %words {block = [16, 1, 1]} {
^bb0(%a: memref<4096xi8>, %m: memref<4096xi32>):
  %t = kernel.thread_id
  %one = arith.constant 1 : index
  %pitch = arith.constant 4 : index
  %i0 = arith.muli %t, %pitch : index
  %i1 = arith.addi %i0, %one : index
  %i2 = arith.addi %i1, %one : index
  %i3 = arith.addi %i2, %one : index
  %x0 = memref.load %m[%i0] : memref<4096xi32>
  %b0 = arith.trunci %x0 : i32 to i8
  memref.store %b0, %a[%i0] : memref<4096xi8>
  %x1 = memref.load %m[%i1] : memref<4096xi32>
  %b1 = arith.trunci %x1 : i32 to i8
  memref.store %b1, %a[%i1] : memref<4096xi8>
  %x2 = memref.load %m[%i2] : memref<4096xi32>
  %b2 = arith.trunci %x2 : i32 to i8
  memref.store %b2, %a[%i2] : memref<4096xi8>
  %x3 = memref.load %m[%i3] : memref<4096xi32>
  %b3 = arith.trunci %x3 : i32 to i8
  memref.store %b3, %a[%i3] : memref<4096xi8>
}
// CHECK:      %[[WORD:.*]] = kernel.pack %x0, %x1, %x2, %x3
// CHECK-NEXT: kernel.store_word %[[WORD]], %a, %i0
// CHECK-NEXT: }

// -----
// Must not fire: every other thread's bytes straddle two words.
kernel.device
%bytes = kernel.buffer : memref<4096xi8>
%words = kernel.buffer : memref<4096xi32>
kernel.launch %bytes, %words {block = [16, 1, 1]} {
^bb0(%a: memref<4096xi8>, %m: memref<4096xi32>):
  %t = kernel.thread_id
  %one = arith.constant 1 : index
  %pitch = arith.constant 6 : index
  %i0 = arith.muli %t, %pitch : index
  %i1 = arith.addi %i0, %one : index
  %i2 = arith.addi %i1, %one : index
  %i3 = arith.addi %i2, %one : index
  %b0 = memref.load %a[%i0] : memref<4096xi8>
  %x0 = arith.extsi %b0 : i8 to i32
  memref.store %x0, %m[%i0] : memref<4096xi32>
  %b1 = memref.load %a[%i1] : memref<4096xi8>
  %x1 = arith.extsi %b1 : i8 to i32
  memref.store %x1, %m[%i1] : memref<4096xi32>
  %b2 = memref.load %a[%i2] : memref<4096xi8>
  %x2 = arith.extsi %b2 : i8 to i32
  memref.store %x2, %m[%i2] : memref<4096xi32>
  %b3 = memref.load %a[%i3] : memref<4096xi8>
  %x3 = arith.extsi %b3 : i8 to i32
  memref.store %x3, %m[%i3] : memref<4096xi32>
}
// CHECK:     arith.constant 6
// CHECK-NOT: kernel.load_word
// CHECK:     memref.store %x3

// -----
// Must not fire: a store changes a byte after the first load.
kernel.device
%bytes = kernel.buffer : memref<4096xi8>
%words = kernel.buffer : memref<4096xi32>
kernel.launch %bytes, %words {block = [16, 1, 1]} {
^bb0(%a: memref<4096xi8>, %m: memref<4096xi32>):
  %t = kernel.thread_id
  %one = arith.constant 1 : index
  %pitch = arith.constant 8 : index
  %i0 = arith.muli %t, %pitch : index
  %i1 = arith.addi %i0, %one : index
  %i2 = arith.addi %i1, %one : index
  %i3 = arith.addi %i2, %one : index
  %b0 = memref.load %a[%i0] : memref<4096xi8>
  %x0 = arith.extsi %b0 : i8 to i32
  memref.store %x0, %m[%i0] : memref<4096xi32>
  memref.store %b0, %a[%i3] : memref<4096xi8>
  %b1 = memref.load %a[%i1] : memref<4096xi8>
  %x1 = arith.extsi %b1 : i8 to i32
  memref.store %x1, %m[%i1] : memref<4096xi32>
  %b2 = memref.load %a[%i2] : memref<4096xi8>
  %x2 = arith.extsi %b2 : i8 to i32
  memref.store %x2, %m[%i2] : memref<4096xi32>
  %b3 = memref.load %a[%i3] : memref<4096xi8>
  %x3 = arith.extsi %b3 : i8 to i32
  memref.store %x3, %m[%i3] : memref<4096xi32>
}
// CHECK:     arith.constant 8
// CHECK-NOT: kernel.load_word
