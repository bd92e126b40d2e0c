// RUN: accy-opt %s -p tpu-decompose-windows --split-input-file | filecheck %s
// A transposed convolution keeps the user's count of multiply-adds.
%x = tiny.input {name = "x"} : tensor<1x2x4xi8>
%w = tiny.input {name = "w"} : tensor<3x2x3xi8>
%y = tiny.conv %x, %w {slides = [{low = -1, high = 2, input_dilation = 2}], flip = true} : tensor<1x3x6xi32>
tiny.output %y {name = "y"}
// CHECK:      [[W:%.+]] = tiny.slice %w {starts = [0, 0, 2], steps = [1, 1, -1]}
// CHECK-NEXT: %y = tiny.conv %x, [[W]] {slides = [{low = -1, high = 2, input_dilation = 2}], useful_macs = 54}

// -----
// A leading axis has its input dilation and its padding written out, and is then gathered into the channels.
%x = tiny.input {name = "x"} : tensor<1x2x4x1x1xi8>
%w = tiny.input {name = "w"} : tensor<3x2x3x1x1xi8>
%y = tiny.conv %x, %w {slides = [{low = -1, high = 2, input_dilation = 2}, {}, {}]} : tensor<1x3x6x1x1xi32>
tiny.output %y {name = "y"}
// CHECK:      [[SPREAD:%.+]] = tiny.pad %x, {{.*}} steps = [1, 1, 2, 1, 1]} : tensor<1x2x9x1x1xi8>
// CHECK-NEXT: tiny.slice [[SPREAD]] {starts = [0, 0, 1, 0, 0], {{.*}} : tensor<1x2x8x1x1xi8>
// CHECK:      tiny.conv {{.*}} : tensor<6x3x1x1xi32>

// -----
%x = tiny.input {name = "x"} : tensor<1x2x4x5x6xf32>
%y = tiny.max_pool %x {sizes = [2, 2, 3], slides = [{stride = 2}, {}, {}]} : tensor<1x2x2x4x4xf32>
tiny.output %y {name = "y"}
// CHECK: tiny.max_pool {{.*}} : tensor<1x2x2x30xf32>
// CHECK: tiny.max_pool {{.*}} : tensor<1x4x4x4xf32>

// -----
// Padding at both ends, and cropping at the high end, are within the core's reach.
%x = tiny.input {name = "x"} : tensor<1x2x4x4xi8>
%y = tiny.max_pool %x {sizes = [2, 2], slides = [{low = 1, high = 1}, {high = -1}]} : tensor<1x2x5x2xi8>
tiny.output %y {name = "y"}
// CHECK: %y = tiny.max_pool %x
