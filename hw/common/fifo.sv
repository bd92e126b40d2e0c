// A first-in, first-out queue in a memory with a synchronous read port.
// A popped entry appears in the next cycle, and stays until the next pop.
// Depth is a power of two. The flags are registers.
module fifo #(
    parameter int unsigned Width = 8,
    parameter int unsigned Depth = 4
) (
    input  logic             clk_i,
    input  logic             rst_ni,
    input  logic             push_i,
    input  logic [Width-1:0] data_i,
    input  logic             pop_i,
    output logic [Width-1:0] data_o,
    output logic             empty_o,
    output logic             full_o
);

  typedef logic [$clog2(Depth)-1:0] index_t;

  logic [Width-1:0] entries_q[Depth];
  index_t head_q, tail_q;

  always_ff @(posedge clk_i) begin
    if (pop_i) data_o <= entries_q[head_q];
    if (push_i) entries_q[tail_q] <= data_i;
  end

  always_ff @(posedge clk_i) begin
    if (!rst_ni) begin
      head_q  <= '0;
      tail_q  <= '0;
      empty_o <= 1'b1;
      full_o  <= 1'b0;
    end else begin
      if (pop_i) head_q <= head_q + 1'b1;
      if (push_i) tail_q <= tail_q + 1'b1;
      if (push_i != pop_i) begin
        empty_o <= pop_i && index_t'(head_q + 1'b1) == tail_q;
        full_o  <= push_i && index_t'(tail_q + 1'b1) == head_q;
      end
    end
  end

  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      no_overflow : assert (!(push_i && full_o));
      no_underflow : assert (!(pop_i && empty_o));
      flags_match_pointers : assert (2'(empty_o) + 2'(full_o) == 2'(head_q == tail_q));
    end
  end

endmodule
