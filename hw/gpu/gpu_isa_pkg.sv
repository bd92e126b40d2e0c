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
  localparam int unsigned Zero = 0;
  localparam int unsigned BlockIndex = 5;
  localparam int unsigned ThreadIndex = 6;
  localparam int unsigned GlobalIndex = 7;

  typedef enum logic [5:0] {
    OpcodeMov = 6'd1,
    OpcodeAdd = 6'd2,
    OpcodeSub = 6'd3,
    OpcodeMul = 6'd4,
    OpcodeMulhi = 6'd5,
    OpcodeMad = 6'd6,
    OpcodeMin = 6'd7,
    OpcodeMax = 6'd8,
    OpcodeAbs = 6'd9,
    OpcodeAnd = 6'd10,
    OpcodeOr = 6'd11,
    OpcodeXor = 6'd12,
    OpcodeShl = 6'd13,
    OpcodeShr = 6'd14,
    OpcodeSar = 6'd15,
    OpcodeLt = 6'd16,
    OpcodeEq = 6'd17,
    OpcodeSelect = 6'd18,
    OpcodeByteI8 = 6'd19,
    OpcodeByteU8 = 6'd20,
    OpcodePack = 6'd21,
    OpcodeDotSs = 6'd22,
    OpcodeDotSu = 6'd23,
    OpcodeDotUs = 6'd24,
    OpcodeDotUu = 6'd25,
    OpcodeRequantI8 = 6'd26,
    OpcodeRequantU8 = 6'd27,
    OpcodeLdsI8 = 6'd28,
    OpcodeLdsU8 = 6'd29,
    OpcodeSts8 = 6'd30,
    OpcodeSts32 = 6'd31,
    OpcodeLdI8 = 6'd32,
    OpcodeLdU8 = 6'd33,
    OpcodeLd32 = 6'd34,
    OpcodeSt8 = 6'd35,
    OpcodeSt32 = 6'd36,
    OpcodeReload = 6'd37,
    OpcodeSpill = 6'd38,
    OpcodeFence = 6'd39,
    OpcodeIfLt = 6'd40,
    OpcodeIfNe = 6'd41,
    OpcodeElse = 6'd42,
    OpcodeEnd = 6'd43,
    OpcodeLoop = 6'd44,
    OpcodeWhileLt = 6'd45,
    OpcodeWhileNe = 6'd46,
    OpcodeBarrier = 6'd47,
    OpcodeExit = 6'd48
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
    KindSharedLoad = 4'd3,
    KindSharedStore = 4'd4,
    KindLoad = 4'd5,
    KindStore = 4'd6,
    KindFence = 4'd7,
    KindIf = 4'd8,
    KindElse = 4'd9,
    KindEnd = 4'd10,
    KindLoop = 4'd11,
    KindWhile = 4'd12,
    KindBarrier = 4'd13,
    KindExit = 4'd14
  } kind_e;

  typedef enum logic [2:0] {
    FaultNone = 3'd0,
    FaultIllegalInstruction = 3'd1,
    FaultBadAddress = 3'd2,
    FaultWriteToReadOnlyRegister = 3'd3,
    FaultMaskStack = 3'd4,
    FaultBadLaunch = 3'd5
  } fault_e;

  typedef enum logic [3:0] {
    CauseBusy = 4'd0,
    CauseWriteback = 4'd1,
    CauseLoad = 4'd2,
    CauseQueue = 4'd3,
    CauseStore = 4'd4,
    CauseBanks = 4'd5,
    CauseRequant = 4'd6,
    CauseHazard = 4'd7,
    CauseBranch = 4'd8,
    CauseSwitch = 4'd9,
    CauseBarrier = 4'd10,
    CauseDispatch = 4'd11,
    CauseFetch = 4'd12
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
    logic [31:0] shared_bytes;
    logic [15:0] next_chunks;
    logic [15:0] threads;
    logic [31:0] blocks;
  } header_t;

  typedef struct packed {
    kind_e kind;
    logic [3:0] modes;
    logic is_byte;
    logic has_d;
    logic has_a;
    logic has_b;
    logic has_c;
  } form_t;

  function automatic form_t form_of(opcode_e opcode);
    case (opcode)
      OpcodeMov: return {KindAlu, 4'b1111, 1'b0, 4'b1010};
      OpcodeAdd: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeSub: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeMul: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeMulhi: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeMad: return {KindAlu, 4'b1111, 1'b0, 4'b1111};
      OpcodeMin: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeMax: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeAbs: return {KindAlu, 4'b1111, 1'b0, 4'b1010};
      OpcodeAnd: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeOr: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeXor: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeShl: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeShr: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeSar: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeLt: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeEq: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeSelect: return {KindAlu, 4'b1111, 1'b0, 4'b1111};
      OpcodeByteI8: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeByteU8: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodePack: return {KindAlu, 4'b1111, 1'b0, 4'b1110};
      OpcodeDotSs: return {KindAlu, 4'b1111, 1'b0, 4'b1111};
      OpcodeDotSu: return {KindAlu, 4'b1111, 1'b0, 4'b1111};
      OpcodeDotUs: return {KindAlu, 4'b1111, 1'b0, 4'b1111};
      OpcodeDotUu: return {KindAlu, 4'b1111, 1'b0, 4'b1111};
      OpcodeRequantI8: return {KindRequant, 4'b0011, 1'b0, 4'b1111};
      OpcodeRequantU8: return {KindRequant, 4'b0011, 1'b0, 4'b1111};
      OpcodeLdsI8: return {KindSharedLoad, 4'b1100, 1'b1, 4'b1010};
      OpcodeLdsU8: return {KindSharedLoad, 4'b1100, 1'b1, 4'b1010};
      OpcodeSts8: return {KindSharedStore, 4'b1100, 1'b1, 4'b0110};
      OpcodeSts32: return {KindSharedStore, 4'b1100, 1'b0, 4'b0110};
      OpcodeLdI8: return {KindLoad, 4'b1100, 1'b1, 4'b1010};
      OpcodeLdU8: return {KindLoad, 4'b1100, 1'b1, 4'b1010};
      OpcodeLd32: return {KindLoad, 4'b1100, 1'b0, 4'b1010};
      OpcodeSt8: return {KindStore, 4'b1100, 1'b1, 4'b0110};
      OpcodeSt32: return {KindStore, 4'b1100, 1'b0, 4'b0110};
      OpcodeReload: return {KindLoad, 4'b0010, 1'b0, 4'b1010};
      OpcodeSpill: return {KindStore, 4'b0010, 1'b0, 4'b0110};
      OpcodeFence: return {KindFence, 4'b0001, 1'b0, 4'b0000};
      OpcodeIfLt: return {KindIf, 4'b0011, 1'b0, 4'b0110};
      OpcodeIfNe: return {KindIf, 4'b0011, 1'b0, 4'b0110};
      OpcodeElse: return {KindElse, 4'b0001, 1'b0, 4'b0000};
      OpcodeEnd: return {KindEnd, 4'b0001, 1'b0, 4'b0000};
      OpcodeLoop: return {KindLoop, 4'b0001, 1'b0, 4'b0000};
      OpcodeWhileLt: return {KindWhile, 4'b0011, 1'b0, 4'b0110};
      OpcodeWhileNe: return {KindWhile, 4'b0011, 1'b0, 4'b0110};
      OpcodeBarrier: return {KindBarrier, 4'b0001, 1'b0, 4'b0000};
      OpcodeExit: return {KindExit, 4'b0001, 1'b0, 4'b0000};
      default: return '0;
    endcase
  endfunction

endpackage
