// Decodes one instruction word a cycle, runs loops, and hands jobs to the queues.
module tpu_sequencer
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned BusBytes = 16
) (
    input  logic                      clk_i,
    // Out of reset, the sequencer fetches `boot_words_i` words from `boot_address_i` and runs them.
    input  logic                      rst_ni,
    input  logic     [          31:0] boot_address_i,
    input  logic     [          16:0] boot_words_i,
    output logic                      halt_o,
    output logic                      fetching_o,
    output report_t                   report_o,
    input  logic                      code_write_i,
    input  logic     [          19:0] code_address_i,
    input  logic     [  BusBytes-1:0] code_strobe_i,
    input  logic     [8*BusBytes-1:0] code_data_i,
    // A job's first word reserves an entry of its unit's queue, with its waits. The whole job is pushed later.
    input  logic     [     Units-1:0] full_i,
    output logic     [     Units-1:0] reserve_o,
    output waits_t                    waits_o,
    output logic     [     Units-1:0] push_o,
    output job_t                      job_o,
    input  tickets_t                  finished_i
);

  // ---- Fetch ----

  code_t word;
  pc_t pc, resume_q;
  repeat_t loop;
  logic valid, outside, holds, jumps, exits, swaps;
  // The page that runs and the one that was fetched last: where each came from, and its length.
  logic [31:0] page_word_q, fetched_word_q;
  logic [16:0] page_words_q, fetched_words_q;

  tpu_fetch #(
      .BusBytes(BusBytes)
  ) u_fetch (
      .clk_i,
      .rst_ni,
      .boot_address_i,
      .boot_words_i,
      .write_i        (code_write_i),
      .write_address_i(code_address_i),
      .write_strobe_i (code_strobe_i),
      .write_data_i   (code_data_i),
      .valid_o        (valid),
      .word_o         (word),
      .pc_o           (pc),
      .outside_o      (outside),
      .page_words_i   (page_words_q),
      .hold_i         (holds),
      .jump_i         (jumps),
      .target_i       (loop.target),
      .flush_i        (exits || swaps),
      .swap_i         (swaps),
      .resume_i       (swaps ? '0 : resume_q)
  );

  // ---- Decode ----

  part_e part_q, next_part;
  // The job that is being decoded, and the word's place within its part.
  unit_e unit_q;
  logic [4:0] terms_q, index_q;
  logic [2:0] axes_q;
  logic [1:0] extra_words_q;
  logic is_fetch_q, fetched_q, idle_q;

  header_t header;
  address_word_t address_word;
  transfer_t transfer;
  unit_e unit;
  logic at_head, is_job, steps_counter, takes_job, illegal, unused_fields;

  assign header = word[$bits(header_t)-1:0];
  assign loop = word[$bits(header_t)+:$bits(repeat_t)];
  assign transfer = word[$bits(header_t)+:$bits(transfer_t)];
  assign address_word = word;
  assign unit = unit_e'(header.opcode[1:0]);
  assign unused_fields = ^{transfer, address_word};

  assign at_head = valid && part_q == PartHead;
  assign is_job = header.opcode inside {OpcodeLoad, OpcodeMatrix, OpcodeVector, OpcodeStore};
  assign steps_counter = header.opcode inside {OpcodeRepeat, OpcodeRotate};
  assign takes_job = at_head && is_job && !full_i[unit];
  assign fetching_o = at_head && header.opcode == OpcodeSwap;
  assign swaps = fetching_o && fetched_q;
  // A repeat is predicted taken. Its counter says in the next cycle whether the loop exits instead.
  assign jumps = at_head && header.opcode == OpcodeRepeat;
  assign holds = at_head && !(takes_job || steps_counter || swaps);
  assign halt_o = at_head && header.opcode == OpcodeHalt && idle_q && !outside && report_o.fault == FaultNone;
  assign illegal = outside || (at_head &&
      (is_job ? 32'(header.axes) > Axes : !(steps_counter || header.opcode inside {OpcodeSwap, OpcodeHalt})));

  always_comb begin
    part_e after_terms;
    after_terms = axes_q != 0 ? PartAxis : PartHead;
    next_part   = part_q;
    case (part_q)
      PartExtra: if (index_q + 1 == 5'(extra_words_q)) next_part = PartBase;
      PartBase:  next_part = terms_q != 0 ? PartTerm : after_terms;
      PartTerm:  if (index_q + 1 == terms_q) next_part = after_terms;
      PartAxis:  if (index_q + 1 == 5'(axes_q)) next_part = PartHead;
      default:   if (takes_job) next_part = header.extra_words != 0 ? PartExtra : PartBase;
    endcase
  end

  logic [31:0] word_address;
  assign word_address = page_word_q + 32'(pc);

  always_ff @(posedge clk_i) begin
    part_q    <= rst_ni ? next_part : PartHead;
    index_q   <= next_part == part_q ? index_q + 1'b1 : '0;
    reserve_o <= rst_ni && takes_job ? Units'(1) << unit : '0;
    if (!rst_ni) report_o.fault <= FaultNone;
    else if (valid && illegal) report_o.fault <= FaultIllegalInstruction;
    if (at_head && report_o.fault == FaultNone) report_o.word <= word_address;
    if (at_head) begin
      unit_q        <= unit;
      extra_words_q <= header.extra_words;
      terms_q       <= header.terms;
      axes_q        <= header.axes;
      resume_q      <= pc + 1'b1;
    end
  end

  // ---- Tickets and pages ----

  tickets_t issued_q;
  logic [31:0] fetch_ticket_q;
  logic is_fetch;

  assign is_fetch = header.opcode == OpcodeLoad && transfer.bank == BankCode;

  always_ff @(posedge clk_i) begin
    for (int each = 0; each < Units; each++) begin
      if (!rst_ni) issued_q[each] <= '0;
      else if (reserve_o[each]) issued_q[each] <= issued_q[each] + 1;
      if (at_head) begin
        waits_o.units[each]   <= header.waits[8*each+:8] != 0;
        waits_o.tickets[each] <= issued_q[each] - 32'(header.waits[8*each+:8]);
      end
    end
    idle_q    <= finished_i == issued_q && reserve_o == 0;
    fetched_q <= has_finished(fetch_ticket_q, finished_i[UnitLoad]);
  end

  always_ff @(posedge clk_i) begin
    is_fetch_q <= at_head && is_fetch;
    if (at_head && is_fetch) begin
      fetch_ticket_q  <= issued_q[UnitLoad];
      fetched_words_q <= 17'(transfer.run / 21'(WordBytes));
    end
    if (is_fetch_q && part_q == PartBase) fetched_word_q <= address_word.streams.position / WordBytes;
    if (swaps) begin
      page_word_q     <= fetched_word_q;
      page_words_q    <= fetched_words_q;
      // A second swap with no load in between has no page to go to.
      fetched_words_q <= '0;
    end
    if (!rst_ni) page_word_q <= boot_address_i / WordBytes;
  end

  // ---- Counters and jobs ----

  logic [31:0] count;
  logic wraps, jumped_q;

  assign exits = jumped_q && wraps;
  always_ff @(posedge clk_i) jumped_q <= rst_ni && jumps;

  tpu_loop_counters u_counters (
      .clk_i,
      .rst_ni,
      .counter_i(part_q == PartHead ? loop.counter : address_word.tag[$clog2(Counters)-1:0]),
      .step_i   (at_head && steps_counter),
      .modulus_i(loop.count),
      .value_o  (count),
      .wraps_o  (wraps)
  );

  logic ends_job;
  assign ends_job = part_q != PartHead && next_part == PartHead;

  tpu_job_builder u_builder (
      .clk_i,
      .rst_ni,
      .valid_i       (takes_job || part_q != PartHead),
      .word_i        (word),
      .part_i        (part_q),
      .index_i       (index_q[2:0]),
      .word_address_i(word_address),
      .push_i        (ends_job ? Units'(1) << unit_q : '0),
      .count_i       (count),
      .push_o,
      .job_o
  );

  // The assertions look back, so they wait until the reset is that far behind.
  logic [ExitLatency-1:0] awake_q;

  always_ff @(posedge clk_i) begin
    awake_q <= rst_ni ? {awake_q[ExitLatency-2:0], 1'b1} : '0;
    if (rst_ni && &awake_q) begin
      job_has_no_gaps : assert (part_q == PartHead || valid);
      decode_latency : assert ((push_o != 0) == $past(ends_job, DecodeLatency + 1));
      taken_latency : assert (!($past(jumps, TakenLatency) && !$past(exits, TakenLatency - 1)) || valid);
      exit_latency : assert (!$past(exits, ExitLatency - 1) || (valid && !$past(valid)));
      swap_latency : assert (!$past(swaps, SwapLatency) || (valid && pc == 0 && !$past(valid)));
    end
  end

endmodule
