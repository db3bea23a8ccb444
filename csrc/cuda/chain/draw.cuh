// One draw by a team of lanes. Each adds up a run of the tags, and then looks in it for the place
// where the running sum passes the uniform number.
#pragma once

#include "../collectives.cuh"

namespace seqlabel::cuda {

// Draws among `count` tags, in proportion to weight(tag). If rounding
// leaves the whole sum below `uniform`, the last possible tag is drawn.
template <class Real, class Weight>
SEQLABEL_DEVICE int draw(Team team, int count, Real uniform, Weight weight) {
  constexpr int kPassed = 1 << 30;  // less a tag: a possible one that the sum has not reached
  const int run = (count + team.size - 1) / team.size;
  const int first = team.rank() * run, last = min(first + run, count);
  Real total = 0, running = 0;
#pragma unroll(sizeof(Real) == sizeof(float) ? 8 : 1)
  for (int tag = first; tag < last; ++tag) total += weight(tag);
  for (int distance = 1; distance < team.size; distance *= 2) {
    const Real other = __shfl_xor_sync(kAllLanes, total, distance);
    if (team.rank() & distance) running += other;
    total += other;
  }
  int choice = kPassed;
#pragma unroll(sizeof(Real) == sizeof(float) ? 8 : 1)
  for (int tag = first; tag < last; ++tag) {
    const Real share = weight(tag);
    running += share;
    if (share > 0) choice = min(choice, running > uniform * total ? tag : kPassed - tag);
  }
  choice = team.reduce(choice, Min());
  return min(choice, kPassed - choice);
}

}  // namespace seqlabel::cuda
