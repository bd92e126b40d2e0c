// RUN: accy-opt %s -p check-ranges --split-input-file --verify-diagnostics | filecheck %s

%x = tiny.input {name = "x"} : tensor<4xi32>
// expected-error @below {{may not fit i32: it can reach [0, 1099511627776]}}
%square = tiny.mul %x, %x : tensor<4xi32>
tiny.output %square {name = "y"}

// -----
// Under a wrap, the same product needs no range.
%x = tiny.input {name = "wrapped"} : tensor<4xi32>
%square = tiny.mul %x, %x : tensor<4xi32>
%total = tiny.sum %square {axes = [0]} : tensor<i32>
%low = tiny.wrap %total : tensor<i8>
tiny.output %low {name = "y"}
// CHECK:      tiny.ranges_checked
// CHECK-NEXT: tiny.input {name = "wrapped"}

// -----
// One use that is not modular is enough to need it.
%x = tiny.input {name = "x"} : tensor<4xi32>
// expected-error @below {{may not fit i32}}
%square = tiny.mul %x, %x : tensor<4xi32>
%low = tiny.wrap %square : tensor<4xi8>
%most = tiny.max %square {axes = [0]} : tensor<i32>
tiny.output %low {name = "y"}

// -----
// The columns' sums prove what the weights' range, [-1, 1], could not: 3 * 2^30 does not fit.
%x = tiny.input {name = "column_sums", range = [0, 1073741824]} : tensor<1x3xi32>
%w = tiny.constant {values = i8 [1, 0, -1, 1, 0, -1]} : tensor<3x2xi8>
%y = tiny.matmul %x, %w : tensor<1x2xi32>
tiny.output %y {name = "y"}
// CHECK:      tiny.ranges_checked
// CHECK-NEXT: tiny.input {name = "column_sums"

// -----
// IR that has passed once is not checked again.
tiny.ranges_checked
%x = tiny.input {name = "rewritten"} : tensor<4xi32>
%square = tiny.mul %x, %x : tensor<4xi32>
tiny.output %square {name = "y"}
// CHECK: tiny.input {name = "rewritten"}

// -----
%x = tiny.input {name = "x"} : tensor<2xi32>
%scale = tiny.constant {values = f32 "0000803F0000C07F"} : tensor<2xf32>
// expected-error @below {{must be a positive, normal f32 (at least 1.18e-38), not nan}}
%y = tiny.requant %x, %scale : tensor<2xi8>
tiny.output %y {name = "y"}
