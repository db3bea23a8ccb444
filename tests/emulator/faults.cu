// Small kernels, each with a switch that plants one fault. Run as `faults NAME sound|faulty`: it
// prints the launch's error, or else the first output of each warp.
#include <cooperative_groups.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <map>
#include <string>
#include <vector>

constexpr int kBlocks = 2, kThreads = 64, kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;

__global__ void missing_barrier(float* out, bool faulty) {
  __shared__ float values[kThreads];
  values[threadIdx.x] = 0;
  __syncthreads();
  values[threadIdx.x] = threadIdx.x;
  if (!faulty) __syncthreads();
  out[blockIdx.x * kThreads + threadIdx.x] = values[kThreads - 1 - threadIdx.x];
}

// The next round overwrites what another warp may still be reading.
__global__ void missing_last_barrier(float* out, bool faulty) {
  __shared__ float value;
  for (int round = 0; round < 2; ++round) {
    if (threadIdx.x == 0) value = 7;
    __syncthreads();
    out[blockIdx.x * kThreads + threadIdx.x] = value;
    if (!faulty) __syncthreads();
  }
}

// A shuffle keeps the lanes together, but does not order their memory.
__global__ void missing_warp_barrier(float* out, bool faulty) {
  __shared__ float values[kThreads];
  values[threadIdx.x] = __shfl_xor_sync(kAllLanes, float(threadIdx.x), 2);
  faulty ? void(__ballot_sync(kAllLanes, true)) : __syncwarp();
  out[blockIdx.x * kThreads + threadIdx.x] = values[threadIdx.x ^ 1];
}

__global__ void blocks_collide(float* out, bool faulty) {
  out[(faulty ? 0 : blockIdx.x * kThreads) + threadIdx.x] = blockIdx.x;
}

__global__ void device_overrun(float* out, bool faulty) {
  out[blockIdx.x * kThreads + threadIdx.x + faulty] = 1;
}

__global__ void shared_overrun(float* out, bool faulty) {
  __shared__ float values[kThreads];
  values[threadIdx.x + faulty] = 1;
  out[blockIdx.x * kThreads + threadIdx.x] = values[threadIdx.x];
}

__global__ void misaligned_load(float* out, bool faulty) {
  if (blockIdx.x == 0 && threadIdx.x == 0) out[0] = reinterpret_cast<float4*>(out + 4 + faulty)->x;
}

// Shared memory in a template, as the kernels have it, is linked differently.
template <int Size>
__device__ __forceinline__ float* shared_array() {
  __shared__ float values[Size];
  return values;
}

// What an earlier block left there does not count.
__global__ void unwritten_shared(float* out, bool faulty) {
  float* values = shared_array<kThreads>();
  if (!faulty || blockIdx.x == 0 || threadIdx.x != 5) values[threadIdx.x] = 3;
  __syncthreads();
  out[blockIdx.x * kThreads + threadIdx.x] = values[5];
}

__global__ void divergent_shuffle(float* out, bool faulty) {
  if (faulty && threadIdx.x == 40) return;
  out[blockIdx.x * kThreads + threadIdx.x] = __shfl_xor_sync(kAllLanes, float(threadIdx.x), 5);
}

__global__ void divergent_barrier(float* out, bool faulty) {
  if (!faulty || threadIdx.x < kWarp) {
    out[blockIdx.x * kThreads + threadIdx.x] = __syncthreads_or(threadIdx.x == 40 && blockIdx.x);
  }
}

// Neighbours may share a word, but not a half of one.
__global__ void halves_collide(float* out, bool faulty) {
  __shared__ short values[kThreads];
  values[faulty ? threadIdx.x | 1 : threadIdx.x] = 4;
  __syncthreads();
  out[blockIdx.x * kThreads + threadIdx.x] = values[1];
}

