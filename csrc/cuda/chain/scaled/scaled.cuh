// The sums over paths in float32, on probabilities that are scaled at every step. Each recursion
// has a guard against underflow, and sends what it rejects on to the next Route.
//
// M = exp(A - max A), and E[t] = exp(x[t] - max x[t]). M is kept as staged, each row relative to
// its own highest entry, times a factor for the row.
//
// The two halves of each pair's gradient are left in `before` and, over E, in `after`, for one
// matrix product over all positions to count (pair_counts.cuh).
#pragma once

#include "../layouts/grid.cuh"
#include "../totals.cuh"

namespace seqlabel::cuda {

struct Scaled {
  Staged staged;
  Reducer reducer;
  Grid grid;
  float* before = nullptr;  // (B, T, K), optional
  // The exponents that go with those two in split.cuh. A sequence on the scaled route has none, and
  // its sweeps leave their vectors here.
  struct {
    float *before = nullptr, *after = nullptr;
  } wholes;
  float* weights = nullptr;  // (B, T), optional: of each gold step, in place of 1
  double* halves = nullptr;  // (B, 2): what either sweep adds to the value

  SEQLABEL_INLINE float* after() const { return staged.emissions; }
};

// The transitions' gradient is the sum of these products, less the steps of the gold path.
struct Pairs {
  struct Product {
    const float *before, *after, *table;
  };
  Product products[3];
  int count = 0;
};

// What a team needs to know of the whole parameter table.
struct Outline {
  double top;     // max A
  double spread;  // the widest gap in the transitions, in the starts or in the ends

  SEQLABEL_DEVICE Outline(const Staged& staged, Team team) {
    Range all = {kInfinity, -kInfinity};
#pragma unroll 1
    for (int row = team.rank(); row < staged.num_tags; row += team.size) {
      all = {min(all.low, staged.ranges[row].low), MaxOrNan()(all.high, staged.ranges[row].high)};
    }
    const Range start = staged.ranges[staged.start_row()], end = staged.ranges[staged.end_row()];
    top = team.reduce(all.high, MaxOrNan());
    spread =
        max(top - team.reduce(all.low, Min()), max(start.high - start.low, end.high - end.low));
  }

  SEQLABEL_DEVICE double row_factor(const Staged& staged, int row) const {
    return row < staged.num_tags ? exp(staged.ranges[row].high - top) : 0;
  }
};

}  // namespace seqlabel::cuda
