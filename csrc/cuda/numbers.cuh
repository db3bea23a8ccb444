// Reading and writing tensors whose dtype is known only at run time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <limits>
#include <type_traits>

#include "../view.h"

// Device code is always inlined: a call would move the caller's arrays out of its registers.
#define SEQLABEL_DEVICE __device__ __forceinline__
#define SEQLABEL_LAMBDA __attribute__((always_inline))  // for one so long that nvcc would call it

namespace seqlabel::cuda {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// What numbers of this type are computed in.
template <class Stored>
using RealOf = std::conditional_t<std::is_same_v<Stored, double>, double, float>;

// Gives choose(a value of this floating dtype).
template <class Choose>
auto for_dtype(Dtype dtype, Choose choose) {
  if (dtype == Dtype::float16) return choose(__half());
  if (dtype == Dtype::bfloat16) return choose(__nv_bfloat16());
  return dtype == Dtype::float32 ? choose(float()) : choose(double());
}

template <class Real = double, int Rank, class... Index>
SEQLABEL_DEVICE Real load(const View<Rank>& view, Index... index) {
  const int64_t offset = view.offset(index...);
  if (view.dtype == Dtype::float32) return static_cast<const float*>(view.data)[offset];
  if (view.dtype == Dtype::float64) return Real(static_cast<const double*>(view.data)[offset]);
  if (view.dtype == Dtype::float16) return float(static_cast<const __half*>(view.data)[offset]);
  return float(static_cast<const __nv_bfloat16*>(view.data)[offset]);
}

template <class Real, int Rank, class... Index>
SEQLABEL_DEVICE Real load_or(Real absent, const View<Rank>& view, Index... index) {
  return view ? load<Real>(view, index...) : absent;
}

// An entry of an optional boolean tensor, which is all true when absent.
template <int Rank, class... Index>
SEQLABEL_DEVICE bool permits(const View<Rank>& view, Index... index) {
  return !view || view.template at<const uint8_t>(index...) != 0;
}

// Writes to a float32 or float64 output.
template <int Rank, class... Index>
SEQLABEL_DEVICE void store(double value, const View<Rank>& view, Index... index) {
  if (view.dtype == Dtype::float32) {
    view.template at<float>(index...) = static_cast<float>(value);
  } else {
    view.template at<double>(index...) = value;
  }
}

}  // namespace seqlabel::cuda
