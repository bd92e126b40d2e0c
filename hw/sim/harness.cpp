// The clock loop, and the memory behind a core's port. Nothing here computes a program's results.
// backends/verilator/simulator.py calls the functions at the end.

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <random>
#include <vector>

#include "Vcore.h"
#include "verilated.h"

// Only a model that is built for waveforms has any code for them.
#if defined(DUMP_FST)
#include "verilated_fst_c.h"
using WaveFile = VerilatedFstC;
#elif defined(DUMP_LEVEL)
#include "verilated_vcd_c.h"
// Verilator hangs after a write that fails, so it is not told. The failure stays in errno.
struct VcdOutput : VerilatedVcdFile {
  ssize_t write(const char* bytes, ssize_t count) override {
    const ssize_t written = VerilatedVcdFile::write(bytes, count);
    return written < 0 && errno != EINTR && errno != EAGAIN ? count : written;
  }
};
struct WaveFile : private VcdOutput, VerilatedVcdC {
  WaveFile() : VerilatedVcdC(static_cast<VcdOutput*>(this)) {}
  using VerilatedVcdC::close;
  using VerilatedVcdC::open;
};
#endif

namespace {

constexpr size_t kBusBytes = sizeof(std::remove_reference_t<decltype(Vcore::read_data_i)>);
// The first logs hold the cycles of each kind of event. The last two stay empty unless the run is watched.
enum { kEventKinds = 8, kActivityLog = kEventKinds, kTrafficLog, kLogs };
constexpr int kActivityBits = 16;
constexpr int kTicksPerCycle = 10;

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
  std::vector<uint64_t> logs[kLogs];
  bool watched = false;
  uint32_t activity = ~0u;
  uint64_t bytes_read = 0, bytes_written = 0;
  int write_error = 0;
#ifdef DUMP_LEVEL
  WaveFile wave;
  uint64_t wave_start = 0, wave_end = 0;
#endif

  bool not_stalled() { return stall_percent == 0 || random() % 100 >= stall_percent; }

  bool due(const std::deque<Beat>& beats) { return !beats.empty() && beats.front().due <= cycle && not_stalled(); }

  void drive_port() {
    core->read_ready_i = not_stalled();
    core->write_ready_i = not_stalled();
    if ((core->write_ack_i = due(writes))) {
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

  // A read samples memory at its request, and a write changes memory only at its acknowledgement: the order
  // that exposes a core which reads too early.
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
      if (bits & 1) logs[kind].push_back(cycle + 1);
    }
  }

  // Logs each change of activity, and the traffic so far at each event.
  void watch() {
    if (core->activity_o != activity) {
      activity = core->activity_o;
      logs[kActivityLog].push_back(cycle << kActivityBits | activity);
    }
    if (core->read_valid_o && core->read_ready_i) bytes_read += kBusBytes;
    if (core->write_valid_o && core->write_ready_i) bytes_written += __builtin_popcountll(core->write_strobe_o);
    if (core->events_o) logs[kTrafficLog].insert(logs[kTrafficLog].end(), {cycle + 1, bytes_read, bytes_written});
  }

  // The FST writer ignores its errors, so errno is all that shows them.
  template <typename Action>
  void check_io(Action action) {
    errno = 0;
    action();
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == EIO || errno == EPIPE) write_error = errno;
  }

  void dump(uint64_t tick) {
#ifdef DUMP_LEVEL
    if (wave_start <= tick && tick <= wave_end) check_io([&] { wave.dump(tick); });
#endif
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
#ifdef DUMP_LEVEL
  simulation->context.traceEverOn(true);
#endif
  simulation->core = std::make_unique<Vcore>(&simulation->context);
  simulation->memory = memory;
  simulation->latency = latency;
  simulation->stall_percent = stall_percent;
  simulation->random.seed(seed + 1);

  Vcore& core = *simulation->core;
  core.memory_bytes_i = memory_bytes;
  core.boot_address_i = boot_address;
  core.boot_words_i = boot_words;
  core.rst_ni = core.start_i = core.read_data_valid_i = core.write_ack_i = 0;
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

void accy_watch(Simulation* simulation) { simulation->watched = true; }

#ifdef DUMP_LEVEL
// Records the cycles from `start` up to `end`.
void accy_wave(Simulation* simulation, const char* path, uint64_t start, uint64_t end) {
  simulation->wave_start = kTicksPerCycle * start;
  simulation->wave_end = kTicksPerCycle * end;
  simulation->core->trace(&simulation->wave, 99);
  // A nanosecond is a cycle.
  simulation->wave.spTrace()->set_time_resolution("100ps");
  simulation->check_io([&] { simulation->wave.open(path); });
  simulation->dump(0);
}
#endif

// Runs until `cycle_limit` cycles have passed in all. Returns 1 when the core is done, -1 when one of
// its assertions failed or its waveform cannot be written, else 0.
int accy_run(Simulation* simulation, uint64_t cycle_limit) {
  Vcore& core = *simulation->core;
  Verilated::threadContextp(&simulation->context);
  for (; simulation->cycle < cycle_limit && !core.done_o; simulation->cycle++) {
    simulation->drive_port();
    simulation->clock(false);
    simulation->dump(kTicksPerCycle * simulation->cycle + kTicksPerCycle / 2);
    simulation->sample_port();
    if (simulation->watched) simulation->watch();
    simulation->clock(true);
    simulation->dump(kTicksPerCycle * (simulation->cycle + 1));
    core.start_i = 0;
  }
  return simulation->context.gotError() || simulation->write_error ? -1 : core.done_o;
}

uint64_t accy_status(Simulation* simulation, uint32_t index) {
  simulation->core->status_index_i = index;
  simulation->core->eval();
  return simulation->core->status_o;
}

uint64_t accy_log_size(Simulation* simulation, uint32_t log) { return simulation->logs[log].size(); }

const uint64_t* accy_log(Simulation* simulation, uint32_t log) { return simulation->logs[log].data(); }

// Returns the errno with which writing the waveform failed, or 0.
int accy_close(Simulation* simulation) {
  const std::unique_ptr<Simulation> owned(simulation);
#ifdef DUMP_LEVEL
  simulation->check_io([&] { simulation->wave.close(); });
#endif
  return simulation->write_error;
}
}
