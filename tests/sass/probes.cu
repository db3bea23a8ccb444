// Small kernels whose results follow from CUDA's documentation. They tie the interpreter's reading
// of an instruction to what nvcc means by it. Each thread stores a column of `out`.
#include <cooperative_groups.h>

constexpr unsigned kAll = 0xffffffff;

struct Column {
  int* next;
  __device__ Column(int* out) : next(out + blockIdx.x * blockDim.x + threadIdx.x) {}
  __device__ void add(int value) {
    *next = value;
    next += gridDim.x * blockDim.x;
  }
};

extern "C" {

__global__ void shuffles(const int* in, int* out, int distance, int width) {
  const int value = in[threadIdx.x];
  Column column(out);
  column.add(__shfl_sync(kAll, value, distance, width));
  column.add(__shfl_up_sync(kAll, value, distance, width));
  column.add(__shfl_down_sync(kAll, value, distance, width));
  column.add(__shfl_xor_sync(kAll, value, distance, width));
}

__global__ void votes(const int* in, int* out) {
  const int value = in[threadIdx.x];
  Column column(out);
  column.add(__ballot_sync(kAll, value > 0));
  column.add(__any_sync(kAll, value > 0) != 0);
  column.add(__all_sync(kAll, value > 0) != 0);
  column.add(__match_any_sync(kAll, value));
  column.add(__syncthreads_or(value > 0) != 0);
  column.add(__syncthreads_and(value > 0) != 0);
  column.add(__syncthreads_count(value > 0));
}

// The two halves of each warp part ways, and each shuffles within itself.
__global__ void halves(const int* in, int* out) {
  int value = in[threadIdx.x];
  const unsigned half = threadIdx.x % 32 < 16 ? 0xffff : 0xffff0000;
#pragma unroll 1
  for (int turn = 0; turn <= threadIdx.x % 32 / 16; ++turn) {
    value += __shfl_xor_sync(half, value, 1);
  }
  Column(out).add(__shfl_xor_sync(kAll, value, 16));
}

__global__ void reductions(const int* in, int* out) {
#if __CUDA_ARCH__ >= 800
  const int value = in[threadIdx.x];
  Column column(out);
  column.add(__reduce_add_sync(kAll, value));
  column.add(__reduce_min_sync(kAll, value));
  column.add(__reduce_max_sync(kAll, value));
  column.add(__reduce_min_sync(kAll, unsigned(value)));
  column.add(__reduce_max_sync(kAll, unsigned(value)));
  column.add(__reduce_and_sync(kAll, value));
  column.add(__reduce_or_sync(kAll, value));
  column.add(__reduce_xor_sync(kAll, value));
#endif
}

// Pairs of warps swap values, each pair at a barrier of its own and a different number of times.
// Then the first warp hands its values to the last, without waiting for it.
__global__ void named_barriers(const int* in, int* out, int threads) {
  __shared__ int values[128];
  const int pair = threadIdx.x / 64;
  int value = in[threadIdx.x];
  for (int turn = 0; turn <= pair; ++turn) {
    values[threadIdx.x] = value;
    asm volatile("bar.sync %0, 64;" ::"r"(pair + 1) : "memory");
    value = values[threadIdx.x ^ 32] + 1;
    asm volatile("bar.sync %0, %1;" ::"r"(pair + 1), "r"(threads) : "memory");
  }
  if (threadIdx.x < 32) {
    values[threadIdx.x] = value;
    asm volatile("bar.arrive 3, 64;" ::: "memory");
  } else if (threadIdx.x >= 96) {
    asm volatile("bar.sync 3, %0;" ::"r"(threads) : "memory");
    value = values[threadIdx.x - 96];
  }
  Column(out).add(value);
}

// The last block to finish reads what all have added.
__global__ void atomics(const int* in, int* out, unsigned* totals, float* sum, double* wide_sum,
                        unsigned long long* long_sum) {
  __shared__ int most, odd;
  const int value = in[blockIdx.x * blockDim.x + threadIdx.x];
  if (threadIdx.x == 0) most = value, odd = 0;
  __syncthreads();
  atomicMax(&most, value);
  if (threadIdx.x % 2) atomicAdd(&odd, 1);
  atomicAdd(long_sum, 0xffffffffull * value);
  atomicAnd(&totals[5], value | 4);
  atomicAdd(&totals[0], value);
  atomicOr(&totals[1], value);
  atomicMin(&totals[2], value);
  atomicAdd(sum, value);
  atomicAdd(wide_sum, value);
  __threadfence();
  __syncthreads();
  const bool last = threadIdx.x == 0 && atomicInc(&totals[3], gridDim.x - 1) == gridDim.x - 1;
  Column column(out);
  column.add(most + odd);
  column.add(last ? atomicExch(&totals[4], __ldcg(&totals[0])) : 0);
}

// Reverses the block's groups of four values, through dynamic shared memory that follows some
// static.
__global__ void dynamic_shared(const int4* in, int4* out) {
  __shared__ int bias;
  extern __shared__ int4 groups[];
  if (threadIdx.x == 0) bias = in[0].x;
  groups[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  int4 group = groups[blockDim.x - 1 - threadIdx.x];
  group.x += bias;
  out[threadIdx.x] = group;
}

// An array that is indexed at run time lies on the stack.
__global__ void stack(const int* in, int* out) {
  int kept[64];
#pragma unroll 1
  for (int i = 0; i < 64; ++i) kept[i] = in[i] * threadIdx.x;
  kept[threadIdx.x] = 1;
  Column(out).add(kept[in[threadIdx.x]]);
}

__global__ void rounding(const float* in, float* out) {
  const float x = in[threadIdx.x], y = in[threadIdx.x + 1];
  float power, root;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(fabsf(x)));
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  const float results[] = {__fadd_rd(x, y), __fadd_ru(x, y), x / y, sqrtf(fabsf(x)), power, root};
  for (int i = 0; i < 6; ++i) out[i * blockDim.x + threadIdx.x] = results[i];
}

__global__ void conversions(const int* in, double* out, int bits) {
  const int value = in[threadIdx.x];
  const unsigned positive = value;
  const float real = value * 0.75f;
  int field;
  asm("bfe.s32 %0, %1, 0, %2;" : "=r"(field) : "r"(value), "r"(bits));
  const double results[] = {
      __int2float_rz(value),
      __uint2float_rn(positive),
      __ull2double_rn(positive * 0x10001ull),
      float(short(value >> 16)),
      float((unsigned short)value),
      float((signed char)(value >> 8)),
      float((unsigned char)(value >> 16)),
      double(__float2int_rd(real / 1024)),
      double(__float2uint_ru(real)),
      double(__float2ll_rn(real * 4096)),
      double(__double2int_rz(value * 2.5)),
      double(__double2uint_rd(value * 2.5)),
      double(__double2ll_ru(value * 2.5)),
      floor(value / 16.0),
      double(short(value)),
      double((unsigned short)(value >> 16)),
      double(field),
      double(__mulhi(value, bits << 20)),
      double(__funnelshift_l(value, ~value, bits + 32)),
  };
  for (int i = 0; i < sizeof results / sizeof(double); ++i) out[i * 32 + threadIdx.x] = results[i];
}

__global__ void grid_barrier(int* values, int* out) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  values[index] = index;
  cooperative_groups::this_grid().sync();
  out[index] = values[gridDim.x * blockDim.x - 1 - index];
}

}  // extern "C"
