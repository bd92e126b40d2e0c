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
    output access_t [VectorReads-1:0] reads_o,
    input  logic    [VectorReads-1:0][8*LineBytes-1:0] lines_i,
    output access_t                   write_o,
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
  assign reads_o[0] = '{
          valid: reads_channel || reads_stream,
          bank: reads_channel ? job_q.channel_bank : job_q.stream_bank,
          address: read_address
      };
  assign read_address = !reads_channel ? addresses.a : bias_due_q ? addresses.b : addresses.b + job_q.scale[19:0];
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
    read_bytes = in_scratchpad(reads_o[0].bank) ? bank_bytes(reads_o[0].bank, EighthBytes) : 0;
    if (job_q.output_bank == BankAccumulator) write_bytes = job_q.narrow ? 0 : AccumulatorBytes;
    else write_bytes = in_scratchpad(job_q.output_bank) ? bank_bytes(job_q.output_bank, EighthBytes) : 0;
    report_o = '{fault: FaultNone, word: word_q};
    if (issuing_q) begin
      if (write_bytes == 0 || (reads_o[0].valid && read_bytes == 0) || job_q.op > AluRequantAdd ||
          job_q.element > ElementU8 || job_q.reduction > ReductionMax || job_q.other > OperandSourceSame)
        report_o.fault = FaultIllegalInstruction;
      else if (((reads_channel || reads_stream) && bad_access(read_address, read_size, read_bytes)) ||
               (emits && !job_q.from_stream && bad_access(addresses.c, 4 * Lanes, AccumulatorBytes)) ||
               (emits && bad_access(write_address, job_q.narrow ? Lanes : 4 * Lanes, write_bytes)))
        report_o.fault = FaultBadAddress;
    end
  end

  // ---- Read and reduce ----

  localparam int unsigned Read = ReadLatency;

  // Bit n of each flag belongs to the step that began n + 1 cycles ago.
  logic [Stages-1:0] emits_q, ends_job_q;
  logic [Read:0] is_bias_q, is_scale_q, ends_reduction_q;
  logic [Read:0][$clog2(Lanes)-1:0] lanes_q;
  logic [1:0][19:0] acc_address_q;
  logic [Read-1:0] read_valid_q, restart_q;
  logic [Read-1:0][19:0] read_address_q;
  logic [Read-1:0][Lanes-1:0] lane_mask_q;
  logic [19:0] write_address_q;
  logic is_channel, unused_line;
  lane_t [Lanes-1:0] reduced, stream;

  assign is_channel = is_bias_q[Read-1] || is_scale_q[Read-1];
  assign retire_o = ends_job_q[Stages-1];
  // The accumulator row is read late, so that it arrives with the reduced stream.
  assign reads_o[1] = '{valid: emits_q[1] && !job_q.from_stream, bank: BankAccumulator, address: acc_address_q[1]};
  assign unused_line = ^lines_i[1];

  always_ff @(posedge clk_i) begin
    emits_q <= rst_ni ? {emits_q[Stages-2:0], emits} : '0;
    ends_job_q <= rst_ni ? {ends_job_q[Stages-2:0], ends_job} : '0;
    is_bias_q <= {is_bias_q[Read-1:0], reads_channel && bias_due_q};
    is_scale_q <= {is_scale_q[Read-1:0], reads_channel && !bias_due_q};
    ends_reduction_q <= {ends_reduction_q[Read-1:0], ends_reduction};
    lanes_q <= {lanes_q[Read-1:0], lane_q};
    acc_address_q <= {acc_address_q[0], addresses.c};
    read_valid_q <= {read_valid_q[Read-2:0], reads_channel || reads_stream || (steps && in_padding)};
    restart_q <= {
      restart_q[Read-2:0], reads_channel || job_q.reduction == ReductionNone || all_below(first, 3'(job_q.reduce_axes))
    };
    read_address_q <= {read_address_q[Read-2:0], read_address};
    lane_mask_q <= {
      lane_mask_q[Read-2:0],
      reads_channel ? {Lanes{1'b1}} : in_padding ? {Lanes{1'b0}} : {Lanes{1'b1}} >> (last[0] ? job_q.masked_lanes : '0)
    };
  end

  tpu_vector_stream #(
      .Lanes    (Lanes),
      .LineBytes(LineBytes)
  ) u_stream (
      .clk_i,
      .reduction_i (job_q.reduction),
      .cross_lane_i(job_q.cross_lane),
      .fill_i      (job_q.fill),
      .valid_i     (read_valid_q[Read-1]),
      .line_i      (lines_i[0]),
      .address_i   (read_address_q[Read-1]),
      .element_i   (is_channel ? ElementI32 : job_q.element),
      .splat_i     (job_q.splat && !is_channel),
      .lane_mask_i (lane_mask_q[Read-1]),
      .restart_i   (restart_q[Read-1]),
      .reduced_o   (reduced),
      .pass_i      (ends_reduction_q[Read]),
      .lane_i      (lanes_q[Read]),
      .stream_o    (stream)
  );

  // ---- Compute and write ----

  logic [32*Lanes-1:0] wide;
  logic [ 8*Lanes-1:0] narrow;

  for (genvar lane = 0; lane < Lanes; lane++) begin : g_lane
    lane_t bias_q, result;
    logic [30:0] scale_q;

    always_ff @(posedge clk_i) begin
      if (is_bias_q[Read]) bias_q <= reduced[lane];
      if (is_scale_q[Read]) scale_q <= reduced[lane][30:0];
    end

    tpu_vector_lane u_lane (
        .clk_i,
        .job_i          (job_q),
        .valid_i        (emits_q[Read+1+:4]),
        .stream_i       (stream[lane]),
        .accumulator_i  (lines_i[1][32*lane+:32]),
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
      .data_o  (write_address_q)
  );

  assign write_o = '{valid: emits_q[Stages-1], bank: job_q.output_bank, address: write_address_q};
  assign write_strobe_o = job_q.narrow ? 4'b0001 << (32'(write_address_q) / Lanes % 4) : 4'b1111;
  assign write_data_o = job_q.narrow ? {4{narrow}} : wide;

endmodule
