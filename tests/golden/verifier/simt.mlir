// RUN: accy-opt %s --split-input-file --verify-diagnostics

simt.kernel {threads = 1, arguments = [0]} {
  // expected-error @below {{uses @arg1, which its kernel does not give}}
  simt.ld.32 r1, [@arg1 + 4]
  simt.exit
}

// -----
simt.kernel {threads = 1, shared_bytes = 4, arguments = [0]} {
  // expected-error @below {{only an address of ld or st can have an argument}}
  simt.sts.32 [@arg0], r1
  simt.exit
}

// -----
%code = simt.kernel {threads = 1, arguments = [0, 64]} : !kernel.code {
  simt.exit
}
// expected-error @below {{needs 2 arguments, as its kernel has}}
simt.relaunch %code {arguments = [128]}

// -----
// expected-error @below {{has an argument outside device memory}}
simt.kernel {threads = 1, arguments = [-4]} {
  simt.exit
}

// -----
%number = arith.constant 1 : i32
// expected-error @below {{takes the result of a simt.kernel}}
simt.relaunch %number
