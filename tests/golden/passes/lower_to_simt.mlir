// RUN: accy-opt %s -p kernel-plan-memory,lower-to-simt --split-input-file --verify-each | filecheck %s

// Offsets go into addresses, widening into loads, and a product into its sum. Division is a multiplication.
kernel.device
%bytes = kernel.buffer : memref<4096xi8>
%words = kernel.buffer : memref<4096xi32>
kernel.launch %bytes, %words {block = [16, 1, 1]} {
^bb0(%a: memref<4096xi8>, %m: memref<4096xi32>):
  %t = kernel.global_id
  %three = arith.constant 3 : index
  %third = arith.divui %t, %three : index
  %at = arith.addi %third, %three : index
  %byte = memref.load %a[%at] : memref<4096xi8>
  %x = arith.extui %byte : i8 to i32
  %five = arith.constant 5 : i32
  %0 = arith.muli %five, %x : i32
  %1 = arith.addi %0, %x : i32
  memref.store %1, %m[%at] : memref<4096xi32>
}
// CHECK:      simt.kernel {threads = 16, disjoint = true} {
// CHECK-NEXT:   simt.mulhi [[THIRD:v[0-9]+]], r7, 0x55555556
// CHECK-NEXT:   simt.ld.u8 [[X:v[0-9]+]], {{\[}}[[THIRD]] + 3]
// CHECK-NEXT:   simt.mad [[Y:v[0-9]+]], [[X]], 5, [[X]]
// CHECK-NEXT:   simt.st.32 [4*[[THIRD]] + 4108], [[Y]]
// CHECK-NEXT:   simt.exit

// -----
// A word of shared memory is read in place, but not after a barrier. A buffer that is read back is fenced.
kernel.device
%buffer = kernel.buffer : memref<4096xi32>
kernel.launch %buffer {grid = [4, 1, 1], block = [16, 1, 1]} {
^bb0(%m: memref<4096xi32>):
  %s = kernel.shared : memref<16xi32>
  %t = kernel.thread_id
  %x = memref.load %m[%t] : memref<4096xi32>
  %near = memref.load %s[%t] : memref<16xi32>
  %0 = arith.maxsi %near, %x : i32
  %far = memref.load %s[%t] : memref<16xi32>
  kernel.barrier
  %1 = arith.subi %0, %far : i32
  memref.store %1, %m[%t] : memref<4096xi32>
}
// CHECK:      simt.kernel {blocks = 4, threads = 16, shared_bytes = 64} {
// CHECK-NEXT:   simt.ld.32 [[X:v[0-9]+]], [4*r6]
// CHECK-NEXT:   simt.max [[MOST:v[0-9]+]], [[X]], [4*r6]
// CHECK-NEXT:   simt.mov [[FAR:v[0-9]+]], [4*r6]
// CHECK-NEXT:   simt.barrier
// CHECK-NEXT:   simt.sub [[Y:v[0-9]+]], [[MOST]], [[FAR]]
// CHECK-NEXT:   simt.st.32 [4*r6], [[Y]]
// CHECK-NEXT:   simt.fence
