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

  logic [Width-1:0] entries_q[Depth];
  logic [$clog2(Depth)-1:0] head, tail;

  fifo_pointers #(
      .Depth(Depth)
  ) u_pointers (
      .*,
      .head_o(head),
      .tail_o(tail)
  );

  always_ff @(posedge clk_i) begin
    if (pop_i) data_o <= entries_q[head];
    if (push_i) entries_q[tail] <= data_i;
  end

endmodule
