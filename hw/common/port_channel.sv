// One direction of the memory port: a skid buffer, and a count of the requests that memory has yet to answer.
// A request that has been offered stays offered until it is taken, even if the core is reset meanwhile.
module port_channel #(
    parameter int unsigned Width       = 32,
    parameter int unsigned Outstanding = 128
) (
    input  logic             clk_i,
    input  logic             rst_ni,
    // The core's side. `ready_o` is a register, which keeps the port's back-pressure off the paths inside the core.
    // `ready_next_o` is its next value, for other registers.
    input  logic             valid_i,
    output logic             ready_o,
    output logic             ready_next_o,
    input  logic [Width-1:0] request_i,
    // The memory's side.
    output logic             valid_o,
    input  logic             ready_i,
    output logic [Width-1:0] request_o,
    input  logic             response_i,
    // No request is on offer, and every one has had its response.
    output logic             idle_o
);

  typedef logic [$clog2(Outstanding):0] count_t;

  count_t pending_q;
  logic [Width-1:0] request_q;
  logic takes, stalls, held_q;

  assign takes = valid_i && ready_o;
  assign valid_o = held_q || takes;
  assign request_o = held_q ? request_q : request_i;
  assign stalls = valid_o && !ready_i;
  // The count lags by a cycle, so one entry is kept spare.
  assign ready_next_o = !rst_ni || (!stalls && pending_q < count_t'(Outstanding - 1));
  assign idle_o = pending_q == 0 && !valid_i;

  always_ff @(posedge clk_i) begin
    held_q  <= rst_ni && stalls;
    ready_o <= ready_next_o;
    if (valid_i && !held_q) request_q <= request_i;
    if (!rst_ni) pending_q <= '0;
    else if (takes != response_i) pending_q <= takes ? pending_q + 1'b1 : pending_q - 1'b1;
  end

  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      request_holds : assert (!$past(rst_ni && stalls) || (valid_o && request_o == $past(request_o)));
      response_was_requested : assert (!response_i || pending_q > count_t'(held_q));
      held_request_blocks : assert (!held_q || (!ready_o && pending_q != 0));
      within_outstanding : assert (32'(pending_q) + 32'(ready_o) <= Outstanding);
    end
  end

endmodule
