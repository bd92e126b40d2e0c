// Splits a DMA transfer into bus beats. Each contiguous run takes the number of beats that the instruction gives,
// whatever its alignment, which keeps a transfer's time independent of its addresses.
//
//   step through the runs and their beats -> read the run's offset -> address the beat -> check it
//
// Beat n of the source fills the top of one target word, and spills into the bottom of the next. A run of one beat is
// rotated instead. Spare beats have no bytes, and stay on words that the run touches.
module tpu_beat_splitter
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned BusBytes    = 16,
    parameter int unsigned BankBytes   = 32768,
    parameter bit          ToChip      = 1'b1
) (
    input  logic                 clk_i,
    input  logic                 rst_ni,
    input  logic                 start_i,
    input  job_t                 job_i,
    output logic                 ready_o,
    output logic                 busy_o,
    // A fault is final: no beat leaves from then on.
    output report_t              report_o,
    input  logic          [31:0] memory_bytes_i,
    input  offset_write_t        offset_write_i,
    // Every stage moves, and the beat at the outputs is taken. This should come straight from a register.
    input  logic                 advance_i,
    output logic                 valid_o,
    output bank_e                bank_o,
    output logic          [31:0] source_o,
    output placement_t           placement_o
);

  localparam int Beat = int'(BusBytes);
  localparam logic [31:0] OffsetMask = BusBytes - 1;
  localparam int unsigned RunBits = 21;

  // A number of bytes within a few beats of zero.
  typedef logic signed [$clog2(BusBytes)+3:0] near_t;

  // What travels with a beat.
  typedef struct packed {
    logic [31:0] word;
    bank_e       bank;
    // The run's length less the beats before this one, but at most two beats.
    near_t       left;
    // Whether this is the run's first beat, or its second.
    logic [1:0]  opens_run;
    logic        ends_run;
    logic        ends_job;
    logic        illegal;
    logic        bad_index_address;
  } beat_t;

  // ---- Step ----

  transfer_t next_transfer, transfer_q;
  logic [31:0] word_q;
  logic [19:0] beats_left_q;
  logic signed [RunBits:0] left_q;
  logic [1:0] opens_run_q;
  logic stepping_q, steps, ends_run_q, ends_job, unused_fields;
  streams_t addresses;
  axis_mask_t unused_first, unused_last;
  logic [Axes:0] wraps;

  assign next_transfer = job_i.body[$bits(transfer_t)-1:0];
  assign steps = stepping_q && advance_i;
  assign ends_job = ends_run_q && wraps[Axes];
  assign ready_o = !stepping_q || (advance_i && ends_job);
  assign unused_fields = ^{addresses, wraps, job_i.axis_count, job_i.body};

  tpu_address_generator u_address_generator (
      .clk_i,
      .start_i,
      .loop_nest_i(job_i.loop_nest),
      .step_i     (steps && ends_run_q),
      .addresses_o(addresses),
      .first_o    (unused_first),
      .last_o     (unused_last),
      .wraps_o    (wraps)
  );

  always_ff @(posedge clk_i) begin
    stepping_q <= rst_ni && (start_i || !ready_o);
    if (start_i) begin
      transfer_q <= next_transfer;
      word_q     <= job_i.word;
    end
    if (start_i || (steps && ends_run_q)) begin
      beats_left_q <= start_i ? next_transfer.beats : transfer_q.beats;
      ends_run_q   <= start_i ? next_transfer.beats == 1 : transfer_q.beats == 1;
      left_q       <= {1'b0, start_i ? next_transfer.run : transfer_q.run};
      opens_run_q  <= 2'b01;
    end else if (steps) begin
      beats_left_q <= beats_left_q - 1'b1;
      ends_run_q   <= beats_left_q == 2;
      opens_run_q  <= opens_run_q << 1;
      if (int'(left_q) > -2 * Beat) left_q <= left_q - (RunBits + 1)'(Beat);
    end
  end

  // ---- Read the offset ----

  logic reading_q, indexed_q, to_indices;
  beat_t read_q;
  logic [31:0] offset, run_position_q, run_chip_q;

  assign to_indices = ToChip && transfer_q.bank == BankIndex;

  // The load unit and the store unit each have a copy of the index bank.
  sram #(
      .Bytes    (IndexBytes),
      .LineBytes(4)
  ) u_offsets (
      .clk_i,
      .read_i         (steps && transfer_q.indexed),
      .read_address_i (32'(addresses.b)),
      .read_data_o    (offset),
      .write_i        (offset_write_i.valid),
      .write_address_i(4 * 32'(offset_write_i.entry)),
      .write_strobe_i (1'b1),
      .write_data_i   (offset_write_i.offset)
  );

  always_ff @(posedge clk_i) begin
    if (steps) begin
      indexed_q <= transfer_q.indexed;
      run_position_q <= addresses.position;
      // Each entry of the index bank is addressed as a beat of its own, so that its index arrives in the lowest bytes.
      run_chip_q <= 32'(addresses.a) * (to_indices ? BusBytes / 4 : 1);
      read_q <= '{
          word: word_q,
          bank: transfer_q.bank,
          left: int'(left_q) >= 2 * Beat ? near_t'(2 * Beat) : near_t'(left_q),
          opens_run: opens_run_q,
          ends_run: ends_run_q,
          ends_job: ends_job,
          illegal: transfer_q.run == 0 || transfer_q.beats == 0 ||
              (to_indices && !(transfer_q.run inside {1, 4} && ends_run_q)),
          bad_index_address: (transfer_q.indexed && bad_access(addresses.b, 4, IndexBytes)) ||
              (to_indices && addresses.a[1:0] != 0)
      };
    end
  end

  // ---- Address the beat ----

  // The bytes that the unit can reach in a bank. A bank that it is not wired to has none.
  function automatic int unsigned capacity(bank_e bank);
    capacity = 0;
    for (int number = 0; number < 2 ** $bits(bank_e); number++) begin
      int unsigned bytes;
      bytes = ToChip || in_scratchpad(bank_e'(number)) ? bank_bytes(bank_e'(number), BankBytes) : 0;
      if (int'(bank) == number) capacity = bytes < 2 ** ChipAddressBits ? bytes : 2 ** ChipAddressBits;
    end
    if (ToChip && bank == BankIndex) capacity = IndexBytes / 4 * BusBytes;
  endfunction

  function automatic logic [6:0] clamp_to_beat(near_t bytes);
    return bytes < 0 ? '0 : bytes >= near_t'(Beat) ? 7'(Beat) : 7'(bytes);
  endfunction

  logic addressing_q, whole_run_q;
  beat_t beat_q;
  logic [31:0] position_q, chip_q, capacity_q, source, target;
  near_t source_byte, target_byte, end_byte;
  logic leads, is_empty, source_continues, target_continues;

  assign source = ToChip ? position_q : chip_q;
  assign target = ToChip ? chip_q : position_q;
  assign source_byte = near_t'(source & OffsetMask);
  assign target_byte = near_t'(target & OffsetMask);
  // If the target starts earlier in its word than the source does, its first word needs two beats of the source.
  assign leads = !whole_run_q && target_byte < source_byte;
  assign is_empty = leads && beat_q.opens_run[0];
  assign end_byte = (target_byte | (leads ? near_t'(Beat) : '0)) + beat_q.left;
  assign source_continues = source_byte + beat_q.left > near_t'(Beat);
  assign target_continues = end_byte > near_t'(Beat) && !is_empty;

  always_ff @(posedge clk_i) begin
    if (advance_i && reading_q) begin
      beat_q <= read_q;
      if (read_q.opens_run[0]) begin
        position_q  <= run_position_q + (indexed_q ? offset : '0);
        chip_q      <= run_chip_q;
        capacity_q  <= capacity(read_q.bank);
        whole_run_q <= read_q.ends_run;
      end else begin
        if (ToChip ? source_continues : target_continues) position_q <= position_q + BusBytes;
        if (ToChip ? target_continues : source_continues) chip_q <= chip_q + BusBytes;
      end
    end
  end

  // ---- Check it ----

  assign busy_o = stepping_q || reading_q || addressing_q || valid_o;

  always_ff @(posedge clk_i) begin
    if (advance_i) begin
      reading_q    <= stepping_q;
      addressing_q <= reading_q;
      valid_o      <= 1'b0;
      if (addressing_q && report_o.fault == FaultNone) begin
        report_o.word <= beat_q.word;
        if (beat_q.illegal || capacity_q == 0 || (beat_q.ends_run && (end_byte > near_t'(Beat) || source_continues))) begin
          report_o.fault <= FaultIllegalInstruction;
        end else if (beat_q.bad_index_address || (position_q & ~OffsetMask) >= memory_bytes_i || chip_q >= capacity_q) begin
          report_o.fault <= FaultBadAddress;
        end else begin
          valid_o <= 1'b1;
        end
      end
      if (addressing_q) begin
        bank_o <= beat_q.bank;
        source_o <= source & ~OffsetMask;
        placement_o <= '{
            address: target & ~OffsetMask,
            first_byte: is_empty ? 7'(Beat) : beat_q.opens_run[leads] ? 7'(target_byte) : '0,
            end_byte: clamp_to_beat(end_byte),
            rotation: 6'((target - source) & OffsetMask),
            whole_run: whole_run_q,
            ends_job: beat_q.ends_job
        };
      end
    end
    if (!rst_ni) begin
      {reading_q, addressing_q, valid_o} <= '0;
      report_o.fault <= FaultNone;
    end
  end

  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      starts_when_ready : assert (!start_i || ready_o);
      inside_window : assert (!valid_o || (ToChip ? source_o : placement_o.address) < memory_bytes_i);
      silent_after_fault : assert (!valid_o || report_o.fault == FaultNone);
      split_latency :
      assert (!($past(rst_ni && steps, SplitLatency) && $past(rst_ni && advance_i, 2) && $past(rst_ni && advance_i)) ||
              valid_o || report_o.fault != FaultNone);
    end
  end

endmodule
