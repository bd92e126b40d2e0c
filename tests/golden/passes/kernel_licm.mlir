// RUN: accy-opt %s -p kernel-licm --split-input-file --verify-each | filecheck %s

// The row's start leaves both loops, and the load of a buffer that nothing writes leaves the inner one.
kernel.device
%bytes = kernel.buffer : memref<4096xi8>
%words = kernel.buffer : memref<4096xi32>
kernel.launch %bytes, %words {block = [16, 1, 1]} {
^bb0(%a: memref<4096xi8>, %m: memref<4096xi32>):
  %t = kernel.thread_id
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  scf.for %i = %zero to %c16 step %one {
    scf.for %j = %zero to %c16 step %one {
      %row = arith.muli %t, %c16 : index
      %byte = memref.load %a[%t] : memref<4096xi8>
      %wide = arith.extsi %byte : i8 to i32
      %at = arith.addi %row, %j : index
      memref.store %wide, %m[%at] : memref<4096xi32>
    }
  }
}
// CHECK:      %row = arith.muli %t, %c16
// CHECK-NEXT: scf.for %i
// CHECK-NEXT:   %byte = memref.load %a[%t]
// CHECK-NEXT:   %wide = arith.extsi %byte
// CHECK-NEXT:   scf.for %j
// CHECK-NEXT:     %at = arith.addi %row, %j

// -----
// Must not fire: a load of what the loop writes, and a load or a division in a loop that may not run.
kernel.device
%bytes = kernel.buffer : memref<4096xi8>
%words = kernel.buffer : memref<4096xi32>
kernel.launch %bytes, %words {block = [16, 1, 1]} {
^bb0(%a: memref<4096xi8>, %m: memref<4096xi32>):
  %t = kernel.thread_id
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  scf.for %i = %zero to %c16 step %one {
    %old = memref.load %m[%t] : memref<4096xi32>
    %new = arith.addi %old, %old : i32
    memref.store %new, %m[%t] : memref<4096xi32>
  }
  scf.for %j = %zero to %t step %one {
    %at = arith.remui %c16, %t : index
    %byte = memref.load %a[%t] : memref<4096xi8>
    %wide = arith.extsi %byte : i8 to i32
    memref.store %wide, %m[%at] : memref<4096xi32>
  }
}
// CHECK:      scf.for %i
// CHECK-NEXT:   %old = memref.load
// CHECK:      scf.for %j
// CHECK-NEXT:   %at = arith.remui
// CHECK-NEXT:   %byte = memref.load
