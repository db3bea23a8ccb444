// The CRF's losses and log Z: the scaled recursion where it can be trusted, else the posterior.
//
// With Q[t] the posterior's step, the gradient of the sum of w[t] * -log p(y_t | y_{t-1}) is
//
//   m[t] = (m[t-1] + (w[t] - w[t-1]) onehot(y_{t-1})) @ Q[t],  less w[t] onehot(y_t).
//
// When all weights are equal, m is that weight times the marginals.
#include "../kernels.h"
#include "posterior.h"
#include "reduction.h"
#include "scaled/scaled.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

class Flow {
 public:
  Flow(const Posterior& posterior, TaskGradients& gradients, Context& context)
      : posterior(posterior),
        gradients(gradients),
        mass_(posterior.allocate_states(context)),
        next_(posterior.allocate_states(context)) {}

  // Without tags, `weight_at` must be constant, and this is the gradient of log Z times it.
  template <class WeightAt>
  void add_gradients(const Sequence& sequence, const WeightAt& weight_at) {
    if (!gradients.wants_emissions()) return;
    const int32_t* tags = sequence.tags;
    double previous = 0;
    for (int64_t t = 0; t < sequence.length; ++t) {
      const double weight = weight_at(t);
      if (t == 0) mass_[posterior.width.num_tags] = weight;
      if (t > 0 && tags) mass_[tags[t - 1]] += weight - previous;
      previous = weight;
      push(t);
      if (tags) next_[tags[t]] -= weight;
      if (tags && t > 0 && gradients.wants_parameters())
        gradients.from(tags[t - 1])[tags[t]] -= weight;
      gradients.write(sequence, t, next_);
    }
    gradients.finish(sequence);
  }

  Posterior posterior;
  TaskGradients& gradients;

 private:
  // Leaves mass @ Q[t] in both rows, and adds each pair's part to the transitions' gradient.
  void push(int64_t t) {
    const Width<double> width = posterior.width;
    double* next = next_;
    posterior.move_to(t);
    width.each([&](int64_t j) { store(next + j, Doubles{}); });
    for (int64_t i = posterior.first_state(); i < posterior.last_state(); ++i) {
      const double mass = mass_[i];
      double* sums = t > 0 && gradients.wants_parameters() ? gradients.from(i) : nullptr;
      posterior.step(i, [&](int64_t j, Doubles step) SEQLABEL_LAMBDA {
        store(next + j, load(next + j) + mass * step);
        if (sums) store(sums + j, load(sums + j) + mass * step);
      });
    }
    width.each([&](int64_t j) { store(mass_ + j, load(next + j)); });
  }

  double *mass_, *next_;
};

double exact_value(const CrfLoss& loss, const Sequence& sequence, double scale, Flow& flow) {
  const auto weight_at = [&](int64_t t) {
    return loss.weight ? read_number(loss.weight, sequence.tags[t]) : 1.0;
  };
  double value = flow.posterior.solve(sequence, loss.candidates);
  bool forbidden = value == -kInfinity;
  if (loss.tags && __builtin_isfinite(value)) {
    value = 0;
    for (int64_t t = 0; t < sequence.length; ++t) {
      const double conditional = flow.posterior.conditional(sequence.tags, t);
      forbidden |= conditional == -kInfinity;
      value -= weight_at(t) * conditional;
    }
  }
  if (forbidden || __builtin_isnan(value)) {
    flow.gradients.fill(sequence, forbidden ? 0 : kNan);
    return !forbidden ? kNan : loss.tags ? kInfinity : -kInfinity;
  }
  flow.add_gradients(sequence, [&](int64_t t) { return scale * weight_at(t); });
  return value;
}

// Tries the conditionals in float32, with the gradients of the sum of weight_at(sequence, t) times
// their negated logarithms. Calls take(sequence, logs) for each accepted one, and returns the rest.
template <class WeightAt, class Take>
Sequences try_conditionals(const Chain& chain, Sequences sequences, bool wants_gradients,
                           Gradients& gradients, Context& context, const WeightAt& weight_at,
                           const Take& take) {
  const int64_t B = chain.batch_size(), T = chain.padded_length();
  const ConditionalRows rows{context.allocate<double>(B, T),
                             wants_gradients ? context.allocate<double>(B, T) : nullptr};
  for (const Sequence& sequence : sequences) {
    for (int64_t t = 0; rows.weights && t < sequence.length; ++t) {
      rows.weights[sequence.index * T + t] = weight_at(sequence, t);
    }
  }
  double* verdicts = context.allocate<double>(B);
  scaled_conditionals(chain, rows, sequences, verdicts, gradients, context);
  for (const Sequence& sequence : sequences) {
    if (verdicts[sequence.index] == 0) take(sequence, rows.logs + sequence.index * T);
  }
  return keep_rejected(sequences, verdicts);
}

}  // namespace

