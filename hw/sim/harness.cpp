// The clock loop, and the memory behind a core's port. Nothing here computes a program's results.
// backends/verilator/simulator.py calls the functions at the end.

#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <random>
#include <vector>

#include "Vcore.h"
#include "verilated.h"

namespace {

constexpr size_t kBusBytes = sizeof(std::remove_reference_t<decltype(Vcore::read_data_i)>);
constexpr int kEventKinds = 8;

struct Beat {
  uint64_t due;
  uint32_t address;
  uint64_t strobe;
  uint8_t data[kBusBytes];
};

struct Simulation {
  VerilatedContext context;
  std::unique_ptr<Vcore> core;
  uint8_t* memory;
  uint32_t latency;
  uint32_t stall_percent;
  std::minstd_rand random;
  uint64_t cycle = 0;
  std::deque<Beat> reads, writes;
  std::vector<uint64_t> events[kEventKinds];

  bool flows() { return stall_percent == 0 || random() % 100 >= stall_percent; }

  bool due(const std::deque<Beat>& beats) { return !beats.empty() && beats.front().due <= cycle && flows(); }

  void drive_port() {
    core->read_ready_i = flows();
    core->write_ready_i = flows();
    if ((core->write_landed_i = due(writes))) {
      const Beat& beat = writes.front();
      for (size_t byte = 0; byte < kBusBytes; byte++) {
        if (beat.strobe >> byte & 1) memory[beat.address + byte] = beat.data[byte];
      }
      writes.pop_front();
    }
    if ((core->read_data_valid_i = due(reads))) {
      std::memcpy(&core->read_data_i, reads.front().data, kBusBytes);
      reads.pop_front();
    }
  }

  // A read sees memory as it is when asked, and a write changes it only on landing: the order that
  // exposes a core which reads too early.
  void sample_port() {
    if (core->read_valid_o && core->read_ready_i) {
      reads.push_back({cycle + latency, core->read_address_o, 0, {}});
      std::memcpy(reads.back().data, memory + core->read_address_o, kBusBytes);
    }
    if (core->write_valid_o && core->write_ready_i) {
      writes.push_back({cycle + latency, core->write_address_o, core->write_strobe_o, {}});
      std::memcpy(writes.back().data, &core->write_data_o, kBusBytes);
    }
    for (unsigned bits = core->events_o, kind = 0; bits; bits >>= 1, kind++) {
      if (bits & 1) events[kind].push_back(cycle + 1);
    }
  }

  void clock(bool high) {
    core->clk_i = high;
    core->eval();
  }
};

}  // namespace

extern "C" {

// `memory_bytes` is a whole number of beats. Registers and on-chip memories start with random contents.
Simulation* accy_open(uint8_t* memory, uint32_t memory_bytes, uint32_t boot_address, uint32_t boot_words,
                      uint32_t latency, uint32_t stall_percent, uint32_t seed) {
  auto* simulation = new Simulation;
  simulation->context.randReset(2);
  simulation->context.randSeed(seed + 1);
  simulation->context.fatalOnError(false);
  simulation->core = std::make_unique<Vcore>(&simulation->context);
  simulation->memory = memory;
  simulation->latency = latency;
  simulation->stall_percent = stall_percent;
  simulation->random.seed(seed + 1);

  Vcore& core = *simulation->core;
  core.memory_bytes_i = memory_bytes;
  core.boot_address_i = boot_address;
  core.boot_words_i = boot_words;
  core.rst_ni = core.start_i = core.read_data_valid_i = core.write_landed_i = 0;
  core.read_ready_i = core.write_ready_i = core.status_index_i = 0;
  simulation->context.assertOn(false);
  for (int cycle = 0; cycle < 4; cycle++) {
    simulation->clock(false);
    simulation->clock(true);
  }
  simulation->context.assertOn(true);
  core.rst_ni = core.start_i = 1;
  return simulation;
}

// Runs until `cycle_limit` cycles have passed in all. Gives 1 when the core is done, -1 when one of
// its assertions failed, else 0.
int accy_run(Simulation* simulation, uint64_t cycle_limit) {
  Vcore& core = *simulation->core;
  Verilated::threadContextp(&simulation->context);
  for (; simulation->cycle < cycle_limit && !core.done_o; simulation->cycle++) {
    simulation->drive_port();
    simulation->clock(false);
    simulation->sample_port();
    simulation->clock(true);
    core.start_i = 0;
  }
  return simulation->context.gotError() ? -1 : core.done_o;
}

uint64_t accy_status(Simulation* simulation, uint32_t index) {
  simulation->core->status_index_i = index;
  simulation->core->eval();
  return simulation->core->status_o;
}

uint64_t accy_event_count(Simulation* simulation, uint32_t kind) { return simulation->events[kind].size(); }

const uint64_t* accy_events(Simulation* simulation, uint32_t kind) { return simulation->events[kind].data(); }

void accy_close(Simulation* simulation) { delete simulation; }
}
