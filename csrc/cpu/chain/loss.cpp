// The CRF's losses and log Z: the scaled recursion where it can be trusted, else the posterior.
#include "../kernels.h"
#include "flow.h"
#include "reduction.h"
#include "scaled/scaled.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

double exact_value(const CrfLoss& loss, const Sequence& sequence, double scale, Flow& flow) {
  double value = flow.posterior.solve(sequence, loss.candidates);
  if (loss.tags && value == -kInfinity) value = kInfinity;
  if (loss.tags && __builtin_isfinite(value)) {
    value = 0;
    for (int64_t t = 0; t < sequence.length; ++t)
      value -= flow.posterior.conditional(sequence.tags, t);
  }
  if (__builtin_isfinite(value)) {
    flow.add_gradients(sequence, [&](int64_t) { return scale; });
  } else {
    flow.gradients.fill(sequence, __builtin_isnan(value) ? kNan : 0);
  }
  return value;
}

void sum_plainly(const CrfLoss& loss, const Reducer& reducer, Sequences sequences,
                 Gradients& gradients, Context& context) {
  double *const values = reducer.values, *const scales = reducer.scales;
  if (!loss.chain.is_float64()) {
    scaled_loss(loss, sequences, scales, values, gradients, context);
    sequences = keep_rejected(sequences, values);
    if (sequences.count == 0) return;
  }
  for_each_posterior(
      loss.chain, sequences, gradients, context,
      [&](const Posterior& posterior, TaskGradients& own, int64_t) {
        return [&, flow = Flow(posterior, own, context)](const Sequence& sequence) mutable {
          values[sequence.index] = exact_value(loss, sequence, scales[sequence.index], flow);
        };
      });
}

class WeightedLoss final : public ConditionalsReader {
 public:
  WeightedLoss(const CrfLoss& loss, const Reducer& reducer) : loss_(loss), reducer_(reducer) {
    clear(reducer.values, loss.chain.batch_size());
  }

  bool read(const Sequence& sequence, const ConditionalRows& rows) const override {
    double value = 0;
    bool is_forbidden = false;
    for (int64_t t = 0; t < sequence.length; ++t) {
      const double weight = read_number(loss_.weight, sequence.tags[t]);
      is_forbidden |= rows.logs[t] == -kInfinity;
      value -= weight * rows.logs[t];
      if (rows.weights) rows.weights[t] = reducer_.scales[sequence.index] * weight;
    }
    reducer_.values[sequence.index] = is_forbidden ? kInfinity : value;
    return !is_forbidden;
  }

 private:
  const CrfLoss& loss_;
  const Reducer& reducer_;
};

}  // namespace

void crf_loss(const CrfLoss& loss, Context& context) {
  const Sequences sequences = close_up(loss.chain, loss.tags, context);
  const Reducer reducer(loss, sequences, context);
  Gradients gradients(loss.gradients, context);
  if (loss.weight) {
    const bool is_float64 = loss.chain.is_float64() || loss.weight.dtype == Dtype::float64;
    read_conditionals(loss.chain, is_float64, WeightedLoss(loss, reducer), sequences, gradients,
                      context);
  } else {
    sum_plainly(loss, reducer, sequences, gradients, context);
  }
  gradients.write_parameters();
  reducer.write_result();
}

}  // namespace seqlabel::SEQLABEL_ISA
