#include "timing.h"

#include <algorithm>

#include "step.h"

namespace sass {
namespace {

// Assumed latencies. One matters only if the instruction holds a scoreboard, since the compiler has
// put the fixed ones in the stall counts.
constexpr Cycle kL1 = 33, kShared = 23, kConstant = 28, kPipe = 18, kConvergenceRead = 10;
constexpr Cycle kOther = 20, kNoLanes = 4, kOperandsRead = 10, kJump = 7, kBarrier = 20;

constexpr int kBanks = 32, kBankBytes = 4, kSectorBytes = 32, kSectorsInLine = 4;

// The distinct words or sectors at which the lanes' accesses begin, in order.
std::vector<Wide> pieces_of(const Step& step, int piece_bytes) {
  std::vector<Wide> pieces;
  for_lanes(step.lanes,
            [&](int lane) { pieces.push_back(step.access.addresses[lane] / piece_bytes); });
  std::ranges::sort(pieces);
  pieces.erase(std::unique(pieces.begin(), pieces.end()), pieces.end());
  return pieces;
}

int shared_waves(const Step& step) {
  int waves = step.access.bytes == 16 ? 2 : 1, in_bank[kBanks] = {};
  for (const Wide word : pieces_of(step, kBankBytes)) {
    waves = std::max(waves, ++in_bank[word % kBanks]);
  }
  return waves;
}

}  // namespace

Timing::Pipe Timing::pipe_of(const Instruction& instruction) {
  if (instruction.is_uniform) return no_pipe;
  switch (instruction.unit) {
    case Unit::logic:
      return logic;
    case Unit::float32:
    case Unit::multiplier:
      return multiply_add;
    case Unit::float64:
    case Unit::float64_width:
      return float64;
    case Unit::transcendental:
      return transcendental;
    case Unit::memory:
    case Unit::shuffle:
      return load_store;
    default:
      return no_pipe;
  }
}

void Timing::start(Warp& warp, Cycle now) {
  warp.clock.next = now;
  warp.clock.partition = multiprocessors_[warp.block.multiprocessor].warps_started++ % kPartitions;
}

void Timing::wake(Warp& warp, Cycle now) const { warp.clock.next = now + kBarrier; }

Cycle Timing::earliest(const Warp& warp) const {
  const Instruction& instruction = warp.block.kernel.code.at(warp.pc);
  const WarpClock& clock = warp.clock;
  const Partition& partition =
      multiprocessors_[warp.block.multiprocessor].partitions[clock.partition];
  Cycle cycle = std::max(clock.next, partition.scheduler);
  for (int i = 0; i < Control::kScoreboards; ++i) {
    if (instruction.control.awaited >> i & 1) cycle = std::max(cycle, clock.scoreboards[i]);
  }
  // The other pipes have queues, so they do not hold up the warp.
  const Pipe pipe = pipe_of(instruction);
  const bool holds_up = pipe == logic || pipe == multiply_add || (pipe == float64 && !is_turing());
  return holds_up ? std::max(cycle, partition.pipes[pipe]) : cycle;
}

Timing::Span Timing::occupy_pipe(const Step& step, Multiprocessor& multiprocessor,
                                 Cycle now) const {
  const Pipe pipe = pipe_of(step.instruction);
  const Unit unit = step.instruction.unit;
  if (pipe == no_pipe || (!step.lanes && pipe != logic && pipe != multiply_add)) {
    return {now, now + kOther};
  }
  Cycle& free = multiprocessor.partitions[step.warp.clock.partition].pipes[pipe];
  Cycle start = std::max(now, free), interval = 2, latency = kPipe;
  if (pipe == transcendental) interval = 8;
  if (pipe == load_store && step.has("128")) interval = 4;
  if (unit == Unit::float32 && card_.architecture == 90) interval = 1;
  if (pipe == float64) {
    interval = card_.float64_interval;
    latency = std::max<Cycle>(card_.float64_latency, unit == Unit::float64_width ? kPipe : 0);
    if (is_turing()) {
      start = std::max(now, multiprocessor.float64_unit);
      multiprocessor.float64_unit = start + interval;
    }
  }
  free = start + interval;
  return {start, start + latency};
}

// The port takes a cycle for each wave: a set of words in different banks, or a cache line.
Timing::Span Timing::access_memory(const Step& step, Multiprocessor& multiprocessor,
                                   Cycle earliest) const {
  const Cycle start = std::max(earliest, multiprocessor.memory_port);
  if (is_shared(step.access.addresses[first_lane(step.lanes)])) {
    const int waves = shared_waves(step);
    multiprocessor.memory_port = start + waves;
    return {start, start + kShared + 2 * (waves - 1)};
  }
  const std::vector<Wide> sectors = pieces_of(step, kSectorBytes);
  multiprocessor.memory_port = start + 1;
  for (size_t i = 1; i < sectors.size(); ++i) {
    multiprocessor.memory_port += sectors[i] / kSectorsInLine != sectors[i - 1] / kSectorsInLine;
  }
  Cycle done = start + kL1;
  if (step.access.kind == Access::store) {
    step.warp.clock.stores_done = start + card_.l2_latency / 2;
  } else if (step.access.kind == Access::atomic || step.has("STRONG")) {
    done = start + card_.l2_latency;
  } else {
    for (size_t i = 0; i < sectors.size(); ++i) {
      const Cycle if_missed = start + card_.l2_latency + i / 2;
      done = std::max(done, multiprocessor.l1.emplace(sectors[i], if_missed).first->second);
    }
  }
  return {start, done};
}

void Timing::issue(const Step& step, Cycle now) {
  WarpClock& clock = step.warp.clock;
  Multiprocessor& multiprocessor = multiprocessors_[step.warp.block.multiprocessor];
  const Control& control = step.instruction.control;
  multiprocessor.partitions[clock.partition].scheduler = now + 1;
  clock.next = now + std::max<Cycle>(control.stall, 1) + (step.has_jumped ? kJump : 0);

  Span span = occupy_pipe(step, multiprocessor, now);
  if (!step.lanes) span.done = now + kNoLanes;
  switch (step.instruction.unit) {
    case Unit::memory:
    case Unit::atomic:
      if (step.lanes) span = access_memory(step, multiprocessor, span.start);
      break;
    case Unit::shuffle:
      if (!step.lanes) break;
      span.start = std::max(span.start, multiprocessor.memory_port);
      span.done = span.start + kShared;
      multiprocessor.memory_port = span.start + 1;
      break;
    case Unit::constant:
      if (step.lanes) span.done = now + kConstant;
      break;
    case Unit::convergence_read:
      span.done = now + kConvergenceRead;
      break;
    case Unit::fence:
      clock.next = span.done = std::max(now, clock.stores_done) + card_.l2_latency;
      break;
    case Unit::invalidation:
      multiprocessor.l1.clear();
      break;
    default:
      break;
  }

  const auto hold = [&](int scoreboard, Cycle until) {
    if (scoreboard >= Control::kScoreboards) return;
    clock.scoreboards[scoreboard] = std::max(clock.scoreboards[scoreboard], until);
  };
  hold(control.written, span.done);
  hold(control.read, step.lanes ? span.start + kOperandsRead : now + kNoLanes);
}

}  // namespace sass
