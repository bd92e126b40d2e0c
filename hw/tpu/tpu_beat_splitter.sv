// Splits a DMA transfer into bus beats. Each contiguous run takes the number of beats that the instruction gives,
// whatever its alignment, which keeps a transfer's time independent of its addresses.
module tpu_beat_splitter
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned BusBytes = 16,
    parameter bit          ToChip   = 1'b1
) (
    input  logic              clk_i,
    input  logic              rst_ni,
    input  logic              start_i,
    input  job_t              job_i,
    output logic              ready_o,
    output bank_e             bank_o,
    // The sizes that addresses are checked against. A bank that the unit is not wired to has size zero.
    input  logic       [31:0] memory_bytes_i,
    input  logic       [31:0] bank_bytes_i,
    output report_t           report_o,
    output logic              valid_o,
    input  logic              step_i,
    output logic       [31:0] source_o,
    output placement_t        placement_o
);

  localparam logic [31:0] OffsetMask = BusBytes - 1;

  logic busy_q;
  transfer_t transfer_q;
  logic [31:0] word_q;
  logic [19:0] beat_q;
  streams_t addresses;
  logic [Axes:0] wraps;
  axis_mask_t last, unused_first;
  logic ends_run, ends_job, unused_fields;

  assign ends_run = beat_q + 1'b1 == transfer_q.beats;
  assign ends_job = ends_run && wraps[Axes];
  assign ready_o = !busy_q || (step_i && ends_job);
  assign valid_o = busy_q && report_o.fault == FaultNone;
  assign bank_o = transfer_q.bank;
  assign unused_fields =
      ^{last, wraps, addresses.b, addresses.c, addresses.d, job_i.axis_count, job_i.body[BodyBits-1:$bits(transfer_t)]};

  tpu_address_generator u_address_generator (
      .clk_i,
      .start_i,
      .loop_nest_i(job_i.loop_nest),
      .step_i     (step_i && ends_run),
      .addresses_o(addresses),
      .first_o    (unused_first),
      .last_o     (last),
      .wraps_o    (wraps)
  );

  always_ff @(posedge clk_i) begin
    busy_q <= rst_ni && (start_i || !ready_o);
    if (start_i) begin
      transfer_q <= job_i.body[$bits(transfer_t)-1:0];
      word_q     <= job_i.word;
      beat_q     <= '0;
    end else if (step_i) begin
      beat_q <= ends_run ? '0 : beat_q + 1'b1;
    end
  end

  function automatic logic [6:0] clamp_to_beat(int offset);
    return offset < 0 ? '0 : offset > int'(BusBytes) ? 7'(BusBytes) : 7'(offset);
  endfunction

  logic [31:0] source, target, run, advance, target_word, last_source_word;
  logic whole_run, too_few_beats;
  int first_byte, end_byte;

  assign source = ToChip ? addresses.position : 32'(addresses.a);
  assign target = ToChip ? 32'(addresses.a) : addresses.position;
  assign run = 32'(transfer_q.run);
  assign advance = 32'(beat_q) * BusBytes;
  assign whole_run = transfer_q.beats == 1;

  // Beat n of the source fills the top of target word n, and spills into the bottom of word n + 1.
  assign target_word = ((whole_run ? target : target - (source & OffsetMask)) & ~OffsetMask) + advance;
  assign first_byte = int'(target - target_word);
  assign end_byte = first_byte + int'(run);
  assign too_few_beats = end_byte > int'(BusBytes) || (whole_run && (source & OffsetMask) + run > BusBytes);

  // Spare beats stay on words that the run touches.
  assign last_source_word = (source + run - 1) & ~OffsetMask;
  assign source_o =
      (source & ~OffsetMask) + advance < last_source_word ? (source & ~OffsetMask) + advance : last_source_word;
  assign placement_o.address = first_byte < int'(BusBytes) && end_byte > 0 ? target_word : target & ~OffsetMask;
  assign placement_o.first_byte = clamp_to_beat(first_byte);
  assign placement_o.end_byte = clamp_to_beat(end_byte);
  assign placement_o.rotation = 6'((target - source) & OffsetMask);
  assign placement_o.whole_run = whole_run;
  assign placement_o.ends_job = ends_job;

  always_comb begin
    report_o = '{fault: FaultNone, word: word_q};
    if (busy_q) begin
      if (run == 0 || transfer_q.beats == 0 || bank_bytes_i == 0 || (ends_run && too_few_beats)) begin
        report_o.fault = FaultIllegalInstruction;
      end else if (33'(addresses.position) + 33'(run) > 33'(memory_bytes_i) ||
                   32'(addresses.a) + run > bank_bytes_i) begin
        report_o.fault = FaultBadAddress;
      end
    end
  end

endmodule
