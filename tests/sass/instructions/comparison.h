// What the comparisons of integers and of reals have in common.
#pragma once

#include "../step.h"

namespace sass {

// The lanes in which the instruction's relation, such as .GE or .LTU, holds.
template <class T>
SASS_INLINE Mask compare(const Step& step, const Lanes<T>& left, const Lanes<T>& right) {
  const Word accepted = step.instruction.comparison;
  const auto holds = [accepted](T a, T b) {
    const Word outcome = a < b ? 1 : a == b ? 2 : a > b ? 4 : 8;
    return (outcome & accepted) != 0;
  };
  return where(holds, left, right);
}

// By .AND, .OR or .XOR.
inline Mask combine(const Step& step, Mask a, Mask b) {
  return step.has("OR") ? a | b : step.has("XOR") ? a ^ b : a & b;
}

// Ends `xSETP p, q, a, b, c`, whose two results are each combined with c.
inline void set_predicates(Step& step, Mask p, Mask q) {
  const Mask other = step.predicate(4);
  step.write_predicate(0, combine(step, p, other));
  step.write_predicate(1, combine(step, q, other));
}

}  // namespace sass
