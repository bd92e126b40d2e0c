// The matrix unit's front end: steps through an instruction's rows and weight tiles, reads their operands, and checks
// their addresses. A tile takes one cycle for each row, and at least the `Size` cycles that its weights need.
//
//   step -> add the offsets of weights and window rows -> compare with the image's bounds -> read
//
// A step's reads and its `step_o` leave together, `MatrixIssueLatency` cycles after it.
module tpu_matrix_issue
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
    input  logic                       clk_i,
    input  logic                       rst_ni,
    input  logic                       start_i,
    input  job_t                       job_i,
    output logic                       ready_next_o,
    output report_t                    report_o,
    output logic                       busy_o,
    output logic                       takes_row_o,
    output logic                       ends_job_o,
    output access_t      [Columns-1:0] lhs_reads_o,
    output access_t                    rhs_read_o,
    output matrix_step_t               step_o
);

  localparam int unsigned Taps = Size / DepthwiseRows;
  localparam int unsigned Rows = Depthwise ? DepthwiseRows : 1;

  // ---- Step ----

  matrix_t job_q, next_job;
  logic [31:0] word_q;
  axis_mask_t first, last, reduce_axes_q;
  logic [Axes:0] wraps;
  streams_t addresses;
  // The weight vectors of this tile that are sent, and the steps since the start of the first axis, up to `Taps`.
  logic [$clog2(Size):0] weights_sent_q;
  logic [3:0] pixels_sent_q, pixels_sent;
  logic [19:0] weight_offset_q, weight_row_offset_q;
  logic weights_done_q, rows_sent_q, last_row, ends_tile, depthwise, sends_weights, in_filter, unused_fields;
  logic weights_nearly_done, next_is_last, ready;

  assign next_job = job_i.body[$bits(matrix_t)-1:0];
  assign depthwise = Depthwise && job_q.depthwise;
  assign takes_row_o = busy_o && !rows_sent_q;
  assign last_row = wraps[3'(job_q.row_axes)];
  assign ends_tile = weights_done_q && last_row;
  assign ends_job_o = weights_done_q && wraps[Axes];
  assign ready = !busy_o || ends_job_o;
  assign weights_nearly_done = 32'(weights_sent_q) >= Size - 2;
  assign ready_next_o = ready || (weights_nearly_done && (last_row ? wraps[Axes] : next_is_last));
  assign sends_weights = busy_o && 32'(weights_sent_q) < Size;
  assign pixels_sent = first[0] ? '0 : pixels_sent_q;
  // A depthwise filter takes the first groups of the array's rows, and the last rows of each. Other weights are zero.
  assign in_filter = !depthwise || (32'(weights_sent_q) / Taps < 32'(job_q.filter_rows) &&
                                    Taps - 1 - 32'(weights_sent_q) % Taps < 32'(job_q.filter_columns));
  assign unused_fields = ^{addresses.d, job_q.reduce_axes, job_i.axis_count, job_i.body[BodyBits-1:$bits(matrix_t)]};

  tpu_address_generator u_address_generator (
      .clk_i,
      .start_i,
      .loop_nest_i   (job_i.loop_nest),
      .step_i        (weights_done_q || (busy_o && !last_row)),
      .addresses_o   (addresses),
      .first_o       (first),
      .last_o        (last),
      .wraps_o       (wraps),
      .next_is_last_o(next_is_last)
  );

  always_ff @(posedge clk_i) begin
    busy_o         <= rst_ni && (start_i || !ready);
    weights_done_q <= rst_ni && busy_o && !ends_tile && weights_nearly_done;
    rows_sent_q    <= busy_o && last_row && !ends_tile;
    pixels_sent_q  <= pixels_sent + 4'(32'(pixels_sent) < Taps);
    if (!busy_o || ends_tile) begin
      weights_sent_q      <= '0;
      weight_offset_q     <= '0;
      weight_row_offset_q <= '0;
    end else if (sends_weights) begin
      weights_sent_q <= weights_sent_q + 1'b1;
      if (depthwise && 32'(weights_sent_q) % Taps == Taps - 1) begin
        weight_offset_q     <= weight_row_offset_q + job_q.rhs_row_pitch;
        weight_row_offset_q <= weight_row_offset_q + job_q.rhs_row_pitch;
      end else if (in_filter) begin
        weight_offset_q <= weight_offset_q + job_q.rhs_pitch;
      end
    end
    if (start_i) begin
      job_q         <= next_job;
      word_q        <= job_i.word;
      reduce_axes_q <= ~({Axes{1'b1}} << next_job.reduce_axes) << next_job.row_axes;
    end
  end

  // ---- Add offsets ----

  // Written as a product, this would take a DSP block.
  function automatic logic [19:0] times_row(logic [19:0] pitch, logic [1:0] row);
    return (row[0] ? pitch : '0) + (row[1] ? pitch << 1 : '0);
  endfunction

  matrix_step_t step_q;
  window_t bounds_q;
  logic [DepthwiseRows-1:0][15:0] y_q;
  logic [15:0] x_q;
  logic [31:0] step_word_q;
  logic bounded_q, illegal_q;

  always_ff @(posedge clk_i) begin
    if (busy_o) begin
      step_q.lhs_bank     <= job_q.lhs_bank;
      step_q.lhs_format   <= job_q.lhs_format;
      step_q.fill         <= job_q.fill;
      step_q.masked_lanes <= last[3'(job_q.row_axes)] ? job_q.masked_lanes : '0;
      step_q.depthwise    <= depthwise;
      step_q.new_tile     <= weights_sent_q == 0;
      step_q.transposed   <= job_q.transposed;
      step_q.rhs_bank     <= job_q.rhs_bank;
      step_q.rhs_address  <= addresses.b + weight_offset_q;
      step_q.rhs_format   <= job_q.rhs_format;
      step_q.zero_weights <= !in_filter;
      step_q.sum <= '{
          address: addresses.c,
          limbs: 3'(job_q.lhs_format.limb) + 3'(job_q.rhs_format.limb),
          overwrite: !job_q.accumulate && &(first | ~reduce_axes_q)
      };
      for (int row = 0; row < Rows; row++) begin
        step_q.lhs_addresses[row] <= addresses.a + times_row(job_q.lhs_row_pitch, 2'(row));
        y_q[row] <= addresses.position[31:16] + 16'(times_row(20'(job_q.window_row_step), 2'(row)));
      end
      x_q         <= addresses.position[15:0];
      bounds_q    <= job_q.bounds;
      bounded_q   <= job_q.bounded;
      step_word_q <= word_q;
    end else begin
      step_q.new_tile <= 1'b0;
    end
    for (int row = 0; row < DepthwiseRows; row++) begin
      step_q.rows[row] <= rst_ni && takes_row_o && (row == 0 || (depthwise && row < int'(job_q.filter_rows)));
    end
    step_q.in_padding <= '0;
    step_q.weights <= rst_ni && sends_weights;
    // A filter's first sum is complete once each of its columns has a pixel.
    step_q.emits <= rst_ni && takes_row_o && (!depthwise || pixels_sent + 1'b1 >= job_q.filter_columns);
    illegal_q <= rst_ni && busy_o && (!in_scratchpad(job_q.lhs_bank) || !in_scratchpad(job_q.rhs_bank) ||
        (job_q.depthwise && (!Depthwise || job_q.transposed || job_q.row_axes == 0 ||
                             (job_q.lhs_format.wide && job_q.filter_rows != 1) ||
                             !(32'(job_q.filter_rows) inside {[1 : DepthwiseRows]}) ||
                             !(32'(job_q.filter_columns) inside {[1 : Taps]}))));
  end

  // ---- Mask the padding, and read ----

  logic [31:0] read_word_q;
  logic [DepthwiseRows-1:0] reads_q;
  logic read_illegal_q;

  always_ff @(posedge clk_i) begin
    step_o <= step_q;
    for (int row = 0; row < DepthwiseRows; row++) begin
      logic in_padding;
      in_padding = row < Rows && step_q.rows[row] && bounded_q && !inside_window(bounds_q, {y_q[row], x_q});
      step_o.in_padding[row] <= in_padding;
      reads_q[row] <= rst_ni && step_q.rows[row] && !in_padding;
    end
    if (!rst_ni) {step_o.rows, step_o.weights, step_o.emits} <= '0;
    read_illegal_q <= rst_ni && illegal_q;
    read_word_q    <= step_word_q;
  end

  assign rhs_read_o = '{valid: step_o.weights && !step_o.zero_weights, bank: step_o.rhs_bank, address: step_o.rhs_address};

  function automatic int unsigned column_of(logic [19:0] address);
    return 32'(address) / Size % Columns;
  endfunction

  // A vector of bytes fills one column of a line. A vector of 32-bit elements needs several, so it reads them all.
  always_comb begin
    for (int column = 0; column < Columns; column++) begin
      lhs_reads_o[column] = '{
          valid: reads_q[0] && (step_o.lhs_format.wide || column_of(step_o.lhs_addresses[0]) == column),
          bank: step_o.lhs_bank,
          address: step_o.lhs_addresses[0]
      };
      for (int row = 1; row < Rows; row++) begin
        if (reads_q[row] && column_of(step_o.lhs_addresses[row]) == column) begin
          lhs_reads_o[column].valid   = 1'b1;
          lhs_reads_o[column].address = step_o.lhs_addresses[row];
        end
      end
    end
  end

  // ---- Check ----

  // The accumulator rows that earlier steps have yet to write when this one reads. There is no forwarding.
  logic [SumsReadLatency-1:0] pending_q;
  logic [SumsReadLatency-1:0][19:0] pending_addresses_q;

  always_ff @(posedge clk_i) begin
    logic bad, conflict;
    bad = rhs_read_o.valid && bad_access(rhs_read_o.address, step_o.rhs_format.wide ? 4 * Size : Size,
                                         bank_bytes(rhs_read_o.bank, BankBytes));
    bad |= step_o.emits && bad_access(step_o.sum.address, 4 * Size, AccumulatorBytes);
    conflict = 1'b0;
    for (int row = 0; row < Rows; row++) begin
      if (reads_q[row]) begin
        bad |= bad_access(step_o.lhs_addresses[row], step_o.lhs_format.wide ? 4 * Size : Size,
                          bank_bytes(step_o.lhs_bank, BankBytes));
        for (int other = 0; other < row; other++) begin
          conflict |= reads_q[other] && column_of(step_o.lhs_addresses[other]) == column_of(step_o.lhs_addresses[row]);
        end
      end
    end
    for (int age = 0; age < SumsReadLatency; age++) begin
      conflict |= step_o.emits && !step_o.sum.overwrite && pending_q[age] &&
          pending_addresses_q[age] == step_o.sum.address;
    end
    pending_q           <= rst_ni ? {pending_q[SumsReadLatency-2:0], step_o.emits} : '0;
    pending_addresses_q <= {pending_addresses_q[SumsReadLatency-2:0], step_o.sum.address};
    report_o.word       <= read_word_q;
    report_o.fault <= !rst_ni ? FaultNone : read_illegal_q ? FaultIllegalInstruction :
        bad ? FaultBadAddress : conflict ? FaultPortConflict : FaultNone;
  end

  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      if (start_i) assert (ready);
      if (weights_done_q) assert (busy_o && 32'(weights_sent_q) >= Size - 1);
      if (step_o.rows[0]) assert ($past(takes_row_o, MatrixIssueLatency));
    end
  end

endmodule
