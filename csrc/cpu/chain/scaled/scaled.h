// The sums over paths in float32 on probabilities, which is fast, with a guard that says when they
// are not to be trusted. A sequence that the guard rejects gets the value NaN, and adds nothing to
// the parameters' gradients.
#pragma once

#include "../conditionals.h"

namespace seqlabel::SEQLABEL_ISA {

// Writes each sequence's value, and the gradients of the sum of scales[b] * values[b].
void scaled_loss(const CrfLoss& loss, Sequences sequences, const double* scales, double* values,
                 Gradients& gradients, Context& context);

// The same for the expected gain. For the entropy, the call's own gains are not read.
void scaled_expectation(const CrfExpectation& call, bool is_entropy, Sequences sequences,
                        double* values, Gradients& gradients, Context& context);

// An accepted sequence gets the value 0. Its conditionals are finite.
void scaled_conditionals(const Chain& chain, const ConditionalsReader& reader, Sequences sequences,
                         double* values, Gradients& gradients, Context& context);

// Moves the rejected sequences to the front, and returns those.
SEQLABEL_INLINE Sequences keep_rejected(Sequences sequences, const double* values) {
  int64_t count = 0;
  for (const Sequence& sequence : sequences) {
    if (__builtin_isnan(values[sequence.index])) sequences[count++] = sequence;
  }
  return sequences.slice(0, count);
}

}  // namespace seqlabel::SEQLABEL_ISA
