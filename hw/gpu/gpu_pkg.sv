// Types that the core's stages share.
package gpu_pkg;
  import gpu_isa_pkg::*;

  typedef logic [31:0] word_t;
  typedef logic [5:0] register_t;
  // The program counter has one bit more than a slot's number, so that running off the end shows.
  typedef logic [$clog2(CodeSlots):0] pc_t;

  // A warp's origin: the values of R5, R6 and R7 in its first lane, and its block's base address in shared memory.
  typedef struct packed {
    word_t block;
    word_t thread;
    word_t global_thread;
    word_t shared_base;
  } origin_t;

  // What the scheduler hands to the address stage: an instruction, or the writeback of a load.
  typedef struct packed {
    instruction_t instruction;
    form_t        form;
    logic         is_writeback;
    logic [4:0]   warp;
    pc_t          pc;
  } issue_t;

  function automatic instruction_t decoded(encoded_t word);
    return {word[$bits(word)-1:$bits(word.opcode)], 7'(word.opcode) + (32'(word.opcode) == Extended ? 7'(word.c) : '0)};
  endfunction

  function automatic logic is_address(mode_e mode);
    return mode inside {ModeAddress, ModeWordAddress};
  endfunction

  function automatic logic is_read_only(register_t number);
    return 32'(number) inside {Zero, BlockIndex, ThreadIndex, GlobalIndex};
  endfunction

  // Extracts `size` bytes of a word, from byte `index` on. Only a single byte can be sign-extended.
  function automatic word_t widen(word_t word, logic [1:0] index, logic [2:0] size, logic is_signed);
    logic [15:0] value;
    value = 16'(word >> 8 * index);
    return size == 4 ? word : size == 2 ? 32'(value) : {{24{is_signed && value[7]}}, value[7:0]};
  endfunction

endpackage
