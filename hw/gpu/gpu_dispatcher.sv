// Runs a program's kernels one after another: fetches each into the code memory, then starts its blocks
// in waves of as many as the warps and the shared memory hold, one warp a cycle.
module gpu_dispatcher
  import gpu_isa_pkg::*;
  import gpu_pkg::*;
#(
    parameter int unsigned Lanes       = 16,
    parameter int unsigned Warps       = 16,
    parameter int unsigned SharedBytes = 16384,
    parameter int unsigned BusBytes    = 16
) (
    input  logic                          clk_i,
    // Out of reset, the dispatcher fetches the kernel at `boot_address_i`.
    input  logic                          rst_ni,
    input  word_t                         boot_address_i,
    input  logic         [          16:0] boot_chunks_i,
    input  word_t                         memory_bytes_i,
    output logic                          halt_o,
    output logic                          kernel_done_o,
    output fault_e                        fault_o,
    output word_t                         kernel_address_o,
    output pc_t                           kernel_slots_o,
    output word_t                         shared_bytes_o,
    // The read port is the dispatcher's while it is fetching.
    output logic                          fetching_o,
    output logic                          request_valid_o,
    input  logic                          request_ready_i,
    output word_t                         request_address_o,
    input  logic                          response_valid_i,
    input  logic         [8*BusBytes-1:0] response_data_i,
    input  pc_t                           pc_i,
    output encoded_t                      instruction_o,
    output logic                          launch_o,
    output logic         [           4:0] launch_warp_o,
    output origin_t                       launch_origin_o,
    output logic         [     Lanes-1:0] launch_mask_o,
    output logic                          running_o,
    // Every warp has exited, and every store has landed.
    input  logic                          wave_done_i
);

  localparam int unsigned LineBytes = BusBytes > InstructionBytes ? BusBytes : InstructionBytes;
  localparam int unsigned CodeBytes = CodeSlots * InstructionBytes;

  typedef enum logic [2:0] {
    Fetch,
    Address,
    FirstSlot,
    SecondSlot,
    Launch,
    Run
  } state_e;

  state_e state_q;
  header_t header_q;
  word_t bytes_q, requested_q, received_q, slot_address;
  logic [$clog2(LineBytes)-1:0] slot_offset_q;
  logic [8*LineBytes-1:0] line;
  logic ends_block, ends_kernel, block_fits;
  word_t block_warps;

  assign fetching_o = state_q inside {Fetch, Address, FirstSlot, SecondSlot};
  assign request_valid_o = state_q == Fetch && requested_q < bytes_q && fault_o == FaultNone;
  assign request_address_o = kernel_address_o + requested_q;
  assign kernel_slots_o = pc_t'(bytes_q / InstructionBytes);
  assign shared_bytes_o = header_q.shared_bytes;
  assign launch_o = state_q == Launch;
  assign running_o = state_q == Run;
  assign block_warps = (32'(header_q.threads) + Lanes - 1) / Lanes;
  assign ends_block = launch_origin_o.thread + Lanes >= 32'(header_q.threads);
  assign launch_mask_o = ~({Lanes{1'b1}} << (32'(header_q.threads) - launch_origin_o.thread));
  assign block_fits = 32'(launch_warp_o) + 1 + block_warps <= Warps &&
      launch_origin_o.shared_base + 2 * header_q.shared_bytes <= SharedBytes;
  assign ends_kernel = launch_origin_o.block == header_q.blocks;
  assign kernel_done_o = running_o && wave_done_i && ends_kernel;
  assign halt_o = kernel_done_o && header_q.next_chunks == 0;

  always_comb begin
    fault_o = FaultNone;
    if (state_q == Fetch) begin
      if (bytes_q == 0 || bytes_q > CodeBytes) fault_o = FaultBadLaunch;
      else if (33'(kernel_address_o) + 33'(bytes_q) > 33'(memory_bytes_i) || kernel_address_o % BusBytes != 0)
        fault_o = FaultBadAddress;
    end else if (launch_o) begin
      if (header_q.blocks == 0 || block_warps == 0 || block_warps > Warps || header_q.shared_bytes > SharedBytes ||
          header_q.shared_bytes % 4 != 0)
        fault_o = FaultBadLaunch;
    end
  end

  always_ff @(posedge clk_i) begin
    case (state_q)
      Fetch: begin
        if (request_valid_o && request_ready_i) requested_q <= requested_q + BusBytes;
        if (response_valid_i) received_q <= received_q + BusBytes;
        if (response_valid_i && received_q + BusBytes == bytes_q) state_q <= Address;
      end
      Address: state_q <= FirstSlot;
      FirstSlot: begin
        header_q[63:0] <= instruction_o;
        state_q        <= SecondSlot;
      end
      SecondSlot: begin
        header_q.shared_bytes <= instruction_o[31:0];
        launch_origin_o       <= '0;
        launch_warp_o         <= '0;
        state_q               <= Launch;
      end
      Launch: begin
        launch_warp_o <= launch_warp_o + 1'b1;
        if (ends_block) begin
          launch_origin_o.block <= launch_origin_o.block + 1;
          launch_origin_o.thread <= '0;
          launch_origin_o.global_thread <= launch_origin_o.global_thread + 32'(header_q.threads) - launch_origin_o.thread;
          launch_origin_o.shared_base <= launch_origin_o.shared_base + header_q.shared_bytes;
          if (!block_fits || launch_origin_o.block + 1 == header_q.blocks) state_q <= Run;
        end else begin
          launch_origin_o.thread <= launch_origin_o.thread + Lanes;
          launch_origin_o.global_thread <= launch_origin_o.global_thread + Lanes;
        end
      end
      default:
      if (wave_done_i) begin
        launch_warp_o               <= '0;
        launch_origin_o.shared_base <= '0;
        state_q                     <= ends_kernel ? Fetch : Launch;
        if (ends_kernel) begin
          kernel_address_o <= kernel_address_o + bytes_q;
          bytes_q          <= 32'(header_q.next_chunks) * ChunkBytes;
          requested_q      <= '0;
          received_q       <= '0;
        end
      end
    endcase
    if (!rst_ni) begin
      state_q          <= Fetch;
      kernel_address_o <= boot_address_i;
      bytes_q          <= 32'(boot_chunks_i) * ChunkBytes;
      requested_q      <= '0;
      received_q       <= '0;
    end
  end

  assign slot_address  = InstructionBytes * (fetching_o ? 32'(state_q == FirstSlot) : 32'(pc_i) % CodeSlots);
  assign instruction_o = line[8*slot_offset_q+:8*InstructionBytes];
  always_ff @(posedge clk_i) slot_offset_q <= $bits(slot_offset_q)'(slot_address);

  sram #(
      .Bytes      (CodeBytes),
      .LineBytes  (LineBytes),
      .ColumnBytes(BusBytes)
  ) u_code (
      .clk_i,
      .read_i         (1'b1),
      .read_address_i (slot_address),
      .read_data_o    (line),
      .write_i        (state_q == Fetch && response_valid_i),
      .write_address_i(received_q),
      .write_strobe_i (1'b1),
      .write_data_i   (response_data_i)
  );

endmodule
