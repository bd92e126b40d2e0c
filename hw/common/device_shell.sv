// What makes either core a device: run control, the memory window and the memory port.
//
// The core is held in reset except while `running_o` is high, so a run needs no reset from outside. A fault or an abort
// resets the core at once; the shell then waits for the responses that memory still owes, and only then raises `done_o`.
module device_shell #(
    parameter int unsigned BusBytes    = 16,
    parameter int unsigned Outstanding = 128,
    // The core's codes for the two faults that the shell raises.
    parameter logic [2:0]  BadBase     = 1,
    parameter logic [2:0]  Aborted     = 2
) (
    input  logic                  clk_i,
    input  logic                  rst_ni,
    // The host's side. `start_i` is ignored during a run, and `abort_i` outside one. The window is `memory_bytes_i`
    // from `base_address_i`: both are multiples of BusBytes, and constant from the start until `done_o`.
    input  logic                  start_i,
    input  logic                  abort_i,
    input  logic [          31:0] base_address_i,
    input  logic [          31:0] memory_bytes_i,
    output logic                  done_o,
    // A run starts in this cycle, or is under way.
    output logic                  starts_o,
    output logic                  busy_o,
    // The run's first fault. Zero is none.
    output logic [           2:0] fault_o,
    output logic [          31:0] fault_address_o,
    // The core's side. Its addresses count from the base.
    output logic                  running_o,
    input  logic                  halt_i,
    input  logic [           2:0] fault_i,
    input  logic [          31:0] fault_address_i,
    input  logic                  read_valid_i,
    output logic                  read_ready_o,
    output logic                  read_ready_next_o,
    input  logic [          31:0] read_offset_i,
    input  logic                  write_valid_i,
    output logic                  write_ready_o,
    input  logic [          31:0] write_offset_i,
    input  logic [  BusBytes-1:0] write_strobe_i,
    input  logic [8*BusBytes-1:0] write_data_i,
    // The memory's side.
    output logic                  read_valid_o,
    input  logic                  read_ready_i,
    output logic [          31:0] read_address_o,
    input  logic                  read_data_valid_i,
    output logic                  write_valid_o,
    input  logic                  write_ready_i,
    output logic [          31:0] write_address_o,
    output logic [  BusBytes-1:0] write_strobe_o,
    output logic [8*BusBytes-1:0] write_data_o,
    input  logic                  write_ack_i
);

  // ---- Memory port ----

  logic [31:0] read_offset, write_offset;
  logic reads_idle, writes_idle, unused_write_ready_next;

  assign read_address_o  = base_address_i + read_offset;
  assign write_address_o = base_address_i + write_offset;

  port_channel #(
      .Width      (32),
      .Outstanding(Outstanding)
  ) u_reads (
      .clk_i,
      .rst_ni,
      .valid_i     (running_o && read_valid_i),
      .ready_o     (read_ready_o),
      .ready_next_o(read_ready_next_o),
      .request_i   (read_offset_i),
      .valid_o     (read_valid_o),
      .ready_i     (read_ready_i),
      .request_o   (read_offset),
      .response_i  (read_data_valid_i),
      .idle_o      (reads_idle)
  );

  port_channel #(
      .Width      (32 + 9 * BusBytes),
      .Outstanding(Outstanding)
  ) u_writes (
      .clk_i,
      .rst_ni,
      .valid_i     (running_o && write_valid_i),
      .ready_o     (write_ready_o),
      .ready_next_o(unused_write_ready_next),
      .request_i   ({write_offset_i, write_strobe_i, write_data_i}),
      .valid_o     (write_valid_o),
      .ready_i     (write_ready_i),
      .request_o   ({write_offset, write_strobe_o, write_data_o}),
      .response_i  (write_ack_i),
      .idle_o      (writes_idle)
  );

  // ---- Run control ----

  logic bad_base, faults, drained;

  assign starts_o = start_i && !busy_o;
  assign bad_base = (base_address_i | memory_bytes_i) % BusBytes != 0 ||
      33'(base_address_i) + 33'(memory_bytes_i) > 33'h1_0000_0000;
  assign faults = fault_i != 0 || abort_i;
  // A core that stops early has work in its pipelines, so it always gets a second cycle of reset.
  assign drained = busy_o && reads_idle && writes_idle && (!running_o || (halt_i && !faults));

  always_ff @(posedge clk_i) begin
    if (!rst_ni) begin
      {running_o, busy_o, done_o} <= '0;
      fault_o <= '0;
    end else if (starts_o) begin
      {running_o, busy_o, done_o} <= {!bad_base, 2'b10};
      fault_o <= bad_base ? BadBase : '0;
      fault_address_o <= '0;
    end else begin
      if (drained) {busy_o, done_o} <= 2'b01;
      if (running_o) begin
        running_o <= !halt_i && !faults;
        fault_o <= fault_i != 0 ? fault_i : abort_i ? Aborted : '0;
        fault_address_o <= fault_i != 0 ? fault_address_i : '0;
      end
    end
  end

  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      states_nest : assert ((!running_o || busy_o) && !(busy_o && done_o));
      silent_between_runs : assert (busy_o || (reads_idle && writes_idle && !read_valid_o && !write_valid_o));
      read_in_window : assert (!read_valid_o || (read_offset < memory_bytes_i && read_offset % BusBytes == 0));
      write_in_window : assert (!write_valid_o || (write_offset < memory_bytes_i && write_offset % BusBytes == 0));
    end
  end

endmodule
