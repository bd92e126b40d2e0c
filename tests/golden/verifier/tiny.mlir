// RUN: accy-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{%x is used before it is defined}}
%y = tiny.neg %x : tensor<2x3xi32>
%x = tiny.input {name = "x"} : tensor<2x3xi8>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{gives i32[2, 3], not i8[2, 3]}}
%y = tiny.neg %x : tensor<2x3xi8>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{takes 2 operands, not 1}}
%y = tiny.add %x : tensor<2x3xi32>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
%z = tiny.input {name = "z"} : tensor<3xi8>
// expected-error @below {{needs operands of one shape}}
%y = tiny.add %x, %z : tensor<2x3xi32>

// -----
// expected-error @below {{is not a tensor of i4, i8, ui8, i32, i1, f32, f16 or bf16}}
%x = tiny.input {name = "x"} : tensor<2xi16>

// -----
// expected-error @below {{has an empty axis}}
%x = tiny.input {name = "x"} : tensor<?xi8>

// -----
// expected-error @below {{needs a range of two numbers}}
%x = tiny.input {name = "x", range = [1]} : tensor<2xi8>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{there are two inputs named 'x'}}
%z = tiny.input {name = "x"} : tensor<2xi8>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{shifts by 0 to 31, not by 40}}
%y = tiny.shl %x {amount = 40} : tensor<2x3xi32>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{cannot broadcast [2, 3] to [2, 6]}}
%y = tiny.broadcast %x : tensor<2x6xi8>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{in rising order}}
%y = tiny.sum %x {axes = [1, 0]} : tensor<i32>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{cannot multiply [2, 3] by [2, 3]}}
%y = tiny.matmul %x, %x : tensor<2x3xi32>

// -----
%x = tiny.input {name = "x"} : tensor<2x2xi8>
// expected-error @below {{needs i32 offsets}}
%y = tiny.matmul %x, %x {lhs_offset = 4294967296} : tensor<2x2xi32>

// -----
// expected-error @below {{has 3 values, but i8[2] needs 2}}
%c = tiny.constant {values = i8 [1, 2, 3]} : tensor<2xi8>

// -----
// expected-error @below {{these values are not all i8}}
%c = tiny.constant {values = i8 [128]} : tensor<1xi8>

// -----
// expected-error @below {{expected two hex digits}}
%c = tiny.constant {values = i32 "0102"} : tensor<1xi32>

// -----
// expected-error @below {{expected one of i4, i8, u8, i32, bool, f32}}
%c = tiny.constant {values = i7 [1]} : tensor<1xi8>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{field 'by' is not one of amount}}
%y = tiny.shl %x {by = 1} : tensor<2x3xi32>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{field 'amount' is given twice}}
%y = tiny.shl %x {amount = 1, amount = 2} : tensor<2x3xi32>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{field 'amount' is missing}}
%y = tiny.shl %x : tensor<2x3xi32>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{needs the property record = #accy.record<tiny.shl ...>}}
%y = "tiny.shl"(%x) : (tensor<2x3xi8>) -> tensor<2x3xi32>

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{can only end a fusion}}
tiny.yield %x

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{needs operations and then a yield}}
%y = tiny.fusion : tensor<2x3xi32> {
}

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{cannot hold an input, an output, a constant or a custom call}}
%y = tiny.fusion : tensor<2x3xi8> {
  %a = tiny.input {name = "a"} : tensor<2x3xi8>
  tiny.yield %a
}

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{needs a body that takes its operands}}
%y = tiny.fusion %x : tensor<2x3xi32> {
^bb0(%p: tensor<2x3xi32>):
  %a = tiny.neg %p : tensor<2x3xi32>
  tiny.yield %a
}

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{can reach other values only through its body's arguments}}
%y = tiny.fusion %x : tensor<2x3xi32> {
^bb0(%p: tensor<2x3xi8>):
  %a = tiny.add %p, %x : tensor<2x3xi32>
  tiny.yield %a
}

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{must yield distinct results of its own operations}}
%y, %z = tiny.fusion %x : tensor<2x3xi32>, tensor<2x3xi8> {
^bb0(%p: tensor<2x3xi8>):
  %a = tiny.neg %p : tensor<2x3xi32>
  tiny.yield %a, %p
}

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
// expected-error @below {{must yield a value of its own type}}
%y = tiny.fusion : tensor<2x3xi32> {
  %a = tiny.wrap %x : tensor<2x3xi8>
  tiny.yield %a
}

// -----
%x = tiny.input {name = "x"} : tensor<2x3xi8>
%y = tiny.fusion : tensor<2x3xi32> {
// expected-error @below {{cannot be inside another fusion}}
  %z = tiny.fusion : tensor<2x3xi32> {
    %a = tiny.neg %x : tensor<2x3xi32>
    tiny.yield %a
  }
  tiny.yield %z
}