// All lanes read one place, which the last in either order then may not write.
__global__ void write_after_broadcast(float* out, bool faulty) {
  __shared__ float value;
  if (threadIdx.x == 0) value = 2;
  __syncthreads();
  out[blockIdx.x * kThreads + threadIdx.x] = value;
  faulty ? __syncwarp() : __syncthreads();
  if (threadIdx.x == 40) value = 3;
}

// The kernels named grid_* are launched cooperatively.
__global__ void grid_missing_barrier(float* out, bool faulty) {
  const int mine = blockIdx.x * kThreads + threadIdx.x;
  const auto grid = cooperative_groups::this_grid();
  out[mine] = mine;
  faulty ? __syncthreads() : grid.sync();
  const float other = out[mine ^ kThreads];
  grid.sync();
  out[mine] = other;
}

__global__ void grid_divergent_barrier(float* out, bool faulty) {
  if (!faulty || blockIdx.x == 0) cooperative_groups::this_grid().sync();
  out[blockIdx.x * kThreads + threadIdx.x] = 6;
}

__global__ void uncooperative_launch(float* out, bool faulty) {
  if (faulty) cooperative_groups::this_grid().sync();
  out[blockIdx.x * kThreads + threadIdx.x] = 8;
}

// The second block to arrive reads what the first wrote. Each fault leaves out one link.
enum class Link { first_barrier, first_fence, last_fence, last_barrier };

template <Link Missing>
__global__ void handover(float* out, bool faulty) {
  const auto has = [&](Link link) { return !faulty || link != Missing; };
  unsigned* arrivals = reinterpret_cast<unsigned*>(out + 1);
  const int mine = blockIdx.x * kThreads + kWarp;
  if (threadIdx.x == 5) out[mine] = 9;
  if (has(Link::first_barrier)) __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    if (has(Link::first_fence)) __threadfence();
    last = atomicAdd(arrivals, 1u) == 1;
    if (has(Link::last_fence)) __threadfence();
  }
  last = has(Link::last_barrier) ? __syncthreads_or(last) : __ballot_sync(kAllLanes, last);
  if (last && threadIdx.x == 7) out[0] = out[mine ^ kThreads];
}

constexpr auto handover_before_barrier = handover<Link::first_barrier>;
constexpr auto handover_before_fence = handover<Link::first_fence>;
constexpr auto takeover_before_fence = handover<Link::last_fence>;
constexpr auto takeover_before_barrier = handover<Link::last_barrier>;

#define NAMED(kernel) {#kernel, kernel}

int main(int, char** words) {
  const std::map<std::string, void (*)(float*, bool)> kernels = {
      NAMED(missing_barrier),         NAMED(missing_last_barrier),   NAMED(missing_warp_barrier),
      NAMED(blocks_collide),          NAMED(device_overrun),         NAMED(shared_overrun),
      NAMED(misaligned_load),         NAMED(unwritten_shared),       NAMED(divergent_shuffle),
      NAMED(divergent_barrier),       NAMED(halves_collide),         NAMED(write_after_broadcast),
      NAMED(grid_missing_barrier),    NAMED(grid_divergent_barrier), NAMED(uncooperative_launch),
      NAMED(handover_before_barrier), NAMED(handover_before_fence),  NAMED(takeover_before_fence),
      NAMED(takeover_before_barrier)};
  std::vector<float> out(kBlocks * kThreads);
  cudaLaunchAttribute cooperative = {cudaLaunchAttributeCooperative};
  cooperative.val.cooperative = std::string(words[1]).rfind("grid_", 0) == 0;
  const cudaLaunchConfig_t config = {dim3(kBlocks), dim3(kThreads), 0, nullptr, &cooperative, 1};
  const bool faulty = words[2] == std::string("faulty");
  if (const cudaError_t status =
          cudaLaunchKernelEx(&config, kernels.at(words[1]), out.data(), faulty)) {
    return std::puts(cudaGetErrorString(status)), 1;
  }
  for (size_t i = 0; i < out.size(); i += kWarp) std::printf("%g ", out[i]);
}
