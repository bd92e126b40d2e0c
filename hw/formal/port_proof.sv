// The memory port of either core, whatever the core inside and the host do. A request stays unchanged until it is
// taken, none is new after a fault or an abort, and from `done_o` on nothing is offered and memory owes nothing.
module port_proof (
    input logic        clk_i,
    input logic        rst_ni,
    input logic        start_i,
    input logic        abort_i,
    input logic [31:0] base_address_i,
    input logic [31:0] memory_bytes_i,
    input logic        halt_i,
    input logic [ 2:0] fault_i,
    input logic [31:0] fault_address_i,
    input logic        read_valid_i,
    input logic [31:0] read_offset_i,
    input logic        write_valid_i,
    input logic [31:0] write_offset_i,
    input logic [ 3:0] write_strobe_i,
    input logic [31:0] write_data_i,
    input logic        read_ready_i,
    input logic        read_data_valid_i,
    input logic        write_ready_i,
    input logic        write_ack_i
);

  logic done_o, starts_o, busy_o, running_o;
  logic read_ready_o, read_ready_next_o, write_ready_o, read_valid_o, write_valid_o;
  logic [2:0] fault_o;
  logic [3:0] write_strobe_o;
  logic [31:0] fault_address_o, read_address_o, write_address_o, write_data_o;

  starts_in_reset u_reset (.*);

  device_shell #(
      .BusBytes   (4),
      .Outstanding(128)
  ) u_shell (.*);

  // What memory has taken and not answered, what it was offered and did not take, and whether the run has to stop.
  logic [7:0] reads_q, writes_q;
  logic read_stalled_q, write_stalled_q, stopped_q;

  always_ff @(posedge clk_i) begin
    reads_q         <= rst_ni ? reads_q + 8'(read_valid_o && read_ready_i) - 8'(read_data_valid_i) : '0;
    writes_q        <= rst_ni ? writes_q + 8'(write_valid_o && write_ready_i) - 8'(write_ack_i) : '0;
    read_stalled_q  <= rst_ni && read_valid_o && !read_ready_i;
    write_stalled_q <= rst_ni && write_valid_o && !write_ready_i;
    stopped_q       <= rst_ni && !starts_o && (stopped_q || abort_i || fault_i != 0);
  end

  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      assume (!(read_data_valid_i && reads_q == 0) && !(write_ack_i && writes_q == 0));
      assume (!busy_o || (base_address_i == $past(base_address_i) && memory_bytes_i == $past(memory_bytes_i)));
      // transfer_proof.sv shows this of the TPU.
      assume (!read_valid_i || (read_offset_i < memory_bytes_i && read_offset_i % 4 == 0));
      assume (!write_valid_i || (write_offset_i < memory_bytes_i && write_offset_i % 4 == 0));

      read_holds : assert (!read_stalled_q || (read_valid_o && read_address_o == $past(read_address_o)));
      write_holds :
      assert (!write_stalled_q || (write_valid_o && {write_address_o, write_strobe_o, write_data_o} ==
                                   $past({write_address_o, write_strobe_o, write_data_o})));
      stops_issuing : assert (!stopped_q || (read_valid_o == read_stalled_q && write_valid_o == write_stalled_q));
      no_read_after_done : assert (!done_o || (!read_valid_o && reads_q == 0));
      no_write_after_done : assert (!done_o || (!write_valid_o && writes_q == 0));
      // These make the others inductive.
      reads_match : assert (u_shell.u_reads.pending_q == reads_q + 8'(read_stalled_q) && reads_q <= 128);
      writes_match : assert (u_shell.u_writes.pending_q == writes_q + 8'(write_stalled_q) && writes_q <= 128);
      stalls_match : assert ({u_shell.u_reads.held_q, u_shell.u_writes.held_q} == {read_stalled_q, write_stalled_q});
      stop_matches : assert (!(stopped_q && running_o));
    end
  end

endmodule
