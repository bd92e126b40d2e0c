// Checks the vector unit's instructions and addresses, two cycles behind the issue stage.
module tpu_vector_check
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Lanes            = 16,
    parameter int unsigned Ports            = 3,
    parameter int unsigned BankBytes        = 32768,
    parameter int unsigned AccumulatorBytes = 32768
) (
    input  logic                        clk_i,
    input  logic                        rst_ni,
    // High while any instruction is in the unit.
    input  logic                        enable_i,
    input  vector_t                     job_i,
    input  logic    [             31:0] word_i,
    input  logic    [VectorSources-1:0] loads_i,
    input  access_t [        Ports-1:0] reads_i,
    input  read_t   [        Ports-1:0] formats_i,
    input  access_t                     write_i,
    output report_t                     report_o
);

  function automatic logic [7:0] access_bytes(element_e element, logic splat);
    return (splat ? 8'd1 : 8'(Lanes)) << (element == ElementWord ? 2 : element == ElementHalf ? 1 : 0);
  endfunction

  function automatic int unsigned capacity(bank_e bank);
    return bank == BankAccumulator ? AccumulatorBytes : in_scratchpad(bank) ? bank_bytes(bank, BankBytes) : 0;
  endfunction

  // There is one for each read port, and then the write.
  typedef struct packed {
    access_t    access;
    logic [7:0] size;
  } sized_t;

  sized_t [Ports:0] sized_q;
  logic valid_q, illegal_q, fills_q;
  logic [31:0] word_q;

  always_ff @(posedge clk_i) begin
    valid_q <= rst_ni && (loads_i != 0 || write_i.valid);
    if (enable_i) begin
      logic fills;
      fills = job_i.lookup == LookupFill;
      for (int port = 0; port < Ports; port++)
        sized_q[port] <= {reads_i[port], access_bytes(formats_i[port].element, formats_i[port].splat)};
      sized_q[Ports] <= {write_i, fills ? 8'd4 : access_bytes(job_i.output_element, 1'b0)};
      word_q <= word_i;
      fills_q <= fills;
      // The last sources share a port, and the last one's address is a bounded instruction's coordinates.
      illegal_q <= $countones(loads_i[VectorSources-1:Ports-1]) > 1 || (loads_i[3] && job_i.bounded) ||
          (job_i.cross_lane && (job_i.reduction == ReductionNone || job_i.inner_axes == 0)) ||
          !(job_i.lane.scale inside {ScaleNone, ScaleMul, ScaleFmul, ScaleExp, ScaleReciprocal, ScaleRsqrt}) ||
          job_i.lane.narrow > NarrowBf16 ||
          (!fills && job_i.output_bank == BankAccumulator && job_i.output_element != ElementWord);
    end
  end

  always_ff @(posedge clk_i) begin
    report_o.fault <= FaultNone;
    if (rst_ni && valid_q) begin
      logic illegal, bad;
      illegal = illegal_q;
      bad = 1'b0;
      for (int each = 0; each <= Ports; each++) begin
        int unsigned room;
        room = each == Ports && fills_q ? TableBytes : capacity(sized_q[each].access.bank);
        if (sized_q[each].access.valid) begin
          illegal |= room == 0;
          bad |= bad_access(sized_q[each].access.address, 32'(sized_q[each].size), room);
        end
      end
      report_o <= '{fault: illegal ? FaultIllegalInstruction : bad ? FaultBadAddress : FaultNone, word: word_q};
    end
  end

  logic unused_fields;
  assign unused_fields = ^{job_i, formats_i};

endmodule
