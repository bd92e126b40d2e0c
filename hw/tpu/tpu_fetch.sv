// The code bank and the fetch pipeline: an address, the memory's output, then the word that the sequencer decodes.
// The bank has two pages: one runs while a load fills the other, and a swap exchanges them.
// A run starts with three words that are in no page: a load of the first page, and a swap.
module tpu_fetch
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned BusBytes = 16
) (
    input  logic                   clk_i,
    input  logic                   rst_ni,
    input  logic  [          31:0] boot_address_i,
    input  logic  [          16:0] boot_words_i,
    // The load unit's writes, to the page that is not running.
    input  logic                   write_i,
    input  logic  [          19:0] write_address_i,
    input  logic  [  BusBytes-1:0] write_strobe_i,
    input  logic  [8*BusBytes-1:0] write_data_i,
    output logic                   valid_o,
    output code_t                  word_o,
    output pc_t                    pc_o,
    // The word is past the end of its page, which has `page_words_i` words.
    output logic                   outside_o,
    input  logic  [          16:0] page_words_i,
    input  logic                   hold_i,
    // Continues at `target_i`, which is decoded TakenLatency cycles after this word.
    input  logic                   jump_i,
    input  pc_t                    target_i,
    // Drops every word in flight, and a cycle later continues at `resume_i`, in the other page if `swap_i`.
    input  logic                   flush_i,
    input  logic                   swap_i,
    input  pc_t                    resume_i
);

  localparam int unsigned LineBytes = BusBytes > WordBytes ? BusBytes : WordBytes;
  localparam int unsigned PageBytes = PageWords * WordBytes;

  function automatic code_t boot_load(logic [16:0] words);
    header_t   header;
    transfer_t load;
    header        = '0;
    header.opcode = OpcodeLoad;
    load          = '0;
    load.bank     = BankCode;
    load.run      = 21'(words * WordBytes);
    load.beats    = 20'((words * WordBytes + BusBytes - 1) / BusBytes);
    return code_t'({load, header});
  endfunction

  pc_t pc, next_pc_q, read_pc_q;
  logic page_q, flushed_q;
  // Which of the boot words comes next: the load's address, or the swap.
  logic [1:0] boot_q;
  logic [8*LineBytes-1:0] line;

  assign pc = jump_i ? target_i : next_pc_q;

  sram #(
      .Bytes      (2 * PageBytes),
      .LineBytes  (LineBytes),
      .ColumnBytes(BusBytes),
      .StrobeBytes(1)
  ) u_code (
      .clk_i,
      .read_i         (!hold_i),
      .read_address_i ((page_q ? PageBytes : 0) + 32'(pc) % PageWords * WordBytes),
      .read_data_o    (line),
      .write_i,
      .write_address_i((page_q ? 0 : PageBytes) + 32'(write_address_i) % PageBytes),
      .write_strobe_i,
      .write_data_i
  );

  always_ff @(posedge clk_i) begin
    if (!rst_ni) begin
      {page_q, flushed_q, outside_o} <= '0;
      boot_q  <= 2'b01;
      valid_o <= 1'b1;
      word_o  <= boot_load(boot_words_i);
      pc_o    <= '0;
    end else if (!hold_i) begin
      page_q    <= page_q ^ swap_i;
      flushed_q <= flush_i;
      next_pc_q <= flush_i ? resume_i : pc + 1'b1;
      read_pc_q <= pc;
      boot_q    <= boot_q << 1;
      valid_o   <= !(jump_i || flush_i || flushed_q);
      outside_o <= boot_q == 0 && 17'(read_pc_q) >= page_words_i;
      pc_o      <= read_pc_q;
      if (boot_q == 0) word_o <= line[$bits(code_t)*(32'(read_pc_q)%(LineBytes/WordBytes))+:$bits(code_t)];
      else word_o <= boot_q[0] ? code_t'(boot_address_i) : code_t'(OpcodeSwap);
    end
  end

  always_ff @(posedge clk_i) if (rst_ni && (jump_i || flush_i)) redirect_is_taken : assert (!hold_i);

endmodule
