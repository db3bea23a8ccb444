// The threads that share one row or sequence, and their reductions, always in the same order.
#pragma once

#include "numbers.cuh"

namespace seqlabel::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;

// clang-format off
struct Sum {
  static constexpr float kNeutral = 0;
  template <class T> SEQLABEL_DEVICE T operator()(T a, T b) const { return a + b; }
};
struct Min {
  static constexpr float kNeutral = kInfinity;
  template <class T> SEQLABEL_DEVICE T operator()(T a, T b) const { return min(a, b); }
};
struct Max {
  static constexpr float kNeutral = -kInfinity;
  template <class T> SEQLABEL_DEVICE T operator()(T a, T b) const { return max(a, b); }
};
// clang-format on

// Max passes over NaN; this keeps it.
struct MaxOrNan {
  template <class T>
  SEQLABEL_DEVICE T operator()(T a, T b) const {
    return a > b || isnan(a) ? a : b;
  }
};

// Neighbouring threads: a power of two up to a warp, or whole warps. Teams fill their block.
struct Team {
  int size;

  SEQLABEL_DEVICE int rank() const { return threadIdx.x % size; }
  SEQLABEL_DEVICE int index_in_block() const { return threadIdx.x / size; }
  SEQLABEL_DEVICE int per_block() const { return blockDim.x / size; }

  // A barrier, for a team that is a warp or a block.
  SEQLABEL_DEVICE void sync() const { size == kWarp ? __syncwarp() : __syncthreads(); }

  // Gives every member the result. All threads of the warp must call it, and all of the block if
  // a team spans several warps. It does not stand in for a barrier.
  template <class T, class Operation>
  SEQLABEL_DEVICE T reduce(T value, Operation operation) const {
    for (int distance = min(size, kWarp) / 2; distance > 0; distance /= 2) {
      value = operation(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    if (size <= kWarp) return value;
    __shared__ T of_warp[kWarp];
    __syncthreads();
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    const int warps = size / kWarp, first = index_in_block() * warps;
    value = of_warp[first];
#pragma unroll 1
    for (int warp = 1; warp < warps; ++warp) value = operation(value, of_warp[first + warp]);
    return value;
  }
};

SEQLABEL_DEVICE Team whole_block() { return {static_cast<int>(blockDim.x)}; }

// Whether this block is the last of `blocks` to get here, as counted from 0 in `arrivals`. The last
// sees all that the others wrote before. None waits, so they need not run at the same time.
SEQLABEL_DEVICE bool arrives_last(unsigned& arrivals, unsigned blocks) {
  bool last = false;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicAdd(&arrivals, 1u) == blocks - 1;
    __threadfence();
  }
  return __syncthreads_or(last);
}

// The smallest team, from 4 lanes to a warp, with at most `each` items a lane.
inline Team lanes_for(int64_t items, int each) {
  int size = 4;
  while (size < kWarp && size * each < items) size *= 2;
  return {size};
}

// The fewest whole warps that give each item a thread, up to `most` threads.
inline int threads_for(int64_t items, int most) {
  return items >= most ? most : static_cast<int>((items + kWarp - 1) / kWarp * kWarp);
}

}  // namespace seqlabel::cuda
