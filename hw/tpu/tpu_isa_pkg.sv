// Generated from dialects/tpu/isa.py by `make isa`. Do not edit.
package tpu_isa_pkg;

  localparam int unsigned WordBytes = 16;
  localparam int unsigned BodyBits = 466;
  localparam int unsigned PageWords = 512;
  localparam int unsigned Axes = 6;
  localparam int unsigned Counters = 16;
  localparam int unsigned QueueDepth = 8;
  localparam int unsigned StoreQueueDepth = 16;
  localparam int unsigned IndexBytes = 1024;
  localparam int unsigned OperandBits = 9;
  localparam int unsigned VectorSources = 4;
  localparam int unsigned TableBytes = 256;
  localparam int unsigned Units = 4;
  localparam int unsigned ScratchpadBanks = 8;
  localparam int unsigned DepthwiseRows = 4;

  localparam int unsigned TakenLatency = 2;
  localparam int unsigned ExitLatency = 4;
  localparam int unsigned SwapLatency = 3;
  localparam int unsigned DecodeLatency = 2;
  localparam int unsigned QueueLatency = 2;
  localparam int unsigned RestartLatency = 2;
  localparam int unsigned WakeLatency = 2;
  localparam int unsigned ReadLatency = 4;
  localparam int unsigned SumsReadLatency = 3;
  localparam int unsigned SplitLatency = 4;
  localparam int unsigned LoadLatency = 7;
  localparam int unsigned StoreLatency = 12;
  localparam int unsigned MatrixIssueLatency = 2;
  localparam int unsigned FormatLatency = 2;
  localparam int unsigned ArrayLatency = 1;
  localparam int unsigned MatrixLatency = 8;
  localparam int unsigned LaneLogicLatency = 2;
  localparam int unsigned LaneWidenLatency = 3;
  localparam int unsigned LaneScaleLatency = 3;
  localparam int unsigned LaneSumLatency = 7;
  localparam int unsigned LaneNarrowLatency = 3;
  localparam int unsigned LaneClampLatency = 1;
  localparam int unsigned LaneLatency = 19;
  localparam int unsigned VectorLatency = 28;
  localparam int unsigned SlicedIssueLatency = 1;

  localparam int unsigned UnitBodyBits[Units] = '{111, 204, 374, 46};

  localparam int unsigned UnitStreamBits[Units] = '{72, 92, 112, 72};

  typedef enum logic [3:0] {
    OpcodeHalt = 4'd1,
    OpcodeRepeat = 4'd2,
    OpcodeRotate = 4'd3,
    OpcodeSwap = 4'd4,
    OpcodeLoad = 4'd8,
    OpcodeMatrix = 4'd9,
    OpcodeVector = 4'd10,
    OpcodeStore = 4'd11
  } opcode_e;

  typedef enum logic [1:0] {
    UnitLoad = 2'd0,
    UnitMatrix = 2'd1,
    UnitVector = 2'd2,
    UnitStore = 2'd3
  } unit_e;

  typedef enum logic [2:0] {
    FaultNone = 3'd0,
    FaultIllegalInstruction = 3'd1,
    FaultBadAddress = 3'd2,
    FaultPortConflict = 3'd3,
    FaultBadIndex = 3'd4,
    FaultBadBase = 3'd5,
    FaultAborted = 3'd6
  } fault_e;

  typedef enum logic [3:0] {
    CauseBusy = 4'd0,
    CauseWeights = 4'd1,
    CauseLoad = 4'd2,
    CauseVector = 4'd3,
    CauseDrain = 4'd4,
    CauseFetch = 4'd5,
    CauseStore = 4'd6,
    CauseIssue = 4'd7
  } cause_e;

  typedef enum logic [3:0] {
    OutcomeLess = 4'd1,
    OutcomeEqual = 4'd2,
    OutcomeGreater = 4'd4,
    OutcomeUnordered = 4'd8
  } outcome_e;

  typedef enum logic [3:0] {
    LogicNone = 4'd0,
    LogicAdd = 4'd1,
    LogicSub = 4'd2,
    LogicSubFrom = 4'd3,
    LogicAbs = 4'd4,
    LogicAnd = 4'd5,
    LogicOr = 4'd6,
    LogicXor = 4'd7,
    LogicMin = 4'd8,
    LogicMax = 4'd9,
    LogicSelect = 4'd10,
    LogicSignificand = 4'd11,
    LogicFmin = 4'd12,
    LogicFmax = 4'd13,
    LogicFselect = 4'd14,
    LogicQuotient = 4'd15
  } logic_e;

  typedef enum logic [1:0] {
    WidenNone = 2'd0,
    WidenI32 = 2'd1,
    WidenF16 = 2'd2,
    WidenBf16 = 2'd3
  } widen_e;

  typedef enum logic [2:0] {
    ScaleNone = 3'd0,
    ScaleMul = 3'd1,
    ScaleFmul = 3'd2,
    ScaleExp = 3'd4,
    ScaleReciprocal = 3'd5,
    ScaleRsqrt = 3'd6
  } scale_e;

  typedef enum logic [3:0] {
    SumNone = 4'd0,
    SumAdd = 4'd1,
    SumFadd = 4'd2,
    SumFsub = 4'd3,
    SumFsubFrom = 4'd4,
    SumFmul = 4'd5,
    SumFma = 4'd6,
    SumRemainder = 4'd7,
    SumFmaOnto = 4'd8
  } sum_e;

  typedef enum logic [2:0] {
    NarrowNone = 3'd0,
    NarrowShr = 3'd1,
    NarrowNearest = 3'd2,
    NarrowTruncate = 3'd3,
    NarrowF16 = 3'd4,
    NarrowBf16 = 3'd5
  } narrow_e;

  typedef enum logic [1:0] {
    WrapNone = 2'd0,
    WrapI8 = 2'd1,
    WrapU8 = 2'd2,
    WrapI4 = 2'd3
  } wrap_e;

  typedef enum logic [1:0] {
    ElementWord = 2'd0,
    ElementI8 = 2'd1,
    ElementU8 = 2'd2,
    ElementHalf = 2'd3
  } element_e;

  typedef enum logic [3:0] {
    BankB0 = 4'd0,
    BankB1 = 4'd1,
    BankB2 = 4'd2,
    BankB3 = 4'd3,
    BankB4 = 4'd4,
    BankB5 = 4'd5,
    BankB6 = 4'd6,
    BankB7 = 4'd7,
    BankAccumulator = 4'd8,
    BankCode = 4'd9,
    BankMemory = 4'd10,
    BankIndex = 4'd11
  } bank_e;

  typedef enum logic [2:0] {
    FeedZero = 3'd0,
    FeedImmediate0 = 3'd1,
    FeedImmediate1 = 3'd2,
    FeedImmediate2 = 3'd3,
    FeedSource0 = 3'd4,
    FeedSource1 = 3'd5,
    FeedSource2 = 3'd6,
    FeedSource3 = 3'd7
  } feed_e;

  typedef enum logic [1:0] {
    LookupNone = 2'd0,
    LookupI8 = 2'd1,
    LookupU8 = 2'd2,
    LookupFill = 2'd3
  } lookup_e;

  typedef enum logic [1:0] {
    ReductionNone = 2'd0,
    ReductionSum = 2'd1,
    ReductionMax = 2'd2,
    ReductionFmax = 2'd3
  } reduction_e;

  typedef struct packed {
    logic [31:0] waits;
    logic [2:0] axes;
    logic [4:0] terms;
    logic [1:0] extra_words;
    logic [3:0] opcode;
  } header_t;

  typedef struct packed {
    logic [19:0] d;
    logic [19:0] c;
    logic [19:0] b;
    logic [19:0] a;
    logic [31:0] position;
  } streams_t;

  typedef struct packed {
    logic [15:0] tag;
    streams_t streams;
  } address_word_t;

  typedef struct packed {
    logic [31:0] zero;
    logic [31:0] high;
    logic [31:0] low;
    wrap_e wrap;
    logic clamp;
    logic [4:0] shift;
    narrow_e narrow;
    sum_e sum;
    scale_e scale;
    widen_e widen;
    logic [3:0] outcomes;
    logic_e logic_op;
  } lane_control_t;

  typedef struct packed {
    logic [8:0] offset;
    logic is_signed;
    logic [1:0] limb;
    logic wide;
  } operand_format_t;

  typedef struct packed {
    logic [15:0] y_high;
    logic [15:0] y_low;
    logic [15:0] x_high;
    logic [15:0] x_low;
  } window_t;

  typedef struct packed {
    logic alone;
    logic [2:0] held;
    logic splat;
    element_e element;
  } read_t;

  typedef struct packed {
    logic [9:0] target;
    logic [31:0] count;
    logic [3:0] counter;
  } repeat_t;

  typedef struct packed {
    logic indexed;
    logic [19:0] beats;
    logic [20:0] run;
    bank_e bank;
  } transfer_t;

  typedef struct packed {
    logic [31:0] pitch;
    logic [31:0] rows;
    logic is_signed;
    logic indexed;
    logic [19:0] beats;
    logic [20:0] run;
    bank_e bank;
  } load_t;

  typedef struct packed {
    logic [15:0] window_row_step;
    logic [19:0] rhs_row_pitch;
    logic [19:0] lhs_row_pitch;
    logic [3:0] filter_columns;
    logic [2:0] filter_rows;
    logic depthwise;
    window_t bounds;
    logic [8:0] fill;
    logic bounded;
    logic transposed;
    logic [19:0] rhs_pitch;
    operand_format_t rhs_format;
    operand_format_t lhs_format;
    bank_e rhs_bank;
    bank_e lhs_bank;
    logic [5:0] masked_lanes;
    logic accumulate;
    logic [1:0] reduce_axes;
    logic [1:0] row_axes;
  } matrix_t;

  typedef struct packed {
    window_t bounds;
    logic [31:0] immediate2;
    lane_control_t lane;
    logic [31:0] immediate1;
    logic [31:0] immediate0;
    logic bounded;
    logic [2:0] fold;
    logic from_zero;
    read_t read3;
    bank_e bank3;
    read_t read2;
    bank_e bank2;
    logic [4:0] masked_lanes;
    logic cross_lane;
    logic [2:0] inner_axes;
    reduction_e reduction;
    read_t read1;
    bank_e bank1;
    read_t read0;
    bank_e bank0;
    logic [4:0] pause;
    logic [4:0] delay;
    lookup_e lookup;
    element_e output_element;
    bank_e output_bank;
    feed_e d;
    feed_e c;
    feed_e b;
    feed_e a;
  } vector_t;

endpackage
