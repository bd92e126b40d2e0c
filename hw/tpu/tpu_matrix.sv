// The matrix unit: streams rows and weight tiles through the array, and adds its sums into the accumulators.
// A tile takes one cycle for each row, and at least the `Size` cycles that its weights need.
module tpu_matrix
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Size             = 16,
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
    output logic                      busy_o,
    output logic                      takes_row_o,
    output logic                      draining_o,
    output logic                      lhs_read_o,
    output logic                      resident_read_o,
    output logic    [           31:0] lhs_address_o,
    input  logic    [8*LineBytes-1:0] lhs_line_i,
    input  logic    [8*LineBytes-1:0] resident_line_i,
    output logic                      rhs_read_o,
    output logic    [           31:0] rhs_address_o,
    input  logic    [8*LineBytes-1:0] rhs_line_i,
    output logic                      acc_read_o,
    output logic    [           19:0] acc_read_address_o,
    input  logic    [    32*Size-1:0] acc_read_data_i,
    output logic                      acc_write_o,
    output logic    [           19:0] acc_write_address_o,
    output logic    [    32*Size-1:0] acc_write_data_o
);

  localparam int unsigned SumBits = 2 * OperandBits + $clog2(Size);
  // The cycles from a row's read in the scratchpad to the read of the accumulator row that it adds to.
  localparam int unsigned Latency = 2 * Size + MatrixLatency - 1;

  // The control that is pipelined alongside a row while it crosses the array.
  typedef struct packed {
    logic [19:0] address;
    logic [2:0]  limbs;
    logic        overwrite;
  } sideband_t;

  // ---- Generate addresses ----

  matrix_t job_q;
  logic [31:0] word_q;
  logic [$clog2(Size):0] weights_sent_q;
  logic [19:0] weight_offset_q, rhs_address;
  logic rows_sent_q, last_row, ends_tile, ends_job, in_padding, unused_fields;
  streams_t addresses;
  logic [Axes:0] wraps;
  axis_mask_t first, last;

  assign takes_row_o = busy_o && !rows_sent_q;
  assign last_row = wraps[3'(job_q.row_axes)];
  assign ends_tile = busy_o && last_row && 32'(weights_sent_q) >= Size - 1;
  assign ends_job = ends_tile && wraps[Axes];
  assign ready_o = !busy_o || ends_job;
  assign in_padding = job_q.bounded && !inside_window(job_q.bounds, addresses.position);
  assign lhs_read_o = takes_row_o && !in_padding && job_q.lhs_bank == BankLhs;
  assign resident_read_o = takes_row_o && !in_padding && job_q.lhs_bank == BankResident;
  assign lhs_address_o = 32'(addresses.a);
  assign rhs_read_o = busy_o && 32'(weights_sent_q) < Size;
  assign rhs_address = addresses.b + weight_offset_q;
  assign rhs_address_o = 32'(rhs_address);
  assign unused_fields = ^{addresses.d, job_i.axis_count, job_i.body[BodyBits-1:$bits(matrix_t)]};

  tpu_address_generator u_address_generator (
      .clk_i,
      .start_i,
      .loop_nest_i(job_i.loop_nest),
      .step_i     (ends_tile || (busy_o && !last_row)),
      .addresses_o(addresses),
      .first_o    (first),
      .last_o     (last),
      .wraps_o    (wraps)
  );

  always_ff @(posedge clk_i) begin
    busy_o <= rst_ni && (start_i || !ready_o);
    rows_sent_q <= busy_o && last_row && !ends_tile;
    if (!busy_o || ends_tile) begin
      weights_sent_q  <= '0;
      weight_offset_q <= '0;
    end else if (rhs_read_o) begin
      weights_sent_q  <= weights_sent_q + 1'b1;
      weight_offset_q <= weight_offset_q + job_q.rhs_pitch;
    end
    if (start_i) begin
      job_q  <= job_i.body[$bits(matrix_t)-1:0];
      word_q <= job_i.word;
    end
  end

  always_comb begin
    int unsigned lhs_bytes;
    lhs_bytes = (resident_read_o ? ResidentEighths : LhsEighths) * EighthBytes;
    report_o  = '{fault: FaultNone, word: word_q};
    if (busy_o) begin
      if (!(job_q.lhs_bank inside {BankLhs, BankResident})) report_o.fault = FaultIllegalInstruction;
      else if (bad_access(addresses.c, 4 * Size, AccumulatorBytes) ||
               (!in_padding && bad_access(addresses.a, job_q.lhs_format.wide ? 4 * Size : Size, lhs_bytes)) ||
               (rhs_read_o &&
                bad_access(rhs_address, job_q.rhs_format.wide ? 4 * Size : Size, RhsEighths * EighthBytes)))
        report_o.fault = FaultBadAddress;
    end
  end

  // ---- Format operands ----

  logic row_q, weights_q, from_resident_q, in_padding_q;
  logic [1:0] new_tile_q, transposed_q;
  logic [19:0] lhs_address_q, rhs_address_q;
  logic [Size-1:0] lane_mask_q;
  operand_format_t lhs_format_q, rhs_format_q;
  operand_t fill_q;
  operand_t [Size-1:0] activations, weights;

  always_ff @(posedge clk_i) begin
    row_q        <= takes_row_o;
    weights_q    <= rhs_read_o;
    new_tile_q   <= {new_tile_q[0], busy_o && weights_sent_q == 0};
    transposed_q <= {transposed_q[0], job_q.transposed};
    if (busy_o) begin
      from_resident_q <= resident_read_o;
      in_padding_q    <= in_padding;
      lhs_address_q   <= addresses.a;
      rhs_address_q   <= rhs_address;
      lhs_format_q    <= job_q.lhs_format;
      rhs_format_q    <= job_q.rhs_format;
      fill_q          <= job_q.fill;
      lane_mask_q     <= {Size{1'b1}} >> (last[3'(job_q.row_axes)] ? job_q.masked_lanes : '0);
    end
  end

  tpu_operand_formatter #(
      .Lanes    (Size),
      .LineBytes(LineBytes)
  ) u_lhs_formatter (
      .clk_i,
      .valid_i    (row_q),
      .line_i     (from_resident_q ? resident_line_i : lhs_line_i),
      .address_i  (lhs_address_q),
      .format_i   (lhs_format_q),
      .lane_mask_i(lane_mask_q),
      .padding_i  (in_padding_q),
      .fill_i     (fill_q),
      .operands_o (activations)
  );

  tpu_operand_formatter #(
      .Lanes    (Size),
      .LineBytes(LineBytes)
  ) u_rhs_formatter (
      .clk_i,
      .valid_i    (weights_q),
      .line_i     (rhs_line_i),
      .address_i  (rhs_address_q),
      .format_i   (rhs_format_q),
      .lane_mask_i({Size{1'b1}}),
      .padding_i  (1'b0),
      .fill_i     ('0),
      .operands_o (weights)
  );

  // ---- Multiply ----

  logic [Latency:0] rows_in_flight_q, ends_in_flight_q;
  logic [SumBits-1:0] products[Size];
  sideband_t sideband, arriving, arrived_q;

  assign draining_o = rows_in_flight_q != 0;
  assign sideband.address = addresses.c;
  assign sideband.limbs = 3'(job_q.lhs_format.limb) + 3'(job_q.rhs_format.limb);
  assign sideband.overwrite = !job_q.accumulate && all_below(first >> job_q.row_axes, 3'(job_q.reduce_axes));

  always_ff @(posedge clk_i) begin
    rows_in_flight_q <= rst_ni ? {rows_in_flight_q[Latency-1:0], takes_row_o} : '0;
    ends_in_flight_q <= rst_ni ? {ends_in_flight_q[Latency-1:0], ends_job} : '0;
    arrived_q <= arriving;
  end

  delay_line #(
      .Width ($bits(sideband_t)),
      .Cycles(Latency)
  ) u_sideband (
      .clk_i,
      .enable_i(busy_o || draining_o),
      .data_i  (sideband),
      .data_o  (arriving)
  );

  // A tile's first row outlasts its wavefront of weights, so the array can stop when no row is in it.
  tpu_array #(
      .Size   (Size),
      .SumBits(SumBits)
  ) u_array (
      .clk_i,
      .enable_i     (draining_o),
      .activations_i(activations),
      .weights_i    (weights),
      .new_tile_i   (new_tile_q[1]),
      .transposed_i (transposed_q[1]),
      .sums_o       (products)
  );

  // ---- Accumulate ----

  assign acc_read_o = rows_in_flight_q[Latency-1] && !arriving.overwrite;
  assign acc_read_address_o = arriving.address;
  assign acc_write_o = rows_in_flight_q[Latency];
  assign acc_write_address_o = arrived_q.address;
  assign retire_o = ends_in_flight_q[Latency];

  for (genvar lane = 0; lane < Size; lane++) begin : g_accumulate
    assign acc_write_data_o[32*lane+:32] = (arrived_q.overwrite ? '0 : acc_read_data_i[32*lane+:32]) +
        (32'($signed(products[lane])) << {arrived_q.limbs, 3'b000});
  end

endmodule
