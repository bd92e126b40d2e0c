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
// How long the clock goes on after `done_o`, to show that the port stays silent. It outlasts every pipeline.
constexpr int kCyclesAfterDone = 200;

// How a call of accy_run ends. simulator.py has the messages.
enum State { kRunning, kDone, kFailed, kOutsideWindow, kDoneEarly, kActiveAfterDone };

struct Beat {
  uint64_t due;
  uint32_t address;
  uint64_t strobe;
  uint8_t data[kBusBytes];
};

struct Simulation {
  VerilatedContext context;
  std::unique_ptr<Vcore> core;
  // The core's window, which is all of the memory that there is.
  uint8_t* memory = nullptr;
  uint32_t base = 0, memory_bytes = 0;
  uint64_t abort_cycle = 0;
  State state = kRunning;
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

  bool outside_window(uint32_t address) {
    if (address - base >= memory_bytes || address % kBusBytes) state = kOutsideWindow;
    return state == kOutsideWindow;
  }

  // A read samples memory at its request, and a write changes memory only at its acknowledgement: the order
  // that exposes a core which reads too early.
  void sample_port() {
    if (core->read_valid_o && core->read_ready_i && !outside_window(core->read_address_o)) {
      reads.push_back({cycle + latency, core->read_address_o - base, 0, {}});
      std::memcpy(reads.back().data, memory + reads.back().address, kBusBytes);
    }
    if (core->write_valid_o && core->write_ready_i && !outside_window(core->write_address_o)) {
      writes.push_back({cycle + latency, core->write_address_o - base, core->write_strobe_o, {}});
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

  State outcome() const {
    return state <= kDone && (context.gotError() || write_error) ? kFailed : state;
  }

  // A device's clock does not stop at `done_o`, so neither does this one.
  State idle(int cycles) {
    if (!reads.empty() || !writes.empty()) return kDoneEarly;
    while (cycles--) {
      drive_port();
      clock(false);
      if (core->read_valid_o || core->write_valid_o || !core->done_o) return kActiveAfterDone;
      clock(true);
    }
    return kDone;
  }
};

}  // namespace

extern "C" {

// Resets a new core. Registers and on-chip memories start with random contents.
Simulation* accy_open(uint32_t latency, uint32_t stall_percent, uint32_t seed) {
  auto* simulation = new Simulation;
  simulation->context.randReset(2);
  simulation->context.randSeed(seed + 1);
  simulation->context.fatalOnError(false);
#ifdef DUMP_LEVEL
  simulation->context.traceEverOn(true);
#endif
  simulation->core = std::make_unique<Vcore>(&simulation->context);
  simulation->latency = latency;
  simulation->stall_percent = stall_percent;
  simulation->random.seed(seed + 1);

  Vcore& core = *simulation->core;
  core.rst_ni = core.start_i = core.abort_i = core.read_data_valid_i = core.write_ack_i = 0;
  core.read_ready_i = core.write_ready_i = core.status_index_i = 0;
  simulation->context.assertOn(false);
  for (int cycle = 0; cycle < 4; cycle++) {
    simulation->clock(false);
    simulation->clock(true);
  }
  simulation->context.assertOn(true);
  core.rst_ni = 1;
  return simulation;
}

// Starts a run, with no reset. `memory` appears at `base`, and `abort_i` is high in cycle `abort_cycle`.
void accy_start(Simulation* simulation, uint8_t* memory, uint32_t memory_bytes, uint32_t base, uint32_t boot_address,
                uint32_t boot_words, uint64_t abort_cycle) {
  Vcore& core = *simulation->core;
  simulation->memory = memory;
  core.memory_bytes_i = simulation->memory_bytes = memory_bytes;
  core.base_address_i = simulation->base = base;
  core.boot_address_i = boot_address;
  core.boot_words_i = boot_words;
  core.start_i = 1;
  simulation->abort_cycle = abort_cycle;
  simulation->state = kRunning;
  simulation->cycle = simulation->bytes_read = simulation->bytes_written = 0;
  simulation->activity = ~0u;
  for (auto& log : simulation->logs) log.clear();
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

// Runs until the core is done, or `cycle_limit` cycles of this run have passed. kFailed says that one of the core's
// assertions failed, or that its waveform cannot be written.
int accy_run(Simulation* simulation, uint64_t cycle_limit) {
  Vcore& core = *simulation->core;
  Verilated::threadContextp(&simulation->context);
  for (; simulation->cycle < cycle_limit && simulation->state == kRunning; simulation->cycle++) {
    core.abort_i = simulation->cycle == simulation->abort_cycle;
    simulation->drive_port();
    simulation->clock(false);
    simulation->dump(kTicksPerCycle * simulation->cycle + kTicksPerCycle / 2);
    simulation->sample_port();
    if (simulation->watched) simulation->watch();
    simulation->clock(true);
    simulation->dump(kTicksPerCycle * (simulation->cycle + 1));
    core.start_i = core.abort_i = 0;
    if (core.done_o && simulation->state == kRunning) simulation->state = simulation->idle(0);
  }
  return simulation->outcome();
}

// Clocks a core that is done, and checks that it stays so. The counters are final after this.
int accy_linger(Simulation* simulation) {
  simulation->state = simulation->idle(kCyclesAfterDone);
  return simulation->outcome();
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
