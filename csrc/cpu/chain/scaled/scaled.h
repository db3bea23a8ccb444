// The sums over paths in float32 on probabilities, which is fast, with a guard that says when they
// are not to be trusted. A sequence that the guard rejects gets the value NaN, and adds nothing to
// the parameters' gradients.
#pragma once

#include "../gradients.h"

namespace seqlabel::SEQLABEL_ISA {

// Writes each sequence's value, and the gradients of the sum of scales[b] * values[b].
void scaled_loss(const CrfLoss& loss, Sequences sequences, const double* scales, double* values,
                 Gradients& gradients, Context& context);

// The same for the expected gain. For the entropy, the call's own gains are not read.
void scaled_expectation(const CrfExpectation& call, bool is_entropy, Sequences sequences,
                        double* values, Gradients& gradients, Context& context);

// Both are (B, T), with each row closed up.
struct ConditionalRows {
  double* logs;     // log p(y_t | y_{t-1}), which is finite in an accepted sequence
  double* weights;  // null unless gradients are wanted: they are those of -sum(weights * logs)
};

// An accepted sequence gets the value 0.
void scaled_conditionals(const Chain& chain, const ConditionalRows& rows, Sequences sequences,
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
