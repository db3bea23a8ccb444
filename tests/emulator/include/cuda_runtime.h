// Stands in for NVIDIA's header, so that g++ compiles the .cu files as they are. The types and the
// runtime's declarations are still NVIDIA's own.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

#undef __forceinline__
#undef __global__
#undef __grid_constant__
#undef __launch_bounds__
#undef __shared__
#define __forceinline__ inline
#define __global__ __attribute__((noipa))  // one symbol a kernel, for the count of those reached
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // one block runs at a time

namespace emulator {

enum class Wait { exit, grid, block, warp, shuffle, ballot };

struct Site {
  const char* file;
  int line;
  Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
};

// Parks the calling thread until the others of its warp or block get to the same site.
uint64_t meet(Wait wait, Site site, uint64_t value = 0, int distance = 0);

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, void (*run)(const void*),
                   const void* state);

// These are counted, so that a test can tell which arithmetic a call took.
double exp(double x);
float fast_exp(float x);

__attribute__((const)) unsigned thread_index();
__attribute__((const)) unsigned block_index();
__attribute__((const)) unsigned block_size();
__attribute__((const)) unsigned grid_size();

}  // namespace emulator

// Structs, since `gridDim` and `blockDim` are also the names of members, which a macro would hit.
template <unsigned (*Get)()>
struct BuiltIn {
  struct {
    operator unsigned() const { return Get(); }
  } x;
};
constexpr BuiltIn<emulator::thread_index> threadIdx = {};
constexpr BuiltIn<emulator::block_index> blockIdx = {};
constexpr BuiltIn<emulator::block_size> blockDim = {};
constexpr BuiltIn<emulator::grid_size> gridDim = {};

inline int __syncthreads_or(int flag, emulator::Site site = {}) {
  return static_cast<int>(emulator::meet(emulator::Wait::block, site, flag != 0));
}
inline void __syncthreads(emulator::Site site = {}) { __syncthreads_or(0, site); }
inline void __syncwarp(emulator::Site site = {}) { emulator::meet(emulator::Wait::warp, site); }

// The kernels only ever name all 32 lanes, so that is what the scheduler expects.
inline unsigned __ballot_sync(unsigned, int flag, emulator::Site site = {}) {
  return static_cast<unsigned>(emulator::meet(emulator::Wait::ballot, site, flag != 0));
}

template <class T>
T __shfl_xor_sync(unsigned, T value, int distance, emulator::Site site = {}) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  const auto bits = __builtin_bit_cast(Bits, value);
  return __builtin_bit_cast(T, Bits(meet(emulator::Wait::shuffle, site, bits, distance)));
}

// The race checker has hooks for both.
inline void __threadfence() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline unsigned atomicAdd(unsigned* address, unsigned value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

using std::fma, std::isfinite, std::isnan, std::log;

namespace seqlabel::cuda {
using emulator::exp;
}

// As on the device, these pass over NaN.
template <class T>
T min(T a, T b) {
  return b < a || a != a ? b : a;
}
template <class T>
T max(T a, T b) {
  return b > a || a != a ? b : a;
}

inline size_t __cvta_generic_to_global(const void* pointer) { return size_t(pointer); }
inline void* __cvta_global_to_generic(size_t address) { return reinterpret_cast<void*>(address); }

inline void __stcs(uint4* address, uint4 words) { *address = words; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }

// The device's fast functions may be two units in the last place off, though not at a power of two.
inline float approximately(float exact) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, exact);
  return std::isnormal(exact) && bits << 9 != 0 ? __builtin_bit_cast(float, bits ^ 2) : exact;
}
inline float __fdividef(float a, float b) { return approximately(a / b); }
#define __expf(x) approximately(emulator::fast_exp(x))  // glibc has the name too
#define __logf(x) approximately(logf(x))

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  const auto call = [&]() __attribute__((no_sanitize("thread"))) { kernel(arguments...); };
  const auto run = [](const void* state) { (*static_cast<const decltype(call)*>(state))(); };
  return emulator::launch(*config, reinterpret_cast<const void*>(kernel), run, &call);
}
