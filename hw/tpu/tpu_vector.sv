// The vector unit: drains the accumulators, and does all arithmetic that is not a matrix product.
// It takes a vector a cycle. One instruction is in the pipeline at a time, so settings need not travel
// with the data and the next instruction sees every result.
module tpu_vector
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Lanes            = 16,
    parameter int unsigned LineBytes        = 64,
    parameter int unsigned EighthBytes      = 32768,
    parameter int unsigned AccumulatorBytes = 32768
) (
    input  logic                      clk_i,
    input  logic                      rst_ni,
    input  logic                      start_i,
    input  job_t                      job_i,
    output logic                      ready_o,
    output logic                      retire_o,
    output report_t                   report_o,
    output logic                      operand_read_o,
    output logic                      resident_read_o,
    output logic    [           31:0] read_address_o,
    input  logic    [8*LineBytes-1:0] operand_line_i,
    input  logic    [8*LineBytes-1:0] resident_line_i,
    output logic                      acc_read_o,
    output logic    [           19:0] acc_read_address_o,
    input  logic    [   32*Lanes-1:0] acc_read_data_i,
    output logic                      write_o,
    output bank_e                     write_bank_o,
    output logic    [           19:0] write_address_o,
    output logic    [            3:0] write_strobe_o,
    output logic    [   32*Lanes-1:0] write_data_o
);

  // The cycles from a read in the scratchpad to the write of its result: the read, the stream, then the lanes.
  localparam int unsigned Stages = VectorLatency;

  // ---- Generate addresses ----

  vector_t job_q, next_job;
  logic [31:0] word_q;
  logic [2:0] channel_axis_q;
  logic active_q, issuing_q, bias_due_q, scale_due_q;
  logic [$clog2(Lanes)-1:0] lane_q;
  logic reads_channel, steps, reads_stream, in_padding, ends_reduction, emits, ends_job, unused_fields;
  logic [19:0] read_address, write_address;
  streams_t addresses;
  logic [Axes:0] wraps;
  axis_mask_t first, last;

  assign next_job = job_i.body[$bits(vector_t)-1:0];
  assign reads_channel = issuing_q && (bias_due_q || scale_due_q);
  assign steps = issuing_q && !reads_channel;
  assign in_padding = job_q.bounded && !inside_window(job_q.bounds, addresses.position);
  assign reads_stream = steps && !in_padding &&
      (job_q.from_stream || job_q.other == OperandSourceStream || job_q.scale_from == ScaleSourceStream);
  assign ends_reduction = steps && wraps[3'(job_q.reduce_axes)];
  assign emits = ends_reduction && (!job_q.cross_lane || last[3'(job_q.reduce_axes)]);
  assign ends_job = steps && wraps[Axes];
  assign ready_o = !active_q || retire_o;
  assign operand_read_o = reads_channel || (reads_stream && job_q.stream_bank == BankOperand);
  assign resident_read_o = reads_stream && job_q.stream_bank == BankResident;
  assign read_address = !reads_channel ? addresses.a : bias_due_q ? addresses.b : addresses.b + job_q.scale[19:0];
  assign read_address_o = 32'(read_address);
  assign write_address = job_q.output_bank == BankAccumulator ? addresses.c : addresses.d;
  assign unused_fields = ^job_i.body[BodyBits-1:$bits(vector_t)];

  tpu_address_generator u_address_generator (
      .clk_i,
      .start_i,
      .loop_nest_i(job_i.loop_nest),
      .step_i     (steps),
      .addresses_o(addresses),
      .first_o    (first),
      .last_o     (last),
      .wraps_o    (wraps)
  );

  always_ff @(posedge clk_i) begin
    active_q  <= rst_ni && (start_i || !ready_o);
    issuing_q <= rst_ni && (start_i || (issuing_q && !ends_job));
    if (start_i) begin
      job_q          <= next_job;
      word_q         <= job_i.word;
      channel_axis_q <= job_i.axis_count == 0 ? '0 : job_i.axis_count - 1'b1;
      bias_due_q     <= next_job.bias;
      scale_due_q    <= next_job.scale_from == ScaleSourceChannel;
      lane_q         <= '0;
    end else if (reads_channel) begin
      bias_due_q  <= 1'b0;
      scale_due_q <= scale_due_q && bias_due_q;
    end else if (steps) begin
      if (all_below(last, channel_axis_q)) begin
        bias_due_q  <= job_q.bias;
        scale_due_q <= job_q.scale_from == ScaleSourceChannel;
      end
      if (ends_reduction) lane_q <= emits ? '0 : lane_q + 1'b1;
    end
  end

  always_comb begin
    int unsigned read_size, read_bytes, write_bytes;
    read_size = reads_channel ? 4 * Lanes : (job_q.element == ElementI32 ? 4 : 1) * (job_q.splat ? 1 : Lanes);
    read_bytes = (resident_read_o ? ResidentEighths : OperandEighths) * EighthBytes;
    case (job_q.output_bank)
      BankAccumulator: write_bytes = job_q.narrow ? 0 : AccumulatorBytes;
      BankResult:      write_bytes = ResultEighths * EighthBytes;
      BankResident:    write_bytes = ResidentEighths * EighthBytes;
      default:         write_bytes = 0;
    endcase
    report_o = '{fault: FaultNone, word: word_q};
    if (issuing_q) begin
      if (write_bytes == 0 || !(job_q.stream_bank inside {BankOperand, BankResident}) || job_q.op > AluRequantAdd ||
          job_q.element > ElementU8 || job_q.reduction > ReductionMax || job_q.other > OperandSourceSame)
        report_o.fault = FaultIllegalInstruction;
      else if (((reads_channel || reads_stream) && bad_access(read_address, read_size, read_bytes)) ||
               (emits && !job_q.from_stream && bad_access(addresses.c, 4 * Lanes, AccumulatorBytes)) ||
               (emits && bad_access(write_address, job_q.narrow ? Lanes : 4 * Lanes, write_bytes)))
        report_o.fault = FaultBadAddress;
    end
  end

  // ---- Read and reduce ----

  // Bit n of each flag belongs to the step that began n + 1 cycles ago.
  logic [Stages-1:0] emits_q, ends_job_q;
  logic [1:0] is_bias_q, is_scale_q, ends_reduction_q;
  logic [1:0][$clog2(Lanes)-1:0] lanes_q;
  logic [1:0][19:0] acc_address_q;
  logic read_valid_q, from_resident_q, restart_q, is_channel;
  logic [19:0] read_address_q;
  logic [Lanes-1:0] lane_mask_q;
  lane_t [Lanes-1:0] reduced, stream;

  assign is_channel = is_bias_q[0] || is_scale_q[0];
  assign retire_o = ends_job_q[Stages-1];
  // The accumulator row is read late, so that it arrives with the reduced stream.
  assign acc_read_o = emits_q[1] && !job_q.from_stream;
  assign acc_read_address_o = acc_address_q[1];

  always_ff @(posedge clk_i) begin
    emits_q          <= rst_ni ? {emits_q[Stages-2:0], emits} : '0;
    ends_job_q       <= rst_ni ? {ends_job_q[Stages-2:0], ends_job} : '0;
    is_bias_q        <= {is_bias_q[0], reads_channel && bias_due_q};
    is_scale_q       <= {is_scale_q[0], reads_channel && !bias_due_q};
    ends_reduction_q <= {ends_reduction_q[0], ends_reduction};
    lanes_q          <= {lanes_q[0], lane_q};
    acc_address_q    <= {acc_address_q[0], addresses.c};
    read_valid_q     <= reads_channel || reads_stream || (steps && in_padding);
    from_resident_q  <= resident_read_o;
    restart_q        <= reads_channel || job_q.reduction == ReductionNone ||
        all_below(first, 3'(job_q.reduce_axes));
    read_address_q   <= read_address;
    lane_mask_q      <= reads_channel ? '1 : in_padding ? '0 : {Lanes{1'b1}} >> (last[0] ? job_q.masked_lanes : '0);
  end

  tpu_vector_stream #(
      .Lanes    (Lanes),
      .LineBytes(LineBytes)
  ) u_stream (
      .clk_i,
      .reduction_i (job_q.reduction),
      .cross_lane_i(job_q.cross_lane),
      .fill_i      (job_q.fill),
      .valid_i     (read_valid_q),
      .line_i      (from_resident_q ? resident_line_i : operand_line_i),
      .address_i   (read_address_q),
      .element_i   (is_channel ? ElementI32 : job_q.element),
      .splat_i     (job_q.splat && !is_channel),
      .lane_mask_i (lane_mask_q),
      .restart_i   (restart_q),
      .reduced_o   (reduced),
      .pass_i      (ends_reduction_q[1]),
      .lane_i      (lanes_q[1]),
      .stream_o    (stream)
  );

  // ---- Compute and write ----

  logic [32*Lanes-1:0] wide;
  logic [ 8*Lanes-1:0] narrow;

  for (genvar lane = 0; lane < Lanes; lane++) begin : g_lane
    lane_t bias_q, result;
    logic [30:0] scale_q;

    always_ff @(posedge clk_i) begin
      if (is_bias_q[1]) bias_q <= reduced[lane];
      if (is_scale_q[1]) scale_q <= reduced[lane][30:0];
    end

    tpu_vector_lane u_lane (
        .clk_i,
        .job_i          (job_q),
        .valid_i        (emits_q[5:2]),
        .stream_i       (stream[lane]),
        .accumulator_i  (acc_read_data_i[32*lane+:32]),
        .bias_i         (bias_q),
        .channel_scale_i(scale_q),
        .result_o       (result)
    );

    assign wide[32*lane+:32] = result;
    assign narrow[8*lane+:8] = result[7:0];
  end

  delay_line #(
      .Width (20),
      .Cycles(Stages)
  ) u_write_address (
      .clk_i,
      .enable_i(active_q),
      .data_i  (write_address),
      .data_o  (write_address_o)
  );

  assign write_o = emits_q[Stages-1];
  assign write_bank_o = job_q.output_bank;
  assign write_strobe_o = job_q.narrow ? 4'b0001 << (32'(write_address_o) / Lanes % 4) : 4'b1111;
  assign write_data_o = job_q.narrow ? {4{narrow}} : wide;

endmodule
