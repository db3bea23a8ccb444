// The conditionals of the given tags, for any result that is a function of them.
#pragma once

#include "gradients.h"

namespace seqlabel::SEQLABEL_ISA {

// A number for each counted position of one sequence.
struct ConditionalRows {
  ConditionalRows(int64_t longest, bool wants_marginals, bool wants_weights, Context& context)
      : logs(context.allocate<double>(longest)),
        marginals(wants_marginals ? context.allocate<double>(longest) : nullptr),
        weights(wants_weights ? context.allocate<double>(longest) : nullptr) {}

  double* logs;       // log p(y_t | y_{t-1}): -inf throughout if it is impossible, NaN if undefined
  double* marginals;  // p(y_t), with a small relative error; 0 or NaN in those cases
  double* weights;    // null unless gradients are wanted: they are those of -sum(weights * logs)
};

class ConditionalsReader {
 public:
  explicit ConditionalsReader(bool wants_marginals = false) : wants_marginals(wants_marginals) {}

  // Writes its results and the weights, of a sequence that is not empty. It runs on any thread, and
  // perhaps twice for one sequence. Returns false if the sequence is to have a zero gradient.
  virtual bool read(const Sequence& sequence, const ConditionalRows& rows) const = 0;

  const bool wants_marginals;

 protected:
  ~ConditionalsReader() = default;
};

// Shows the reader each sequence, and adds up the gradients. A conditional of -inf has none.
void read_conditionals(const Chain& chain, bool is_float64, const ConditionalsReader& reader,
                       Sequences sequences, Gradients& gradients, Context& context);

}  // namespace seqlabel::SEQLABEL_ISA
