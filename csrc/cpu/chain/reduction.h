// From the sequences' values to a loss's result, and from its upstream gradient back to them.
#pragma once

#include "../sequences.h"
#include "../vectors/rows.h"

namespace seqlabel::SEQLABEL_ISA {

class Reducer {
 public:
  Reducer(const CrfLoss& loss, const Sequences& sequences, Context& context)
      : values(loss.values ? loss.values : context.allocate<double>(sequences.count)),
        scales(context.allocate<double>(sequences.count)),
        loss_(loss),
        factor_(loss.sign / divisor(sequences)) {
    for (int64_t b = 0; b < sequences.count; ++b) {
      const int64_t own = loss.reduction == Reduction::none ? b : 0;
      scales[b] = factor_ * (loss.upstream ? read_number(loss.upstream, own) : 1);
      if (loss.inside && loss.inside[b] == -kInfinity) scales[b] = 0;
    }
  }

  // Adding zero turns the -0 of an empty sequence's log-likelihood into 0.
  void write_result() const {
    if (!loss_.result) return;
    const bool reduces = loss_.reduction != Reduction::none;
    double total = 0;
    for (int64_t b = 0; b < loss_.chain.batch_size(); ++b) {
      const double value = reported_value(values, loss_.inside, b);
      if (!reduces) write_number(factor_ * value + 0.0, loss_.result, b);
      total += value;
    }
    if (reduces) write_number(factor_ * total + 0.0, loss_.result, 0);
  }

  double* const values;  // (B), for the kernel to fill
  double* const scales;  // (B): what multiplies each value's gradients

 private:
  double divisor(const Sequences& sequences) const {
    double divisor = loss_.reduction == Reduction::mean ? sequences.count : 0;
    if (loss_.reduction == Reduction::token_mean) {
      for (const Sequence& sequence : sequences) {
        if (!loss_.weight) divisor += sequence.length;
        for (int64_t t = 0; loss_.weight && t < sequence.length; ++t) {
          divisor += read_number(loss_.weight, sequence.tags[t]);
        }
      }
    }
    return divisor != 0 ? divisor : 1;
  }

  const CrfLoss& loss_;
  const double factor_;
};

}  // namespace seqlabel::SEQLABEL_ISA