void crf_loss(const CrfLoss& loss, Context& context) {
  Sequences sequences = close_up(loss.chain, loss.tags, context);
  const Reducer reducer(loss, sequences, context);
  double *const values = reducer.values, *const scales = reducer.scales;
  Gradients gradients(loss.gradients, context);
  const bool scaled = !loss.chain.is_float64() && loss.weight.dtype != Dtype::float64;
  if (scaled && loss.weight) {
    const auto weight_at = [&](const Sequence& sequence, int64_t t) {
      return read_number(loss.weight, sequence.tags[t]);
    };
    sequences = try_conditionals(
        loss.chain, sequences, bool(loss.gradients.emissions), gradients, context,
        [&](const Sequence& sequence, int64_t t) {
          return scales[sequence.index] * weight_at(sequence, t);
        },
        [&](const Sequence& sequence, const double* logs) {
          double value = 0;
          for (int64_t t = 0; t < sequence.length; ++t) value -= weight_at(sequence, t) * logs[t];
          values[sequence.index] = value;
        });
  } else if (scaled) {
    scaled_loss(loss, sequences, scales, values, gradients, context);
    sequences = keep_rejected(sequences, values);
  }
  if (!scaled || sequences.count > 0) {
    for_each_posterior(
        loss.chain, sequences, gradients, context,
        [&](const Posterior& posterior, TaskGradients& own, int64_t) {
          return [&, flow = Flow(posterior, own, context)](const Sequence& sequence) mutable {
            values[sequence.index] = exact_value(loss, sequence, scales[sequence.index], flow);
          };
        });
  }
  gradients.write_parameters();
  reducer.write_result();
}

void crf_conditionals(const CrfConditionals& call, Context& context) {
  const auto weight_at = [&](const Sequence& sequence, int64_t t) {
    return -read_number(call.upstream, sequence.index, sequence.positions[t]);
  };
  const auto write = [&](const Sequence& sequence, const auto& conditional) {
    for (int64_t t = 0; call.result && t < call.chain.padded_length(); ++t) {
      call.result.at<double>(sequence.index, sequence.positions[t]) =
          t < sequence.length ? conditional(t) : 0;
    }
  };
  const auto run = [&](Flow& flow, const Sequence& sequence) {
    const double log_partition = flow.posterior.solve(sequence);
    const bool defined = __builtin_isfinite(log_partition);
    const auto conditional = [&](int64_t t) {
      return defined ? flow.posterior.conditional(sequence.tags, t) : log_partition;
    };
    write(sequence, conditional);
    if (!defined) return flow.gradients.fill(sequence, __builtin_isnan(log_partition) ? kNan : 0);
    flow.add_gradients(sequence, [&](int64_t t) {
      return conditional(t) == -kInfinity ? 0 : weight_at(sequence, t);
    });
  };
  Gradients gradients(call.gradients, context);
  Sequences sequences = close_up(call.chain, call.tags, context);
  const bool scaled = !call.chain.is_float64();
  if (scaled) {
    sequences =
        try_conditionals(call.chain, sequences, bool(call.gradients.emissions), gradients, context,
                         weight_at, [&](const Sequence& sequence, const double* logs) {
                           write(sequence, [&](int64_t t) { return logs[t]; });
                         });
  }
  if (!scaled || sequences.count > 0) {
    for_each_posterior(call.chain, sequences, gradients, context,
                       [&](const Posterior& posterior, TaskGradients& own, int64_t) {
                         return [&, flow = Flow(posterior, own, context)](
                                    const Sequence& sequence) mutable { run(flow, sequence); };
                       });
  }
  gradients.write_parameters();
}

}  // namespace seqlabel::SEQLABEL_ISA
