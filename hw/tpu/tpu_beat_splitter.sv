// Splits a DMA transfer into bus beats. Each contiguous run takes the number of beats that the instruction gives,
// whatever its alignment, which keeps a transfer's time independent of its addresses.
//
//   step through the runs and their beats -> read the run's offset -> register it -> address the beat -> check it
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
    output logic                 ready_next_o,
    output logic                 busy_o,
    // A fault is final: no beat leaves from then on.
    output report_t              report_o,
    input  logic          [31:0] memory_bytes_i,
    input  offset_write_t        offset_write_i,
    // In a cycle of `advance_o`, every stage moves, and the beat at the outputs is taken.
    input  logic                 advance_next_i,
    output logic                 advance_o,
    output logic                 valid_o,
    output bank_e                bank_o,
    output logic          [31:0] source_o,
    output placement_t           placement_o
);

  localparam int unsigned BeatBits = $clog2(BusBytes);
  localparam logic [31:0] OffsetMask = BusBytes - 1;
  localparam int unsigned RunBits = 21;

  // The position of a byte, within a few words of the current one.
  typedef struct packed {
    logic signed [3:0]   word;
    logic [BeatBits-1:0] offset;
  } near_t;

  // What travels with a beat.
  typedef struct packed {
    logic [31:0] word;
    bank_e       bank;
    // Where the run would end if it were aligned, counted from this beat, but at most two beats on.
    near_t       last;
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
  logic stepping_q, steps, ready, one_beat_q, ends_run_q, ends_job, next_is_last, next_ends_job, unused_fields;
  streams_t addresses;
  axis_mask_t unused_first, unused_last;
  logic [Axes:0] wraps;

  assign next_transfer = job_i.body[$bits(transfer_t)-1:0];
  assign steps = stepping_q && advance_o;
  assign ends_job = ends_run_q && wraps[Axes];
  assign next_ends_job = ends_run_q ? one_beat_q && next_is_last : beats_left_q == 2 && wraps[Axes];
  assign ready = !stepping_q || (advance_o && ends_job);
  assign ready_next_o = ready || (advance_next_i && (advance_o ? next_ends_job : ends_job));
  assign unused_fields = ^{addresses, wraps, job_i.axis_count, job_i.body};

  tpu_address_generator u_address_generator (
      .clk_i,
      .start_i,
      .loop_nest_i   (job_i.loop_nest),
      .step_i        (steps && ends_run_q),
      .addresses_o   (addresses),
      .first_o       (unused_first),
      .last_o        (unused_last),
      .wraps_o       (wraps),
      .next_is_last_o(next_is_last)
  );

  always_ff @(posedge clk_i) begin
    advance_o  <= advance_next_i;
    stepping_q <= rst_ni && (start_i || !ready);
    if (start_i) begin
      transfer_q <= next_transfer;
      word_q     <= job_i.word;
      one_beat_q <= next_transfer.beats == 1;
    end
    if (start_i || (steps && ends_run_q)) begin
      beats_left_q <= start_i ? next_transfer.beats : transfer_q.beats;
      ends_run_q   <= start_i ? next_transfer.beats == 1 : one_beat_q;
      left_q       <= {1'b0, start_i ? next_transfer.run : transfer_q.run};
      opens_run_q  <= 2'b01;
    end else if (steps) begin
      beats_left_q <= beats_left_q - 1'b1;
      ends_run_q   <= beats_left_q == 2;
      opens_run_q  <= opens_run_q << 1;
      // Spare beats count down only until they are two beats past the run's end.
      if (!left_q[RunBits] || left_q[BeatBits+1]) left_q <= left_q - (RunBits + 1)'(BusBytes);
    end
  end

  // ---- Read the offset ----

  logic [1:0] reading_q;
  logic indexed_q, to_indices;
  beat_t read_q, run_q;
  logic [31:0] offset, read_position_q, read_chip_q, run_offset_q, run_position_q, run_chip_q;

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
      read_position_q <= addresses.position;
      // Each entry of the index bank is addressed as a beat of its own, so that its index arrives in the lowest bytes.
      read_chip_q <= to_indices ? 32'(addresses.a) << BeatBits - 2 : 32'(addresses.a);
      read_q <= '{
          word: word_q,
          bank: transfer_q.bank,
          last: near_t'(int'(left_q) >= int'(2 * BusBytes) ? 2 * BusBytes : 32'(left_q)) - 1'b1,
          opens_run: opens_run_q,
          ends_run: ends_run_q,
          ends_job: ends_job,
          illegal: transfer_q.run == 0 || transfer_q.beats == 0 ||
              (to_indices && !(transfer_q.run inside {1, 4} && ends_run_q)),
          bad_index_address: (transfer_q.indexed && bad_access(addresses.b, 4, IndexBytes)) ||
              (to_indices && addresses.a[1:0] != 0)
      };
    end
    // A block RAM's output is too late for an adder.
    if (advance_o && reading_q[0]) begin
      {run_q, run_position_q, run_chip_q} <= {read_q, read_position_q, read_chip_q};
      run_offset_q <= indexed_q ? offset : '0;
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

  logic addressing_q, whole_run_q;
  beat_t beat_q;
  logic [31:0] position_q, chip_q, capacity_q, source, target;
  logic [BeatBits-1:0] source_byte, target_byte;
  near_t source_end, target_end;
  logic leads, only_fills, is_spare, source_continues, target_continues, unused_offset;

  assign source = ToChip ? position_q : chip_q;
  assign target = ToChip ? chip_q : position_q;
  assign source_byte = source[BeatBits-1:0];
  assign target_byte = target[BeatBits-1:0];
  assign source_end = beat_q.last + near_t'(source_byte);
  assign target_end = beat_q.last + near_t'(target_byte);
  // If the target starts earlier in its word than the source does, its first word needs two beats of the source.
  // The first beat then only fills the realigner, and the target is a word behind from there on.
  assign leads = !whole_run_q && target_byte < source_byte;
  assign only_fills = leads && beat_q.opens_run[0];
  assign is_spare = leads ? target_end.word < -4'sd1 : target_end.word < 4'sd0;
  assign source_continues = source_end.word > 4'sd0;
  assign target_continues = !only_fills && (leads ? target_end.word >= 4'sd0 : target_end.word > 4'sd0);
  assign unused_offset = ^source_end.offset;

  always_ff @(posedge clk_i) begin
    if (advance_o && reading_q[1]) begin
      beat_q <= run_q;
      if (run_q.opens_run[0]) begin
        position_q  <= run_position_q + run_offset_q;
        chip_q      <= run_chip_q;
        capacity_q  <= capacity(run_q.bank);
        whole_run_q <= run_q.ends_run;
      end else begin
        if (ToChip ? source_continues : target_continues) position_q <= position_q + BusBytes;
        if (ToChip ? target_continues : source_continues) chip_q <= chip_q + BusBytes;
      end
    end
  end

  // ---- Check it ----

  assign busy_o = stepping_q || reading_q != 0 || addressing_q || valid_o;

  always_ff @(posedge clk_i) begin
    if (advance_o) begin
      {addressing_q, reading_q} <= {reading_q, stepping_q};
      valid_o <= 1'b0;
      if (addressing_q && report_o.fault == FaultNone) begin
        logic too_few_beats, outside;
        too_few_beats = beat_q.ends_run && (source_continues || target_continues);
        outside = (position_q & ~OffsetMask) >= memory_bytes_i || chip_q >= capacity_q;
        report_o.word <= beat_q.word;
        if (beat_q.illegal || capacity_q == 0 || too_few_beats) report_o.fault <= FaultIllegalInstruction;
        else if (beat_q.bad_index_address || outside) report_o.fault <= FaultBadAddress;
        else valid_o <= 1'b1;
      end
      if (addressing_q) begin
        bank_o <= beat_q.bank;
        source_o <= source & ~OffsetMask;
        placement_o <= '{
            address: target & ~OffsetMask,
            is_empty: only_fills || is_spare,
            first_byte: beat_q.opens_run[leads] ? 6'(target_byte) : '0,
            last_byte: target_continues ? 6'(OffsetMask) : 6'(target_end.offset),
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

  // For the assertions: whether the pipeline has moved in each of the cycles since a step.
  logic [SplitLatency-1:0] stepped_q;

  always_ff @(posedge clk_i) begin
    stepped_q <= rst_ni && advance_o ? {stepped_q[SplitLatency-2:0], steps} : '0;
    if (rst_ni) begin
      starts_when_ready : assert (!start_i || ready);
      inside_window : assert (!valid_o || (ToChip ? source_o : placement_o.address) < memory_bytes_i);
      silent_after_fault : assert (!valid_o || report_o.fault == FaultNone);
      split_latency : assert (!stepped_q[SplitLatency-1] || valid_o || report_o.fault != FaultNone);
    end
  end

endmodule
