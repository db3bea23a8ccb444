// Runs a launch to its end, on the host's memory.
#pragma once

#include "timing.h"

namespace sass {

struct Launch {
  int blocks, threads, dynamic_shared_bytes;
  bool is_cooperative;
  void** arguments;
};

struct Counts {
  Cycle cycles = 0;  // if it was timed
  uint64_t instructions = 0;
};

// Fills the kernel's constant bank 0 as the driver would.
Counts run(Kernel& kernel, const Launch& launch, const Card& card, bool is_timed);

}  // namespace sass
