// Streams operands through tpu_lanes with one lane, for tests/hw/lane.py.

#include <cstdint>
#include <cstring>
#include <random>
#include <vector>

#include "Vcore.h"
#include "verilated.h"

// Element i takes word `choices[i]` of `controls`, and the four words from `operands[4 * i]`. With `bubbles`, idle
// cycles with random inputs come between the elements. Each result is read `latency` cycles after its operands.
extern "C" void run_lane(uint64_t count, const uint8_t* controls, const uint16_t* choices, const uint32_t* operands,
                         uint32_t* results, uint32_t latency, bool bubbles) {
  VerilatedContext context;
  context.randReset(2);
  Vcore core(&context);
  std::mt19937 random;
  const auto cycle = [&] {
    core.clk_i = 0;
    core.eval();
    core.clk_i = 1;
    core.eval();
  };
  core.rst_ni = core.valid_i = 0;
  cycle();
  core.rst_ni = 1;

  std::vector<bool> in_flight(latency);
  for (uint64_t issued = 0, finished = 0, now = 0; finished < count; now++) {
    core.valid_i = issued < count && !(bubbles && random() % 3 == 0);
    uint32_t* const inputs[] = {&core.a_i, &core.b_i, &core.c_i, &core.d_i};
    for (int port = 0; port < 4; port++) *inputs[port] = core.valid_i ? operands[4 * issued + port] : random();
    const uint16_t choice = choices[core.valid_i ? issued++ : random() % count];
    std::memcpy(&core.control_i, controls + choice * sizeof core.control_i, sizeof core.control_i);
    in_flight[now % latency] = core.valid_i;
    cycle();
    if (in_flight[(now + 1) % latency]) results[finished++] = core.result_o;
  }
}
