// RUN: accy-opt %s -p expand-calls --verify-diagnostics
%x = tiny.input {name = "x"} : tensor<4xf32>
// expected-error @below {{custom_call 'mine' (version 2) has no expand rule}}
%y = tiny.custom_call %x {target = "mine", version = 2} : tensor<4xf32>
tiny.output %y {name = "y"}
