// RUN: accy-opt %s -p 'simt-attach-core{lanes=8}' --split-input-file --verify-each | filecheck %s

simt.kernel {threads = 1} {
  simt.exit
}
// CHECK:      simt.core {lanes = 8}
// CHECK-NEXT: simt.kernel

// -----
// Must not fire: it has one.
simt.core {warps = 2}
// CHECK:      builtin.module
// CHECK-NEXT: simt.core {warps = 2}
// CHECK-NEXT: }
