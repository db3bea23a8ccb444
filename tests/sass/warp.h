// The state of a warp and of its block, and how their lanes and warps wait for each other.
//
// Each lane has its own program counter. Of the lanes that can run, those that are furthest behind
// are active, so lanes that have parted meet again as early as they can.
#pragma once

#include <deque>

#include "kernel.h"
#include "timing.h"

namespace sass {

// Where shared memory lies among the addresses of LD and ST.
constexpr Wide kSharedWindow = Wide{0x1100} << 32;
inline bool is_shared(Wide address) { return address >> 32 == kSharedWindow >> 32; }

// Where each thread's stack begins, among the addresses of LDL and STL. It grows down.
constexpr Word kStackTop = 0xfffdc0;

struct Block;

// What the threads at a barrier have said, as for __syncthreads_count.
enum class Tally { any, all, count };
struct Votes {
  Tally tally = Tally::any;
  int in_favour = 0, against = 0;
};

class Warp {
 public:
  Warp(Block& block, int index);

  // Moves the active lanes past an instruction that is not of Unit::control.
  void advance() {
    if (++pc != next_pc_) return;
    set_aside(pc);
    regroup();
  }

  // An instruction of Unit::control runs between these two, and may call what follows them.
  void set_aside(Word next);
  void regroup();

  void jump(Mask lanes, const Lanes<Word>& byte_addresses);
  void exit(Mask lanes);
  // BSYNC and WARPSYNC: lanes wait until all that they await have come to the same meeting.
  void converge(Mask lanes, const Lanes<Word>& awaited, Word meeting);
  void stop_awaiting(Mask lanes, int convergence_register);
  void wait_at_barrier(Mask lanes, int barrier);

  bool is_at_barrier() const { return alive && at_barrier_ == alive; }
  // Whether it was at that barrier.
  bool pass_barrier(int barrier, Votes votes);

  Block& block;
  const int index;
  std::vector<Lanes<Word>> registers;
  std::vector<char> stacks;  // one lane's after another
  Mask predicates[kPredicates] = {};
  Word pc = 0;  // of the active lanes, in instructions
  Mask active = kAllLanes, alive = kAllLanes;
  Votes votes;  // at its last barrier
  WarpClock clock;

 private:
  void release_converged();

  Lanes<Word> pcs_ = {};     // of the lanes that are not active
  Word next_pc_ = ~Word{0};  // the least of those that could be
  Lanes<Word> awaited_ = {}, meetings_ = {};
  Mask converging_ = 0, at_barrier_ = 0;
  int barrier_ = 0;
};

struct Block {
  static constexpr int kBarriers = 16;

  struct Barrier {
    int arrived = 0, expected = 0;  // warps; 0 expects all that have not ended
    Votes votes;
  };

  Block(const Kernel& kernel, int index, int threads, int shared_bytes, int multiprocessor);

  void arrive(int barrier);
  void end_warp();

  const Kernel& kernel;
  const int index, multiprocessor;
  int live_warps;
  std::vector<char> shared;
  std::deque<Warp> warps;
  Barrier barriers[kBarriers];
  std::vector<Warp*> woken;  // by a barrier, since the scheduler last looked

 private:
  void open_if_full(int barrier);
};

}  // namespace sass
