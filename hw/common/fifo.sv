// A first-in, first-out queue in a memory with a synchronous read port.
// A popped entry appears in the next cycle, and stays until the next pop. Depth is a power of two.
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

  localparam int unsigned IndexBits = $clog2(Depth);

  logic [Width-1:0] entries_q[Depth];
  // The extra bit tells a full queue from an empty one.
  logic [IndexBits:0] head_q, tail_q;

  assign empty_o = head_q == tail_q;
  assign full_o  = head_q == {~tail_q[IndexBits], tail_q[IndexBits-1:0]};

  always_ff @(posedge clk_i) begin
    if (pop_i) data_o <= entries_q[head_q[IndexBits-1:0]];
    if (push_i) entries_q[tail_q[IndexBits-1:0]] <= data_i;
  end

  always_ff @(posedge clk_i) begin
    if (!rst_ni) begin
      head_q <= '0;
      tail_q <= '0;
    end else begin
      if (pop_i) head_q <= head_q + 1'b1;
      if (push_i) tail_q <= tail_q + 1'b1;
    end
  end

  no_overflow :
  assert property (@(posedge clk_i) rst_ni && push_i |-> !full_o);
  no_underflow :
  assert property (@(posedge clk_i) rst_ni && pop_i |-> !empty_o);

endmodule
