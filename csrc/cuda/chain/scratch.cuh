// A block's working arrays: in shared memory as far as they fit, and else in device memory.
#pragma once

#include "../numbers.cuh"

namespace seqlabel::cuda {

class Scratch {
 public:
  // `count` numbers of shared memory if that many are left, else `otherwise`.
  SEQLABEL_DEVICE double* take(int64_t count, double* otherwise) {
    if (count > kCapacity - used_) return otherwise;
    used_ += static_cast<int>(count);
    return memory() + used_ - count;
  }

  // All of it, for work that a barrier parts from the first `take`.
  template <class T>
  static SEQLABEL_DEVICE T& borrow() {
    static_assert(sizeof(T) <= sizeof(double) * kCapacity && alignof(T) <= 16);
    return *reinterpret_cast<T*>(memory());
  }

 private:
  static constexpr int kCapacity = 2048;  // 16 KB, so that a T4's multiprocessor holds four blocks

  static SEQLABEL_DEVICE double* memory() {
    alignas(16) __shared__ double numbers[kCapacity];
    return numbers;
  }

  int used_ = 0;
};

SEQLABEL_DEVICE void exchange_vectors(double*& a, double*& b) {
  double* const old = a;
  a = b;
  b = old;
}

}  // namespace seqlabel::cuda
