// A value for each of a warp's lanes. Every loop here has a fixed length, and becomes vector code.
#pragma once

#include <bit>
#include <cstdint>

#define SASS_INLINE [[gnu::always_inline]] inline

namespace sass {

constexpr int kLanes = 32;

using Word = uint32_t;  // what a register holds
using Wide = uint64_t;  // and a pair of them
using Mask = uint32_t;  // a bit for each lane
constexpr Mask kAllLanes = ~Mask{0};

template <class T>
struct alignas(64) Lanes {
  T values[kLanes];

  T& operator[](int lane) { return values[lane]; }
  const T& operator[](int lane) const { return values[lane]; }
};

// The function's result in each lane, given that lane's arguments.
template <class Function, class... T>
SASS_INLINE auto each(Function function, const Lanes<T>&... arguments) {
  Lanes<decltype(function(arguments[0]...))> result;
#pragma GCC unroll 1  // or it would be unrolled before it could be vectorised
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = function(arguments[lane]...);
  return result;
}

template <class T>
SASS_INLINE Lanes<T> broadcast(T value) {
  return each([value] { return value; });
}

template <class To, class From>
SASS_INLINE Lanes<To> convert(const Lanes<From>& values) {
  return each([](From value) { return static_cast<To>(value); }, values);
}

template <class To, class From>
SASS_INLINE Lanes<To> reinterpret(const Lanes<From>& values) {
  return each([](From value) { return std::bit_cast<To>(value); }, values);
}

constexpr Lanes<Word> kLaneIndex = [] {
  Lanes<Word> indices = {};
  for (int lane = 0; lane < kLanes; ++lane) indices.values[lane] = lane;
  return indices;
}();

// The lanes in which the condition holds.
template <class Condition, class... T>
SASS_INLINE Mask where(Condition condition, const Lanes<T>&... arguments) {
  Mask mask = 0;
#pragma GCC unroll 1
  for (int lane = 0; lane < kLanes; ++lane) {
    mask |= Mask{condition(arguments[lane]...)} << kLaneIndex[lane];
  }
  return mask;
}

// 1 in the mask's lanes, and 0 in the others.
SASS_INLINE Lanes<Word> ones_in(Mask mask) {
  return each([mask](Word lane) { return mask >> lane & 1; }, kLaneIndex);
}

template <class T>
SASS_INLINE Lanes<T> select(Mask mask, const Lanes<T>& inside, const Lanes<T>& outside) {
  return each([](Word is_inside, T a, T b) { return is_inside ? a : b; }, ones_in(mask), inside,
              outside);
}

inline int first_lane(Mask mask) { return std::countr_zero(mask); }

template <class Action>
SASS_INLINE void for_lanes(Mask mask, Action action) {
  for (; mask; mask &= mask - 1) action(first_lane(mask));
}

}  // namespace sass
