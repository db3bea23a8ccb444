// As many blocks start as the card holds, and another whenever one ends. Their warps take turns:
// long ones, which is faster, or when timed one instruction each, in the order of the model's
// clock.
#include "scheduler.h"

#include <algorithm>
#include <cfenv>
#include <memory>
#include <optional>
#include <queue>
#include <sstream>

#include "step.h"

namespace sass {
namespace {

constexpr int kLongestTurn = 1000;  // in instructions
constexpr int kMostSharedBytes = 48 << 10;

int blocks_per_multiprocessor(const Card& card, int registers, int warps, int shared_bytes) {
  constexpr int kPartitions = 4, kRegistersInPartition = 16384, kGranule = 8;
  const int registers_of_warp = (registers + kGranule - 1) / kGranule * kGranule * kLanes;
  const int most_warps =
      std::min(card.most_warps, kRegistersInPartition / registers_of_warp * kPartitions);
  return std::min({card.most_blocks, most_warps / warps,
                   card.shared_bytes / std::max(shared_bytes + card.reserved_bytes, 1)});
}

void fill_bank_0(Kernel& kernel, const Launch& launch, const Card& card, Wide grid_workspace) {
  constexpr int kBankBytes = 8192;
  std::vector<char>& bank = kernel.constants[0];
  bank.assign(kBankBytes, 0);
  const auto put = [&](int at, auto... values) {
    ((std::memcpy(&bank[at], &values, sizeof values), at += sizeof values), ...);
  };
  put(0x00, launch.threads, 1, 1, launch.blocks, 1, 1, kSharedWindow);
  put(0x28, kStackTop, launch.dynamic_shared_bytes);
  put(card.grid_workspace_at, Word(grid_workspace >> 32), Word(grid_workspace));
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const auto [size, offset] = kernel.parameters[i];
    std::memcpy(&bank.at(card.parameters_at + offset), launch.arguments[i], size);
  }
}

// A card's arithmetic, whatever mode the caller's thread is in, and the caller's again afterwards.
class DefaultArithmetic {
 public:
  DefaultArithmetic() { std::fegetenv(&callers_), std::fesetenv(FE_DFL_ENV); }
  ~DefaultArithmetic() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_;
};

SASS_INLINE void execute(Step& step) {
  const Instruction& instruction = step.instruction;
  Warp& warp = step.warp;
  try {
    if (!step.lanes) {
      warp.advance();
    } else if (instruction.unit == Unit::control) {
      warp.set_aside(warp.pc + 1);
      instruction.handler(step);
      warp.regroup();
    } else {
      if (instruction.rounding != FE_TONEAREST) std::fesetround(instruction.rounding);
      instruction.handler(step);
      if (instruction.rounding != FE_TONEAREST) std::fesetround(FE_TONEAREST);
      warp.advance();
    }
  } catch (const Fault& fault) {
    const Kernel& kernel = warp.block.kernel;
    std::ostringstream message;
    message << fault.what() << " in " << kernel.label << " at 0x" << std::hex
            << (&instruction - kernel.code.data()) * Instruction::kBytes << ": "
            << instruction.text;
    throw Fault(message.str());
  }
}

class Scheduler {
 public:
  Scheduler(const Kernel& kernel, const Launch& launch, const Card& card, bool is_timed)
      : kernel_(kernel),
        launch_(launch),
        card_(card),
        shared_bytes_(kernel.shared_bytes + launch.dynamic_shared_bytes) {
    if (is_timed) timing_.emplace(card);
  }

  Counts run() {
    for (int i = 0, count = first_wave(); i < count; ++i) start_block(i % card_.multiprocessors);
    while (!turns_.empty()) {
      Warp& warp = *turns_.top().warp;
      turns_.pop();
      timing_ ? take_timed_turn(warp) : take_turn(warp);
      end_turn(warp);
    }
    if (ended_blocks_ < launch_.blocks) throw Fault("a barrier never opens in " + kernel_.label);
    return counts_;
  }

 private:
  struct Turn {
    Cycle cycle;
    uint64_t ticket;
    Warp* warp;

    bool operator<(const Turn& other) const {
      return std::tie(cycle, ticket) > std::tie(other.cycle, other.ticket);
    }
  };

  int first_wave() const {
    const int held =
        card_.multiprocessors * blocks_per_multiprocessor(card_, kernel_.registers,
                                                          launch_.threads / kLanes, shared_bytes_);
    if (held < (launch_.is_cooperative ? launch_.blocks : 1) ||
        launch_.dynamic_shared_bytes > kMostSharedBytes) {
      throw Fault("the card cannot hold this launch of " + kernel_.label);
    }
    return std::min(held, launch_.blocks);
  }

  void enqueue(Warp& warp) { turns_.push({warp.clock.next, tickets_++, &warp}); }

  void start_block(int multiprocessor) {
    blocks_.push_back(std::make_unique<Block>(kernel_, blocks_.size(), launch_.threads,
                                              shared_bytes_, multiprocessor));
    for (Warp& warp : blocks_.back()->warps) {
      if (timing_) timing_->start(warp, now_);
      enqueue(warp);
    }
  }

  void take_turn(Warp& warp) {
    for (int i = 0; i < kLongestTurn && warp.active; ++i) {
      Step step(warp);
      execute(step);
      ++counts_.instructions;
      if (step.has("STRONG")) break;  // as it may be waiting for another warp's store
    }
  }

  void take_timed_turn(Warp& warp) {
    if (const Cycle earliest = timing_->earliest(warp); earliest > warp.clock.next) {
      warp.clock.next = earliest;
      return;
    }
    now_ = warp.clock.next;
    Step step(warp);
    execute(step);
    ++counts_.instructions;
    timing_->issue(step, now_);
    for (Warp* woken : warp.block.woken) timing_->wake(*woken, now_);
  }

  void end_turn(Warp& warp) {
    Block& block = warp.block;
    for (Warp* woken : block.woken) {
      if (woken != &warp) enqueue(*woken);
    }
    block.woken.clear();
    if (warp.active) {
      enqueue(warp);
    } else if (warp.alive && !warp.is_at_barrier()) {
      throw Fault("the lanes of a warp wait for each other in " + kernel_.label);
    } else if (!block.live_warps) {
      counts_.cycles = std::max(counts_.cycles, now_);
      ++ended_blocks_;
      const int multiprocessor = block.multiprocessor;
      blocks_[block.index].reset();
      if (std::ssize(blocks_) < launch_.blocks) start_block(multiprocessor);
    }
  }

  const Kernel& kernel_;
  const Launch& launch_;
  const Card& card_;
  const int shared_bytes_;
  std::optional<Timing> timing_;
  std::vector<std::unique_ptr<Block>> blocks_;
  int ended_blocks_ = 0;
  std::priority_queue<Turn> turns_;  // the earliest on top, and of those the first to have come
  uint64_t tickets_ = 0;
  Cycle now_ = 0;
  Counts counts_;
};

}  // namespace

Counts run(Kernel& kernel, const Launch& launch, const Card& card, bool is_timed) {
  if (launch.blocks < 1 || launch.threads < 1 || launch.threads > 1024 || launch.threads % kLanes) {
    throw Fault("expected a launch of whole warps, up to 32 to a block, for " + kernel.label);
  }
  const DefaultArithmetic arithmetic;
  Wide grid_workspace[8] = {};  // holds the grid's barrier
  fill_bank_0(kernel, launch, card, launch.is_cooperative ? Wide(grid_workspace) : 0);
  return Scheduler(kernel, launch, card, is_timed).run();
}

}  // namespace sass
