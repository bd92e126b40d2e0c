// The vector unit: drains the accumulators, and does all arithmetic that is not a matrix product, a vector a cycle.
//
//   issue -> read -> widen -> sources (held, or reduced) -> operands -> lanes -> table -> write
//
// Every result takes `VectorLatency` cycles from its step to its write, and each stage's settings travel with the
// data, so instructions follow each other with no gap. Nothing is forwarded or interlocked: the compiler keeps a read
// far enough behind the write that it needs.
//
// A smaller unit has fewer read ports, or passes a vector through fewer lanes, a slice in each of a step's `StepCycles`
// cycles. The latency then counts from the step's last cycle, and a register after the issue stage adds to it.
module tpu_vector
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Lanes            = 16,
    parameter int unsigned StepCycles       = 1,
    parameter int unsigned Ports            = 3,
    parameter int unsigned LineBytes        = 64,
    parameter int unsigned BankBytes        = 32768,
    parameter int unsigned AccumulatorBytes = 32768
) (
    input  logic                                       clk_i,
    input  logic                                       rst_ni,
    input  logic                                       start_i,
    input  job_t                                       job_i,
    output logic                                       ready_next_o,
    output logic                                       retire_o,
    output logic                                       busy_o,
    output report_t                                    report_o,
    output access_t [      Ports-1:0]                  reads_o,
    input  logic    [      Ports-1:0][8*LineBytes-1:0] lines_i,
    output access_t                                    write_o,
    output logic    [            3:0]                  write_strobe_o,
    output logic    [   32*Lanes-1:0]                  write_data_o
);

  // The cycles from a step until it is at the input of each stage.
  localparam int unsigned AtSources = ReadLatency + 1;
  localparam int unsigned AtOperands = AtSources + 1;
  localparam int unsigned AtLanes = AtOperands + 1;
  localparam int unsigned AtTable = AtLanes + LaneLatency;
  localparam int unsigned TreeLevels = $clog2(Lanes);
  localparam int unsigned SliceLanes = Lanes / StepCycles;
  typedef lane_t [Lanes-1:0] vector_data_t;
  typedef lane_t [SliceLanes-1:0] slice_t;

  // Each source has a port of its own, but those past the last port share that one.
  function automatic int unsigned port_of(int unsigned source);
    return source < Ports ? source : Ports - 1;
  endfunction

  localparam int unsigned Port1 = port_of(1), Port2 = port_of(2), Port3 = port_of(3);

  if (AtTable + 2 != VectorLatency || SlicedIssueLatency != 1) begin : g_wrong_latency
    $error("VectorLatency is not the depth of tpu_vector");
  end

  // ---- Issue ----

  typedef struct packed {
    logic [VectorSources-1:0] loads;
    logic [VectorSources-1:0] reads;
    logic                     completes;
    logic                     emits;
    logic                     ends;
  } events_t;

  vector_t issued_job, job;
  logic [31:0] issued_word, word;
  streams_t issued_addresses, addresses;
  events_t issued;
  logic [VectorSources-1:0] loads, reads;
  logic [Lanes-1:0] issued_lanes, live_lanes;
  logic issued_restart, restarts, completes, emits, ends;

  tpu_vector_issue #(
      .Lanes     (Lanes),
      .StepCycles(StepCycles)
  ) u_issue (
      .clk_i,
      .rst_ni,
      .start_i,
      .job_i,
      .ready_next_o,
      .job_o       (issued_job),
      .word_o      (issued_word),
      .addresses_o (issued_addresses),
      .loads_o     (issued.loads),
      .reads_o     (issued.reads),
      .live_lanes_o(issued_lanes),
      .restarts_o  (issued_restart),
      .completes_o (issued.completes),
      .emits_o     (issued.emits),
      .ends_o      (issued.ends)
  );

  if (StepCycles == 1) begin : g_direct
    assign job = issued_job;
    assign word = issued_word;
    assign addresses = issued_addresses;
    assign {live_lanes, restarts} = {issued_lanes, issued_restart};
    assign {loads, reads, completes, emits, ends} = issued;
  end else begin : g_registered
    always_ff @(posedge clk_i) begin
      if (busy_o) begin
        {job, word, addresses} <= {issued_job, issued_word, issued_addresses};
        {live_lanes, restarts} <= {issued_lanes, issued_restart};
      end
      {loads, reads, completes, emits, ends} <= rst_ni ? issued : '0;
    end
  end

  read_t [Ports-1:0] formats;

  always_comb begin
    for (int source = 0; source < VectorSources; source++) begin
      if (source < Ports || loads[source]) begin
        case (source)
          0: {formats[0], reads_o[0]} = {job.read0, reads[0], job.bank0, addresses.a};
          1: {formats[Port1], reads_o[Port1]} = {job.read1, reads[1], job.bank1, addresses.b};
          2: {formats[Port2], reads_o[Port2]} = {job.read2, reads[2], job.bank2, addresses.c};
          default: {formats[Port3], reads_o[Port3]} = {job.read3, reads[3], job.bank3, addresses.position[19:0]};
        endcase
      end
    end
  end

  tpu_vector_check #(
      .Lanes           (Lanes),
      .Ports           (Ports),
      .BankBytes       (BankBytes),
      .AccumulatorBytes(AccumulatorBytes)
  ) u_check (
      .clk_i,
      .rst_ni,
      .enable_i (busy_o),
      .job_i    (job),
      .word_i   (word),
      .loads_i  (loads),
      .reads_i  (reads_o),
      .formats_i(formats),
      .write_i  ({emits, job.output_bank, addresses.d}),
      .report_o
  );

  // A result of the tree enters the lanes late. The instruction's last cycles are idle, so `job` is still its own.
  logic [TreeLevels-1:0] tree_emits_q;
  logic [19:0] tree_address;

  delay_line #(
      .Width (20),
      .Cycles(TreeLevels)
  ) u_tree_address (
      .clk_i,
      .enable_i(busy_o),
      .data_i  (addresses.d),
      .data_o  (tree_address)
  );

  // Bit n of each flag belongs to the step of n + 1 cycles ago.
  logic [AtTable-1:0] results_q;
  logic [AtOperands-1:0] rows_q;
  logic [VectorLatency-2:0] ends_q;
  logic [$clog2(VectorLatency+3)-1:0] jobs_q;

  // This is a cycle before the last write, which still lands before a waiter can start.
  assign retire_o = ends_q[VectorLatency-2];

  always_ff @(posedge clk_i) begin
    if (!rst_ni) begin
      {tree_emits_q, results_q, rows_q, ends_q, jobs_q, busy_o} <= '0;
    end else begin
      tree_emits_q <= {tree_emits_q[TreeLevels-2:0], emits && job.cross_lane};
      results_q    <= {results_q[AtTable-2:0], job.cross_lane ? tree_emits_q[TreeLevels-1] : emits};
      rows_q       <= {rows_q[AtOperands-2:0], completes && job.cross_lane};
      ends_q       <= {ends_q[VectorLatency-3:0], ends};
      busy_o       <= start_i || jobs_q != $bits(jobs_q)'(retire_o);
      if (start_i != retire_o) jobs_q <= start_i ? jobs_q + 1'b1 : jobs_q - 1'b1;
    end
  end

  // ---- Read and widen ----

  for (genvar port = 0; port < Ports; port++) begin : g_port
    logic splat;
    lane_t scalar;
    vector_data_t vector;

    tpu_vector_port #(
        .Lanes    (Lanes),
        .LineBytes(LineBytes)
    ) u_port (
        .clk_i,
        .enable_i (busy_o),
        .valid_i  (reads_o[port].valid),
        .element_i(formats[port].element),
        .splat_i  (formats[port].splat),
        .offset_i (reads_o[port].address[$clog2(LineBytes)-1:0]),
        .line_i   (lines_i[port]),
        .splat_o  (splat),
        .scalar_o (scalar),
        .vector_o (vector)
    );
  end

  // ---- Sources: each has a register, which keeps a held source until its next read ----

  typedef struct packed {
    logic [VectorSources-1:0] loads;
    logic                     partial_is_zero;
    reduction_e               reduction;
    logic                     restarts;
    logic [Lanes-1:0]         live_lanes;
  } source_control_t;

  source_control_t source_control;

  delay_line #(
      .Width ($bits(source_control_t)),
      .Cycles(AtSources)
  ) u_source_control (
      .clk_i,
      .enable_i(busy_o),
      .data_i  ({loads, loads[2] && !reads[2], job.reduction, restarts, live_lanes}),
      .data_o  (source_control)
  );

  typedef struct packed {
    feed_e [3:0]   feeds;
    lane_t [2:0]   immediates;
    logic [2:0]    fold;
    reduction_e    reduction;
    logic          cross_lane;
    logic          emits;
    lane_control_t lane;
  } operand_control_t;

  operand_control_t operand_control;

  delay_line #(
      .Width ($bits(operand_control_t)),
      .Cycles(AtOperands)
  ) u_operand_control (
      .clk_i,
      .enable_i(busy_o),
      .data_i({
        {job.d, job.c, job.b, job.a},
        {job.immediate2, job.immediate1, job.immediate0},
        job.fold,
        job.reduction,
        job.cross_lane,
        emits,
        job.lane
      }),
      .data_o(operand_control)
  );

  vector_data_t running, packed_rows, source1_q, source2_q, source3_q;

  tpu_vector_reducer #(.Lanes(Lanes)) u_reducer (
      .clk_i,
      .rst_ni,
      .valid_i         (source_control.loads[0]),
      .reduction_i     (source_control.reduction),
      .restart_i       (source_control.restarts),
      .live_lanes_i    (source_control.live_lanes),
      .splat_i         (g_port[0].splat),
      .scalar_i        (g_port[0].scalar),
      .vector_i        (g_port[0].vector),
      .running_o       (running),
      .row_i           (rows_q[AtOperands-1]),
      .last_row_i      (operand_control.emits),
      .tree_reduction_i(operand_control.reduction),
      .packed_o        (packed_rows)
  );

  always_ff @(posedge clk_i) begin
    // Both factors of a dot product are masked, as zero times a stale NaN would not be zero.
    if (source_control.loads[1]) begin
      for (int lane = 0; lane < Lanes; lane++) begin
        if (!source_control.live_lanes[lane] && source_control.reduction == ReductionNone) source1_q[lane] <= '0;
        else source1_q[lane] <= g_port[Port1].splat ? g_port[Port1].scalar : g_port[Port1].vector[lane];
      end
    end
    if (source_control.partial_is_zero) source2_q <= {Lanes{MinusZero}};
    else if (source_control.loads[2])
      source2_q <= g_port[Port2].splat ? {Lanes{g_port[Port2].scalar}} : g_port[Port2].vector;
    if (source_control.loads[3])
      source3_q <= g_port[Port3].splat ? {Lanes{g_port[Port3].scalar}} : g_port[Port3].vector;
  end

  // ---- Operands and lanes ----

  slice_t result;
  vector_data_t results;
  lane_control_t lane_control_q;
  // The first lane of the slice that becomes the operands, and whether `result` is a vector's last slice.
  logic [$clog2(Lanes)-1:0] slice;
  logic gathered;

  if (StepCycles == 1) begin : g_whole
    assign {slice, gathered, results} = {{$bits(slice) {1'b0}}, 1'b1, result};
  end else begin : g_sliced
    logic [$clog2(StepCycles)-1:0] entering_q, leaving_q;
    slice_t [StepCycles-2:0] earlier_q;

    assign slice = $bits(slice)'(SliceLanes * entering_q);
    assign gathered = &leaving_q;
    assign results = {result, earlier_q};

    always_ff @(posedge clk_i) begin
      entering_q <= rst_ni && results_q[AtOperands-1] ? entering_q + 1'b1 : '0;
      leaving_q  <= rst_ni && results_q[AtTable-1] ? leaving_q + 1'b1 : '0;
      earlier_q  <= results[Lanes-1:SliceLanes];
      if (rst_ni) slices_are_consecutive : assert (results_q[AtOperands-1] || entering_q == 0);
    end
  end

  always_ff @(posedge clk_i) if (results_q[AtOperands-1]) lane_control_q <= operand_control.lane;

  for (genvar operand = 0; operand < 4; operand++) begin : g_operand
    slice_t value_q;

    always_ff @(posedge clk_i) begin
      if (results_q[AtOperands-1]) begin
        if (operand == 1 && operand_control.fold != 0) begin
          for (int lane = 0; lane < SliceLanes; lane++)
            value_q[lane] <= running[32'(slice)|lane|Lanes>>operand_control.fold];
        end else begin
          case (operand_control.feeds[operand])
            FeedImmediate0: value_q <= {SliceLanes{operand_control.immediates[0]}};
            FeedImmediate1: value_q <= {SliceLanes{operand_control.immediates[1]}};
            FeedImmediate2: value_q <= {SliceLanes{operand_control.immediates[2]}};
            FeedSource0:
            value_q <= operand_control.cross_lane ? packed_rows[slice+:SliceLanes] : running[slice+:SliceLanes];
            FeedSource1:    value_q <= source1_q[slice+:SliceLanes];
            FeedSource2:    value_q <= source2_q[slice+:SliceLanes];
            FeedSource3:    value_q <= source3_q[slice+:SliceLanes];
            default:        value_q <= '0;
          endcase
        end
      end
    end
  end

  tpu_lanes #(.Lanes(SliceLanes)) u_lanes (
      .clk_i,
      .rst_ni,
      .valid_i  (results_q[AtLanes-1]),
      .control_i(lane_control_q),
      .a_i      (g_operand[0].value_q),
      .b_i      (g_operand[1].value_q),
      .c_i      (g_operand[2].value_q),
      .d_i      (g_operand[3].value_q),
      .result_o (result)
  );

  // ---- Table and write ----

  typedef struct packed {
    bank_e       bank;
    logic [19:0] address;
    element_e    element;
    lookup_e     lookup;
  } write_control_t;

  write_control_t write_control;

  delay_line #(
      .Width ($bits(write_control_t)),
      .Cycles(AtTable)
  ) u_write_control (
      .clk_i,
      .enable_i(busy_o),
      .data_i  ({job.output_bank, job.cross_lane ? tree_address : addresses.d, job.output_element, job.lookup}),
      .data_o  (write_control)
  );

  tpu_vector_write #(.Lanes(Lanes)) u_write (
      .clk_i,
      .rst_ni,
      .write_i  ({results_q[AtTable-1] && gathered, write_control.bank, write_control.address}),
      .element_i(write_control.element),
      .lookup_i (write_control.lookup),
      .data_i   (results),
      .write_o,
      .strobe_o (write_strobe_o),
      .data_o   (write_data_o)
  );

  always_ff @(posedge clk_i) begin
    // The delay lines move only while the unit is busy.
    if (rst_ni && !busy_o) assert (results_q == 0 && ends_q == 0 && loads == 0);
    if (rst_ni && !job.cross_lane) assert (tree_emits_q == 0);
  end

endmodule
