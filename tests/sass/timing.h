// A model of when each instruction issues and ends. Its cycles are NOT measurements.
//
// It follows the stall counts and scoreboards that the compiler put in each instruction, with
// assumed latencies for what varies. It knows nothing of DRAM, instruction caches or launches.
#pragma once

#include <unordered_map>

#include "card.h"

namespace sass {

class Step;
class Warp;

using Cycle = uint64_t;

struct WarpClock {
  Cycle next = 0;  // before which it cannot issue
  Cycle scoreboards[Control::kScoreboards] = {};
  Cycle stores_done = 0;
  int partition = 0;
};

// A load, store or atomic operation.
struct Access {
  enum Kind { load, store, atomic };

  Lanes<Wide> addresses;  // those of shared memory lie in its window
  int bytes;
  Kind kind;
};

class Timing {
 public:
  explicit Timing(const Card& card) : card_(card), multiprocessors_(card.multiprocessors) {}

  void start(Warp& warp, Cycle now);
  // When the warp's next instruction can issue, as things stand.
  Cycle earliest(const Warp& warp) const;
  // Books an instruction that has issued.
  void issue(const Step& step, Cycle now);
  void wake(Warp& warp, Cycle now) const;

 private:
  static constexpr int kPartitions = 4;
  enum Pipe { no_pipe, float64, transcendental, load_store, multiply_add, logic, kPipes };

  // Each cycle here is the one from which something is free.
  struct Partition {
    Cycle scheduler = 0, pipes[kPipes] = {};
  };
  struct Multiprocessor {
    Partition partitions[kPartitions];
    Cycle memory_port = 0;
    Cycle float64_unit = 0;              // on Turing, where the partitions share one
    std::unordered_map<Wide, Cycle> l1;  // when each sector arrives; none is ever evicted
    int warps_started = 0;
  };
  struct Span {
    Cycle start, done;
  };

  static Pipe pipe_of(const Instruction& instruction);
  bool is_turing() const { return card_.architecture == 75; }
  Span occupy_pipe(const Step& step, Multiprocessor& multiprocessor, Cycle now) const;
  Span access_memory(const Step& step, Multiprocessor& multiprocessor, Cycle earliest) const;

  const Card card_;
  std::vector<Multiprocessor> multiprocessors_;
};

}  // namespace sass
