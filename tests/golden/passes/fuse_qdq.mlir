// RUN: accy-opt %s -p fuse-qdq | filecheck %s

// The transpose moves onto the bytes of the weights, whose scales for each row become scales for each column.
%x = tiny.input {name = "x"} : tensor<4x2xi8>
%w = tiny.constant {values = i8 [1, 2, 3, 4, 5, 6]} : tensor<3x2xi8>
%s = tiny.constant {values = f32 [1.0, 2.0, 4.0]} : tensor<3x1xf32>
%scales = tiny.broadcast %s : tensor<3x2xf32>
%zeros = tiny.constant {values = i8 [0]} : tensor<3x2xi8>
%0 = tiny.dequantise %x {scale = f32 [0.5]} : tensor<4x2xf32>
%1 = tiny.dequantise %w, %scales, %zeros : tensor<3x2xf32>
%2 = tiny.transpose %1 {axes = [1, 0]} : tensor<2x3xf32>
%3 = tiny.matmul %0, %2 : tensor<4x3xf32>
%y = tiny.quantise %3 {scale = f32 [4.0], zero = -5} : tensor<4x3xi8>
tiny.output %y {name = "y"}

// CHECK:      %[[W:.*]] = tiny.constant {values = i8 [1, 3, 5, 2, 4, 6]} : tensor<2x3xi8>
// CHECK-NEXT: tiny.matmul %x, %[[W]] : tensor<4x3xi32>
// CHECK:      tiny.constant {values = f32 [1.25e-01, 2.5e-01, 5.0e-01]} : tensor<1x3xf32>
// CHECK:      %y = tiny.requant {{.*}} {zero = -5} : tensor<4x3xi8>
// CHECK-NOT:  quantise
