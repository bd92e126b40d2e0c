// The FIFO against a shift register: whatever is pushed comes out once, in order, and the flags are exact.
module fifo_proof (
    input logic       clk_i,
    input logic       rst_ni,
    input logic       push_i,
    input logic [3:0] data_i,
    input logic       pop_i
);

  localparam int unsigned Depth = 8;

  logic [3:0] data, popped_q;
  logic [Depth-1:0][3:0] model_q;
  logic [3:0] count_q;
  logic empty, full, has_popped_q;

  starts_in_reset u_reset (.*);

  fifo #(
      .Width(4),
      .Depth(Depth)
  ) u_fifo (
      .*,
      .data_o (data),
      .empty_o(empty),
      .full_o (full)
  );

  always_ff @(posedge clk_i) begin
    count_q      <= rst_ni ? count_q + 4'(push_i) - 4'(pop_i) : '0;
    has_popped_q <= rst_ni && (has_popped_q || pop_i);
    if (pop_i) {model_q, popped_q} <= {4'b0, model_q};
    if (push_i) model_q[3'(count_q-4'(pop_i))] <= data_i;
  end

  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      assume (!(push_i && count_q == 4'(Depth)) && !(pop_i && count_q == 0));
      flags_are_exact : assert (empty == (count_q == 0) && full == (count_q == 4'(Depth)));
      pops_in_order : assert (!has_popped_q || data == popped_q);
      // These two make the others inductive.
      count_matches : assert (count_q <= 4'(Depth) && 3'(u_fifo.tail - u_fifo.head) == count_q[2:0]);
      for (int place = 0; place < Depth; place++) begin
        assert (4'(place) >= count_q || u_fifo.entries_q[3'(u_fifo.head+3'(place))] == model_q[place]);
      end
    end
  end

endmodule
