// Types and helpers that the core's units share.
package tpu_pkg;
  import tpu_isa_pkg::*;

  localparam int unsigned ChipAddressBits = 20;

  typedef logic [Axes-1:0] axis_mask_t;
  typedef logic signed [OperandBits-1:0] operand_t;
  typedef logic signed [31:0] lane_t;

  // The identity of float addition, as +0 + -0 is +0.
  localparam lane_t MinusZero = 32'h8000_0000;

  // An operand and a product inside the array. The simulator holds the same values in machine words, since extending
  // their signs in each element would take half of its time.
`ifndef SYNTHESIS
  typedef logic signed [31:0] factor_t;
  typedef logic signed [31:0] product_t;
`else
  typedef operand_t factor_t;
  typedef logic signed [2*OperandBits-1:0] product_t;
`endif

  // A bit for each stage of a vector lane but the first: whether its input is valid, and uses a given unit of the lane.
  typedef logic [LaneLatency-1:1] lane_stages_t;
  typedef struct packed {
    lane_stages_t lane;
    lane_stages_t widener;
    lane_stages_t multiplier;
    lane_stages_t function_unit;
    lane_stages_t multiply_add;
  } lane_uses_t;

  // The loop nest that an address generator runs. An axis's tag is its trip count minus one, and its streams are
  // the address increments for a step along that axis.
  typedef struct packed {
    address_word_t [Axes-1:0] axes;
    streams_t                 base;
  } loop_nest_t;

  // An instruction on its way to a unit, with the loop counters already added into its base addresses.
  typedef struct packed {
    logic [2:0]          axis_count;
    logic [BodyBits-1:0] body;
    logic [31:0]         word;
    loop_nest_t          loop_nest;
  } job_t;

  // An instruction count for each unit, or the ticket of one instruction of each: the count of those before it.
  typedef logic [Units-1:0][31:0] tickets_t;

  // The units that a job waits for, and the last instruction of each that has to finish.
  typedef struct packed {
    logic [Units-1:0] units;
    tickets_t         tickets;
  } waits_t;

  // An instruction word, and its place in a page. The extra bit shows that the program ran off the page's end.
  typedef logic [8*WordBytes-1:0] code_t;
  typedef logic [$clog2(PageWords):0] pc_t;

  // The parts of a job's encoding, in order.
  typedef enum logic [2:0] {
    PartHead,
    PartExtra,
    PartBase,
    PartTerm,
    PartAxis
  } part_e;

  // A unit's fault in this cycle, and the word address in memory of the instruction that caused it.
  typedef struct packed {
    fault_e      fault;
    logic [31:0] word;
  } report_t;

  // A request at a port of tpu_memories. The address counts bytes from the start of the bank.
  typedef struct packed {
    logic        valid;
    bank_e       bank;
    logic [19:0] address;
  } access_t;

  // What the matrix unit does with a row's sums: it shifts them left by `limbs` bytes, and adds them at `address`.
  typedef struct packed {
    logic [19:0] address;
    logic [2:0]  limbs;
    logic        overwrite;
  } matrix_sum_t;

  // The control that travels with one step of the matrix unit.
  typedef struct packed {
    // The activations: one vector, or one for each row of a depthwise window.
    logic [DepthwiseRows-1:0]       rows;
    logic [DepthwiseRows-1:0]       in_padding;
    bank_e                          lhs_bank;
    logic [DepthwiseRows-1:0][19:0] lhs_addresses;
    operand_format_t                lhs_format;
    operand_t                       fill;
    logic [5:0]                     masked_lanes;
    logic                           depthwise;
    // One vector of weights.
    logic                           weights;
    logic                           zero_weights;
    logic                           new_tile;
    logic                           transposed;
    bank_e                          rhs_bank;
    logic [19:0]                    rhs_address;
    operand_format_t                rhs_format;
    // The sums.
    logic                           emits;
    matrix_sum_t                    sum;
  } matrix_step_t;

  // A write of the index bank. An entry is an offset in memory: an index times the pitch of its rows.
  typedef logic [$clog2(IndexBytes/4)-1:0] index_entry_t;

  typedef struct packed {
    logic         valid;
    index_entry_t entry;
    logic [31:0]  offset;
  } offset_write_t;

  // Where the bytes of one beat of a transfer go: tpu_beat_splitter computes this for tpu_realigner.
  typedef struct packed {
    logic [31:0] address;
    logic        is_empty;
    logic [5:0]  first_byte;
    logic [5:0]  last_byte;
    logic [5:0]  rotation;
    logic        whole_run;
    logic        ends_job;
  } placement_t;

  // Tickets wrap, so their difference is what counts.
  function automatic logic has_finished(logic [31:0] ticket, logic [31:0] finished);
    return $signed(ticket - finished) < 0;
  endfunction

  function automatic streams_t add_streams(streams_t left, streams_t right);
    return '{
        position: left.position + right.position,
        a: left.a + right.a,
        b: left.b + right.b,
        c: left.c + right.c,
        d: left.d + right.d
    };
  endfunction

  function automatic logic in_scratchpad(bank_e bank);
    return 32'(bank) < ScratchpadBanks;
  endfunction

  // The bytes that an address in `bank` can reach. In the scratchpad, it runs on through the banks that follow.
  function automatic int unsigned bank_bytes(bank_e bank, int unsigned scratchpad_bank_bytes);
    bank_bytes = bank == BankCode ? PageWords * WordBytes : 0;
    for (int number = 0; number < ScratchpadBanks; number++) begin
      if (int'(bank) == number) bank_bytes = (ScratchpadBanks - number) * scratchpad_bank_bytes;
    end
  endfunction

  // Whether `flags` is set for each of the first `count` axes.
  function automatic logic all_below(axis_mask_t flags, logic [2:0] count);
    return &(flags | ({Axes{1'b1}} << count));
  endfunction

  function automatic logic inside_window(window_t bounds, logic [31:0] position);
    return position[15:0] >= bounds.x_low && position[15:0] < bounds.x_high &&
        position[31:16] >= bounds.y_low && position[31:16] < bounds.y_high;
  endfunction

  // Whether an access of `size` bytes, a power of two, is misaligned or past the end of its bank.
  function automatic logic bad_access(logic [19:0] address, int unsigned size, int unsigned capacity);
    return (32'(address) & (size - 1)) != 0 || 32'(address) >= capacity;
  endfunction

endpackage
