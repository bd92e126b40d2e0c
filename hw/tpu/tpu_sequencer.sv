// Reads one instruction word a cycle from the code bank, runs loops, and hands jobs to the queues.
// The bank has two pages: one runs while a load fills the other, and `swap` exchanges them.
module tpu_sequencer
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned LineBytes = 64,
    parameter int unsigned BusBytes  = 16
) (
    input  logic                   clk_i,
    input  logic                   rst_ni,
    // Fetches `boot_words_i` words from `boot_address_i` and runs them.
    input  logic                   start_i,
    input  logic [           31:0] boot_address_i,
    input  logic [           16:0] boot_words_i,
    output logic                   halt_o,
    output logic                   fetching_o,
    output report_t                report_o,
    output logic [           31:0] code_address_o,
    input  logic [8*LineBytes-1:0] code_line_i,
    output logic [      Units-1:0] push_o,
    output job_t                   job_o,
    output tickets_t               tickets_o,
    output logic [      Units-1:0] waits_o,
    input  logic [      Units-1:0] started_i,
    input  tickets_t               finished_i
);

  localparam int unsigned WordBits = 8 * WordBytes;
  localparam int unsigned FirstBodyBits = WordBits - $bits(header_t);
  typedef logic [$clog2(PageWords):0] pc_t;

  typedef enum logic [2:0] {
    Idle,
    Boot,
    Head,
    Extra,
    Base,
    Terms,
    Strides
  } state_e;

  state_e state_q, state_d;
  pc_t pc_q, pc_d;
  logic page_q, page_d;
  logic [31:0] counters_q[Counters];
  tickets_t issued_q;
  logic [$clog2(QueueDepth):0] queued_q[Units];

  // The page that runs and the one that was fetched last: where each came from, and its length.
  logic [31:0] page_word_q, fetched_word_q, fetch_ticket_q;
  logic [16:0] page_words_q, fetched_words_q;

  // The job that is being decoded.
  unit_e unit_q;
  logic [1:0] extra_words_q;
  logic [4:0] terms_q, index_q;

  logic [WordBits-1:0] word;
  header_t header;
  repeat_t loop;
  address_word_t address_word;
  transfer_t transfer;
  unit_e unit;
  assign word = code_line_i[WordBits*(32'(pc_q)%(LineBytes/WordBytes))+:WordBits];
  assign header = word[$bits(header_t)-1:0];
  assign loop = word[$bits(header_t)+:$bits(repeat_t)];
  assign address_word = word;
  assign transfer = job_o.body[$bits(transfer_t)-1:0];
  assign unit = unit_e'(header.opcode[1:0]);

  logic is_job, steps_counter, is_fetch, wraps, takes_job, ends_job, illegal;
  assign is_job = header.opcode inside {OpcodeLoad, OpcodeMatrix, OpcodeVector, OpcodeStore};
  assign steps_counter = header.opcode inside {OpcodeRepeat, OpcodeRotate};
  assign is_fetch = unit_q == UnitLoad && transfer.bank == BankCode;
  assign wraps = counters_q[loop.counter] + 1 >= loop.count;
  assign takes_job = state_q == Head && is_job && 32'(queued_q[unit]) < QueueDepth;
  assign ends_job = state_q > Head && state_d == Head;
  assign fetching_o = state_q == Boot || (state_q == Head && header.opcode == OpcodeSwap);
  assign halt_o = state_q == Head && header.opcode == OpcodeHalt && finished_i == issued_q;
  assign code_address_o = (32'(page_d) * PageWords + 32'(pc_d) % PageWords) * WordBytes;

  always_comb begin
    state_e after_terms;
    after_terms = job_o.axis_count != 0 ? Strides : Head;
    state_d = state_q;
    pc_d = pc_q + 1'b1;
    page_d = page_q;
    if (fetching_o) begin
      pc_d = pc_q;
      if ($signed(finished_i[UnitLoad] - fetch_ticket_q) >= 0) begin
        state_d = Head;
        pc_d = '0;
        page_d = !page_q;
      end
    end else begin
      case (state_q)
        Head: begin
          if (takes_job) state_d = header.extra_words != 0 ? Extra : Base;
          else if (!steps_counter) pc_d = pc_q;
          else if (header.opcode == OpcodeRepeat && !wraps) pc_d = loop.target;
          if (halt_o) state_d = Idle;
        end
        Extra:   if (index_q + 1 == 5'(extra_words_q)) state_d = Base;
        Base:    state_d = terms_q != 0 ? Terms : after_terms;
        Terms:   if (index_q + 1 == terms_q) state_d = after_terms;
        Strides: if (index_q + 1 == 5'(job_o.axis_count)) state_d = Head;
        default: if (start_i) state_d = Boot;
      endcase
    end
  end

  always_comb begin
    illegal = state_q >= Head && 17'(pc_q) >= page_words_q;
    if (state_q == Head) begin
      if (is_job) illegal |= 32'(header.axes) > Axes;
      else illegal |= !(steps_counter || header.opcode inside {OpcodeSwap, OpcodeHalt});
    end
    report_o.fault = illegal ? FaultIllegalInstruction : FaultNone;
    report_o.word  = state_q == Head ? page_word_q + 32'(pc_q) : job_o.word;
  end

  always_ff @(posedge clk_i) begin
    state_q <= rst_ni ? state_d : Idle;
    page_q  <= rst_ni && page_d;
    pc_q    <= pc_d;
    index_q <= state_d == state_q ? index_q + 1'b1 : '0;
    push_o  <= '0;
    if (rst_ni && state_q == Idle && start_i) push_o[UnitLoad] <= 1'b1;
    if (rst_ni && ends_job) push_o[unit_q] <= 1'b1;
  end

  always_ff @(posedge clk_i) begin
    if (!rst_ni) begin
      counters_q <= '{default: '0};
      queued_q   <= '{default: '0};
      issued_q   <= '0;
    end else begin
      if (state_q == Head && steps_counter) counters_q[loop.counter] <= wraps ? '0 : counters_q[loop.counter] + 1;
      for (int each = 0; each < Units; each++) begin
        logic takes;
        takes = state_q == Idle ? start_i && each == int'(UnitLoad) : takes_job && each == int'(unit);
        if (takes) issued_q[each] <= issued_q[each] + 1;
        if (takes != started_i[each]) queued_q[each] <= takes ? queued_q[each] + 1'b1 : queued_q[each] - 1'b1;
      end
    end
  end

  always_ff @(posedge clk_i) begin
    if (state_q == Idle) begin
      fetch_ticket_q  <= issued_q[UnitLoad] + 1;
      fetched_word_q  <= boot_address_i / WordBytes;
      fetched_words_q <= boot_words_i;
    end else if (state_q == Base && is_fetch) begin
      fetch_ticket_q  <= issued_q[UnitLoad];
      fetched_word_q  <= address_word.streams.position / WordBytes;
      fetched_words_q <= 17'(transfer.run / 21'(WordBytes));
    end else if (page_d != page_q) begin
      page_word_q     <= fetched_word_q;
      page_words_q    <= fetched_words_q;
      // A second swap with no load in between has no page to go to.
      fetched_words_q <= '0;
    end
  end

  function automatic streams_t scaled(streams_t strides, logic [31:0] count);
    return '{
        position: strides.position * count,
        a: strides.a * count[19:0],
        b: strides.b * count[19:0],
        c: strides.c * count[19:0],
        d: strides.d * count[19:0]
    };
  endfunction

  function automatic logic [BodyBits-1:0] boot_load(logic [16:0] words);
    transfer_t load;
    load.bank  = BankCode;
    load.run   = 21'(words * WordBytes);
    load.beats = 20'((words * WordBytes + BusBytes - 1) / BusBytes);
    return BodyBits'(load);
  endfunction

  streams_t idle_page;
  assign idle_page = '{a: page_q ? '0 : 20'(PageWords * WordBytes), default: '0};

  always_ff @(posedge clk_i) begin
    case (state_q)
      Idle:
      if (start_i) begin
        job_o                         <= '0;
        job_o.body                    <= boot_load(boot_words_i);
        job_o.loop_nest.base.position <= boot_address_i;
        job_o.loop_nest.base.a        <= idle_page.a;
        waits_o                       <= '0;
      end
      Head:
      if (takes_job) begin
        unit_q               <= unit;
        extra_words_q        <= header.extra_words;
        terms_q              <= header.terms;
        job_o.axis_count     <= header.axes;
        job_o.body           <= BodyBits'(word[WordBits-1-:FirstBodyBits]);
        job_o.word           <= page_word_q + 32'(pc_q);
        job_o.loop_nest.axes <= '0;
        for (int each = 0; each < Units; each++) begin
          waits_o[each]   <= header.waits[8*each+:8] != 0;
          tickets_o[each] <= issued_q[each] + 1 - 32'(header.waits[8*each+:8]);
        end
      end
      Extra: begin
        if (index_q == 0) job_o.body[FirstBodyBits+:WordBits] <= word;
        else if (index_q == 1) job_o.body[FirstBodyBits+WordBits+:WordBits] <= word;
        else job_o.body[FirstBodyBits+2*WordBits+:WordBits] <= word;
      end
      Base: job_o.loop_nest.base <= is_fetch ? add_streams(address_word.streams, idle_page) : address_word.streams;
      Terms: begin
        job_o.loop_nest.base <= add_streams(
            job_o.loop_nest.base, scaled(address_word.streams, counters_q[address_word.tag[$clog2(Counters)-1:0]])
        );
      end
      Strides: job_o.loop_nest.axes[index_q[2:0]] <= address_word;
      default: ;
    endcase
  end

  logic unused_beats;
  assign unused_beats = ^transfer.beats;

endmodule
