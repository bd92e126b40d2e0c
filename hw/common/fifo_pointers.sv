// The state of a first-in, first-out queue: the entry to read, the entry to write, and registered flags.
// Depth is a power of two.
module fifo_pointers #(
    parameter int unsigned Depth = 4
) (
    input  logic                     clk_i,
    input  logic                     rst_ni,
    input  logic                     push_i,
    input  logic                     pop_i,
    output logic [$clog2(Depth)-1:0] head_o,
    output logic [$clog2(Depth)-1:0] tail_o,
    output logic                     empty_o,
    output logic                     full_o
);

  typedef logic [$clog2(Depth)-1:0] index_t;

  always_ff @(posedge clk_i) begin
    if (!rst_ni) begin
      head_o  <= '0;
      tail_o  <= '0;
      empty_o <= 1'b1;
      full_o  <= 1'b0;
    end else begin
      if (pop_i) head_o <= head_o + 1'b1;
      if (push_i) tail_o <= tail_o + 1'b1;
      if (push_i != pop_i) begin
        empty_o <= pop_i && index_t'(head_o + 1'b1) == tail_o;
        full_o  <= push_i && index_t'(tail_o + 1'b1) == head_o;
      end
    end
  end

  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      no_overflow : assert (!(push_i && full_o));
      no_underflow : assert (!(pop_i && empty_o));
      flags_match_pointers : assert (2'(empty_o) + 2'(full_o) == 2'(head_o == tail_o));
    end
  end

endmodule
