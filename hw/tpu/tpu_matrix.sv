// The matrix unit: streams rows and weight tiles through the array, and adds its sums into the accumulators.
//
//   issue -> read -> format -> array -> shift by the limbs -> add to the accumulator row -> write
//
// Nothing stalls, and each step carries its own control, so instructions follow each other with no gap.
module tpu_matrix
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter  int unsigned Size             = 16,
    parameter  int unsigned LineBytes        = 64,
    parameter  int unsigned BankBytes        = 32768,
    parameter  int unsigned AccumulatorBytes = 32768,
    parameter  bit          Depthwise        = 1'b1,
    localparam int unsigned Columns          = LineBytes / Size
) (
    input  logic                      clk_i,
    input  logic                      rst_ni,
    input  logic                      start_i,
    input  job_t                      job_i,
    output logic                      ready_next_o,
    output logic                      retire_o,
    output report_t                   report_o,
    output logic                      busy_o,
    output logic                      takes_row_o,
    output logic                      draining_o,
    output access_t [    Columns-1:0] lhs_reads_o,
    input  logic    [8*LineBytes-1:0] lhs_line_i,
    output access_t                   rhs_read_o,
    input  logic    [8*LineBytes-1:0] rhs_line_i,
    output access_t                   sums_read_o,
    input  logic    [    32*Size-1:0] sums_i,
    output access_t                   sums_write_o,
    output logic    [    32*Size-1:0] sums_o
);

  localparam int unsigned SumBits = 2 * OperandBits + $clog2(Size);
  // The cycles after a step at which its sums leave the array, its accumulator row is read, and that row is written.
  localparam int unsigned SumCycle = MatrixIssueLatency + ReadLatency + FormatLatency + 2 * Size + ArrayLatency;
  localparam int unsigned WriteCycle = SumCycle + 1;
  localparam int unsigned ReadCycle = WriteCycle - SumsReadLatency;
  localparam int unsigned RetireCycle = 2 * Size + MatrixLatency;

  // ---- Issue ----

  matrix_step_t issued, read;
  logic ends_job, depthwise_enable_q;
  // Bit n of each flag belongs to the step of n cycles ago.
  logic [WriteCycle:1] rows_q;
  logic [RetireCycle:1] ends_job_q;
  logic [WriteCycle:MatrixIssueLatency+1] emits_q;

  tpu_matrix_issue #(
      .Size            (Size),
      .LineBytes       (LineBytes),
      .BankBytes       (BankBytes),
      .AccumulatorBytes(AccumulatorBytes),
      .Depthwise       (Depthwise)
  ) u_issue (
      .clk_i,
      .rst_ni,
      .start_i,
      .job_i,
      .ready_next_o,
      .report_o,
      .busy_o,
      .takes_row_o,
      .ends_job_o(ends_job),
      .lhs_reads_o,
      .rhs_read_o,
      .step_o    (issued)
  );

  // An instruction that waits for this one starts no sooner than its last write.
  assign retire_o = ends_job_q[RetireCycle];

  // A tile's first row outlasts its wavefront of weights, so the whole pipeline can stop when no row is in it.
  always_ff @(posedge clk_i) begin
    rows_q             <= rst_ni ? {rows_q[WriteCycle-1:1], takes_row_o} : '0;
    ends_job_q         <= rst_ni ? {ends_job_q[RetireCycle-1:1], ends_job} : '0;
    emits_q            <= rst_ni ? {emits_q[WriteCycle-1:MatrixIssueLatency+1], issued.emits} : '0;
    draining_o         <= rst_ni && (takes_row_o || rows_q[WriteCycle-1:1] != 0);
    depthwise_enable_q <= draining_o && (depthwise_enable_q || issued.depthwise);
  end

  delay_line #(
      .Width ($bits(matrix_step_t)),
      .Cycles(ReadLatency)
  ) u_read_delay (
      .clk_i,
      .enable_i(draining_o),
      .data_i  (issued),
      .data_o  (read)
  );

  // ---- Format operands ----

  operand_t [Size-1:0] activations[DepthwiseRows], weights;
  logic new_tile, transposed, depthwise, unused_fields;

  assign unused_fields = ^{read.lhs_bank, read.rhs_bank, read.emits};

  for (genvar row = 0; row < DepthwiseRows; row++) begin : g_window_row
    operand_format_t format;

    always_comb begin
      format = read.lhs_format;
      if (row > 0) format.wide = 1'b0;
    end

    tpu_operand_formatter #(
        .Lanes    (Size),
        .LineBytes(LineBytes)
    ) u_lhs_formatter (
        .clk_i,
        .valid_i    (draining_o && read.rows[row]),
        .line_i     (lhs_line_i),
        .address_i  (read.lhs_addresses[row]),
        .format_i   (format),
        .lane_mask_i({Size{1'b1}} >> read.masked_lanes),
        .padding_i  (read.in_padding[row]),
        .fill_i     (read.fill),
        .operands_o (activations[row])
    );
  end

  tpu_operand_formatter #(
      .Lanes    (Size),
      .LineBytes(LineBytes)
  ) u_rhs_formatter (
      .clk_i,
      .valid_i    (draining_o && read.weights),
      .line_i     (rhs_line_i),
      .address_i  (read.rhs_address),
      .format_i   (read.rhs_format),
      .lane_mask_i({Size{1'b1}}),
      .padding_i  (read.zero_weights),
      .fill_i     ('0),
      .operands_o (weights)
  );

  delay_line #(
      .Width (3),
      .Cycles(FormatLatency)
  ) u_format_delay (
      .clk_i,
      .enable_i(draining_o),
      .data_i  ({read.new_tile, read.transposed, read.depthwise}),
      .data_o  ({new_tile, transposed, depthwise})
  );

  // ---- Multiply ----

  logic [SumBits-1:0] products[Size];

  tpu_array #(
      .Size     (Size),
      .SumBits  (SumBits),
      .Depthwise(Depthwise)
  ) u_array (
      .clk_i,
      .enable_i          (draining_o),
      .activations_i     (activations),
      .depthwise_i       (depthwise),
      .depthwise_enable_i(depthwise_enable_q),
      .weights_i         (weights),
      .new_tile_i        (new_tile),
      .transposed_i      (transposed),
      .sums_o            (products)
  );

  // ---- Accumulate ----

  matrix_sum_t to_read;
  matrix_sum_t [WriteCycle:ReadCycle+1] sum_q;

  delay_line #(
      .Width ($bits(matrix_sum_t)),
      .Cycles(ReadCycle - MatrixIssueLatency - ReadLatency)
  ) u_sum_delay (
      .clk_i,
      .enable_i(draining_o),
      .data_i  (read.sum),
      .data_o  (to_read)
  );

  always_ff @(posedge clk_i) sum_q <= {sum_q[WriteCycle-1:ReadCycle+1], to_read};

  assign sums_read_o = '{valid: emits_q[ReadCycle] && !to_read.overwrite, bank: BankAccumulator, address: to_read.address};
  assign sums_write_o = '{valid: emits_q[WriteCycle], bank: BankAccumulator, address: sum_q[WriteCycle].address};

  for (genvar lane = 0; lane < Size; lane++) begin : g_accumulate
    logic [31:0] shifted_q;

    always_ff @(posedge clk_i) begin
      if (emits_q[SumCycle]) shifted_q <= 32'($signed(products[lane])) << {sum_q[SumCycle].limbs, 3'b000};
    end

    assign sums_o[32*lane+:32] = (sum_q[WriteCycle].overwrite ? '0 : sums_i[32*lane+:32]) + shifted_q;
  end

  // A tile takes at least `Size` cycles, so the next one reads an accumulator row only after this one has written it.
  if (RetireCycle + WakeLatency < WriteCycle || SumsReadLatency >= Size) begin : g_bad_latencies
    $error("the latency table does not match the matrix unit");
  end

  always_ff @(posedge clk_i) begin
    if (rst_ni && sums_write_o.valid) assert (draining_o && rows_q[WriteCycle]);
    if (rst_ni && (issued.rows != 0 || issued.weights)) assert (draining_o);
  end

endmodule
