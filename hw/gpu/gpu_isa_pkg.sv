// Generated from dialects/simt/isa.py by `make isa`. Do not edit.
package gpu_isa_pkg;

  localparam int unsigned InstructionBytes = 8;
  localparam int unsigned CodeSlots = 4096;
  localparam int unsigned HeaderSlots = 2;
  localparam int unsigned ChunkBytes = 64;
  localparam int unsigned StackDepth = 16;
  localparam int unsigned LoadsPerTurn = 8;
  localparam int unsigned QueueDepth = 4;
  localparam int unsigned RequantCycles = 4;
  localparam int unsigned DivideCycles = 14;
  localparam int unsigned Extended = 63;
  localparam int unsigned Zero = 0;
  localparam int unsigned BlockIndex = 5;
  localparam int unsigned ThreadIndex = 6;
  localparam int unsigned GlobalIndex = 7;

  typedef enum logic [6:0] {
    OpcodeMov = 7'd1,
    OpcodeAdd = 7'd2,
    OpcodeSub = 7'd3,
    OpcodeMul = 7'd4,
    OpcodeMulhi = 7'd5,
    OpcodeMad = 7'd6,
    OpcodeMin = 7'd7,
    OpcodeMax = 7'd8,
    OpcodeAbs = 7'd9,
    OpcodeAnd = 7'd10,
    OpcodeOr = 7'd11,
    OpcodeXor = 7'd12,
    OpcodeShl = 7'd13,
    OpcodeShr = 7'd14,
    OpcodeSar = 7'd15,
    OpcodeLt = 7'd16,
    OpcodeEq = 7'd17,
    OpcodeSelect = 7'd18,
    OpcodeByteI8 = 7'd19,
    OpcodeByteU8 = 7'd20,
    OpcodePack = 7'd21,
    OpcodeDotSs = 7'd22,
    OpcodeDotSu = 7'd23,
    OpcodeDotUs = 7'd24,
    OpcodeDotUu = 7'd25,
    OpcodeRequantI8 = 7'd26,
    OpcodeRequantU8 = 7'd27,
    OpcodeLdsI8 = 7'd28,
    OpcodeLdsU8 = 7'd29,
    OpcodeSts8 = 7'd30,
    OpcodeSts32 = 7'd31,
    OpcodeLdI8 = 7'd32,
    OpcodeLdU8 = 7'd33,
    OpcodeLd32 = 7'd34,
    OpcodeSt8 = 7'd35,
    OpcodeSt32 = 7'd36,
    OpcodeReload = 7'd37,
    OpcodeSpill = 7'd38,
    OpcodeFence = 7'd39,
    OpcodeIfLt = 7'd40,
    OpcodeIfNe = 7'd41,
    OpcodeElse = 7'd42,
    OpcodeEnd = 7'd43,
    OpcodeLoop = 7'd44,
    OpcodeWhileLt = 7'd45,
    OpcodeWhileNe = 7'd46,
    OpcodeBarrier = 7'd47,
    OpcodeExit = 7'd48,
    OpcodeLds16 = 7'd49,
    OpcodeSts16 = 7'd50,
    OpcodeLd16 = 7'd51,
    OpcodeSt16 = 7'd52,
    OpcodeFadd = 7'd53,
    OpcodeFsub = 7'd54,
    OpcodeFmul = 7'd55,
    OpcodeFma = 7'd56,
    OpcodeFmin = 7'd57,
    OpcodeFmax = 7'd58,
    OpcodeFlt = 7'd59,
    OpcodeFle = 7'd60,
    OpcodeFeq = 7'd61,
    OpcodeFdiv = 7'd62,
    OpcodeFsqrt = 7'd64,
    OpcodeCvtF32I32 = 7'd65,
    OpcodeCvtI32F32 = 7'd66,
    OpcodeCvtF32F16 = 7'd67,
    OpcodeCvtF16F32 = 7'd68,
    OpcodeCvtF32Bf16 = 7'd69,
    OpcodeCvtBf16F32 = 7'd70
  } opcode_e;

  typedef enum logic [1:0] {
    ModeRegister = 2'd0,
    ModeImmediate = 2'd1,
    ModeAddress = 2'd2,
    ModeWordAddress = 2'd3
  } mode_e;

  typedef enum logic [3:0] {
    KindIllegal = 4'd0,
    KindAlu = 4'd1,
    KindRequant = 4'd2,
    KindDivide = 4'd3,
    KindSharedLoad = 4'd4,
    KindSharedStore = 4'd5,
    KindLoad = 4'd6,
    KindStore = 4'd7,
    KindFence = 4'd8,
    KindIf = 4'd9,
    KindElse = 4'd10,
    KindEnd = 4'd11,
    KindLoop = 4'd12,
    KindWhile = 4'd13,
    KindBarrier = 4'd14,
    KindExit = 4'd15
  } kind_e;

  typedef enum logic [2:0] {
    FaultNone = 3'd0,
    FaultIllegalInstruction = 3'd1,
    FaultBadAddress = 3'd2,
    FaultWriteToReadOnlyRegister = 3'd3,
    FaultMaskStack = 3'd4,
    FaultBadLaunch = 3'd5,
    FaultBadBase = 3'd6,
    FaultAborted = 3'd7
  } fault_e;

  typedef enum logic [3:0] {
    CauseBusy = 4'd0,
    CauseWriteback = 4'd1,
    CauseLoad = 4'd2,
    CauseQueue = 4'd3,
    CauseStore = 4'd4,
    CauseBanks = 4'd5,
    CauseRequant = 4'd6,
    CauseDivide = 4'd7,
    CauseHazard = 4'd8,
    CauseBranch = 4'd9,
    CauseSwitch = 4'd10,
    CauseBarrier = 4'd11,
    CauseDispatch = 4'd12,
    CauseFetch = 4'd13
  } cause_e;

  typedef struct packed {
    logic [31:0] immediate;
    logic [5:0] d;
    logic [5:0] c;
    logic [5:0] b;
    logic [5:0] a;
    mode_e mode;
    opcode_e opcode;
  } instruction_t;

  typedef struct packed {
    logic [31:0] immediate;
    logic [5:0] d;
    logic [5:0] c;
    logic [5:0] b;
    logic [5:0] a;
    logic [1:0] mode;
    logic [5:0] opcode;
  } encoded_t;

  typedef struct packed {
    logic [31:0] shared_bytes;
    logic [15:0] next_chunks;
    logic [15:0] threads;
    logic [31:0] blocks;
  } header_t;

  typedef struct packed {
    kind_e kind;
    logic [3:0] modes;
    logic [2:0] size;
    logic is_float;
    logic has_d;
    logic has_a;
    logic has_b;
    logic has_c;
  } form_t;

  function automatic form_t form_of(opcode_e opcode);
    case (opcode)
      OpcodeMov: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1010};
      OpcodeAdd: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeSub: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeMul: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeMulhi: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeMad: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1111};
      OpcodeMin: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeMax: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeAbs: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1010};
      OpcodeAnd: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeOr: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeXor: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeShl: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeShr: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeSar: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeLt: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeEq: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeSelect: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1111};
      OpcodeByteI8: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeByteU8: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodePack: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1110};
      OpcodeDotSs: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1111};
      OpcodeDotSu: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1111};
      OpcodeDotUs: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1111};
      OpcodeDotUu: return {KindAlu, 4'b1111, 3'd4, 1'b0, 4'b1111};
      OpcodeRequantI8: return {KindRequant, 4'b0011, 3'd4, 1'b0, 4'b1111};
      OpcodeRequantU8: return {KindRequant, 4'b0011, 3'd4, 1'b0, 4'b1111};
      OpcodeLdsI8: return {KindSharedLoad, 4'b1100, 3'd1, 1'b0, 4'b1010};
      OpcodeLdsU8: return {KindSharedLoad, 4'b1100, 3'd1, 1'b0, 4'b1010};
      OpcodeSts8: return {KindSharedStore, 4'b1100, 3'd1, 1'b0, 4'b0110};
      OpcodeSts32: return {KindSharedStore, 4'b1100, 3'd4, 1'b0, 4'b0110};
      OpcodeLdI8: return {KindLoad, 4'b1100, 3'd1, 1'b0, 4'b1010};
      OpcodeLdU8: return {KindLoad, 4'b1100, 3'd1, 1'b0, 4'b1010};
      OpcodeLd32: return {KindLoad, 4'b1100, 3'd4, 1'b0, 4'b1010};
      OpcodeSt8: return {KindStore, 4'b1100, 3'd1, 1'b0, 4'b0110};
      OpcodeSt32: return {KindStore, 4'b1100, 3'd4, 1'b0, 4'b0110};
      OpcodeReload: return {KindLoad, 4'b0010, 3'd4, 1'b0, 4'b1010};
      OpcodeSpill: return {KindStore, 4'b0010, 3'd4, 1'b0, 4'b0110};
      OpcodeFence: return {KindFence, 4'b0001, 3'd4, 1'b0, 4'b0000};
      OpcodeIfLt: return {KindIf, 4'b0011, 3'd4, 1'b0, 4'b0110};
      OpcodeIfNe: return {KindIf, 4'b0011, 3'd4, 1'b0, 4'b0110};
      OpcodeElse: return {KindElse, 4'b0001, 3'd4, 1'b0, 4'b0000};
      OpcodeEnd: return {KindEnd, 4'b0001, 3'd4, 1'b0, 4'b0000};
      OpcodeLoop: return {KindLoop, 4'b0001, 3'd4, 1'b0, 4'b0000};
      OpcodeWhileLt: return {KindWhile, 4'b0011, 3'd4, 1'b0, 4'b0110};
      OpcodeWhileNe: return {KindWhile, 4'b0011, 3'd4, 1'b0, 4'b0110};
      OpcodeBarrier: return {KindBarrier, 4'b0001, 3'd4, 1'b0, 4'b0000};
      OpcodeExit: return {KindExit, 4'b0001, 3'd4, 1'b0, 4'b0000};
      OpcodeLds16: return {KindSharedLoad, 4'b1100, 3'd2, 1'b0, 4'b1010};
      OpcodeSts16: return {KindSharedStore, 4'b1100, 3'd2, 1'b0, 4'b0110};
      OpcodeLd16: return {KindLoad, 4'b1100, 3'd2, 1'b0, 4'b1010};
      OpcodeSt16: return {KindStore, 4'b1100, 3'd2, 1'b0, 4'b0110};
      OpcodeFadd: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1110};
      OpcodeFsub: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1110};
      OpcodeFmul: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1110};
      OpcodeFma: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1111};
      OpcodeFmin: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1110};
      OpcodeFmax: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1110};
      OpcodeFlt: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1110};
      OpcodeFle: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1110};
      OpcodeFeq: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1110};
      OpcodeFdiv: return {KindDivide, 4'b0011, 3'd4, 1'b1, 4'b1110};
      OpcodeFsqrt: return {KindDivide, 4'b0011, 3'd4, 1'b1, 4'b1010};
      OpcodeCvtF32I32: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1010};
      OpcodeCvtI32F32: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1010};
      OpcodeCvtF32F16: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1010};
      OpcodeCvtF16F32: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1010};
      OpcodeCvtF32Bf16: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1010};
      OpcodeCvtBf16F32: return {KindAlu, 4'b1111, 3'd4, 1'b1, 4'b1010};
      default: return '0;
    endcase
  endfunction

endpackage
