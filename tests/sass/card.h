// What differs between the architectures, beyond their instructions.
#pragma once

#include "kernel.h"

namespace sass {

struct Card {
  int architecture;
  int multiprocessors;
  // What one of those holds at a time.
  int most_warps, most_blocks, shared_bytes;
  int reserved_bytes;  // of shared memory for each block, where a kernel's own figure lacks them
  // Places in constant bank 0.
  int parameters_at, grid_workspace_at;
  // Assumed, in cycles.
  int l2_latency, float64_interval, float64_latency;
};

constexpr Card kCards[] = {
    {75, 40, 32, 16, 64 << 10, 0, 0x160, 0x8c, 200, 16, 45},      // T4
    {80, 108, 64, 32, 164 << 10, 1024, 0x160, 0x8c, 200, 4, 10},  // A100
    {90, 132, 64, 32, 228 << 10, 0, 0x210, 0x44, 260, 2, 10},     // H100
};

}  // namespace sass
