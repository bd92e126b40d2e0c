// Clocks bare_array.sv with changing inputs, and returns a checksum so that no work can be dropped.

#include <cstdint>

#include "Vcore.h"

extern "C" uint32_t clock_bare_array(uint32_t cycles) {
  Vcore array;
  uint32_t checksum = 0;
  for (uint32_t cycle = 0; cycle < cycles; cycle++) {
    array.load_i = cycle % 256 < 16;
    for (int word = 0; word < 4; word++) array.activations_i[word] = array.weights_i[word] = cycle * 2654435761u + word;
    array.clk_i = 0;
    array.eval();
    array.clk_i = 1;
    array.eval();
    checksum += array.sums_o[cycle % 16];
  }
  return checksum;
}
