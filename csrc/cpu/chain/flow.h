// Pushes mass through the posterior's steps. With Q[t] such a step, the gradient of the sum of
// w[t] * -log p(y_t | y_{t-1}) is
//
//   m[t] = (m[t-1] + (w[t] - w[t-1]) onehot(y_{t-1})) @ Q[t],  less w[t] onehot(y_t).
//
// When all weights are equal, m is that weight times the marginals.
#pragma once

#include "posterior.h"

namespace seqlabel::SEQLABEL_ISA {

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
      push(t, gradients.wants_parameters());
      if (tags) next_[tags[t]] -= weight;
      if (tags && t > 0 && gradients.wants_parameters())
        gradients.from(tags[t - 1])[tags[t]] -= weight;
      gradients.write(sequence, t, next_);
    }
    gradients.finish(sequence);
  }

  // Of the sequence's own tags.
  void find_marginals(const Sequence& sequence, double* out) {
    mass_[posterior.width.num_tags] = 1;
    for (int64_t t = 0; t < sequence.length; ++t) {
      push(t, /*adds=*/false);
      out[t] = mass_[sequence.tags[t]];
    }
  }

  Posterior posterior;
  TaskGradients& gradients;

 private:
  // Leaves mass @ Q[t] in both rows, and may add each pair's part to the transitions' gradient.
  void push(int64_t t, bool adds) {
    const Width<double> width = posterior.width;
    double* next = next_;
    posterior.move_to(t);
    width.each([&](int64_t j) { store(next + j, Doubles{}); });
    for (int64_t i = posterior.first_state(); i < posterior.last_state(); ++i) {
      const double mass = mass_[i];
      double* sums = t > 0 && adds ? gradients.from(i) : nullptr;
      posterior.step(i, [&](int64_t j, Doubles step) SEQLABEL_LAMBDA {
        store(next + j, load(next + j) + mass * step);
        if (sums) store(sums + j, load(sums + j) + mass * step);
      });
    }
    width.each([&](int64_t j) { store(mass_ + j, load(next + j)); });
  }

  double *mass_, *next_;
};

}  // namespace seqlabel::SEQLABEL_ISA
