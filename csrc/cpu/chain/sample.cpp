// Exact draws: all n paths walk through the posterior's steps together.
#include "../kernels.h"
#include "posterior.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

// The lowest tag at which the running sum exceeds `uniform` of the whole; if rounding leaves none,
// the last tag that is possible.
int64_t draw(const Posterior& posterior, int64_t state, double uniform, double* steps) {
  Doubles total{};
  clear(steps, posterior.width.padded());
  posterior.step(state, [&](int64_t j, Doubles step) {
    store(steps + j, step);
    total += step;
  });
  double remaining = uniform * reduce(total, Add{})[0];
  int64_t tag = 0;
  for (int64_t j = 0; j < posterior.width.num_tags; ++j) {
    if (steps[j] == 0) continue;
    tag = j;
    remaining -= steps[j];
    if (remaining < 0) break;
  }
  return tag;
}

void sample_sequence(const CrfSample& call, const Sequence& sequence, Posterior& posterior,
                     double* steps) {
  const double log_partition = posterior.solve(sequence);
  const int64_t b = sequence.index;
  for (int64_t t = 0; t < call.chain.padded_length(); ++t) {
    const int64_t position = sequence.positions[t];
    const bool drawn = t < sequence.length && __builtin_isfinite(log_partition);
    if (drawn) posterior.move_to(t);
    for (int64_t n = 0; n < call.tags.shape[0]; ++n) {
      int64_t tag = kIgnoredTag;
      if (drawn) {
        const int64_t state =
            t ? call.tags.at<int64_t>(n, b, sequence.positions[t - 1]) : posterior.first_state();
        tag = draw(posterior, state, call.uniforms.at<double>(n, b, position), steps);
      }
      call.tags.at<int64_t>(n, b, position) = tag;
    }
  }
}

}  // namespace

void crf_sample(const CrfSample& call, Context& context) {
  const ChainGradients none;
  Gradients gradients(none, context);
  const Sequences sequences = close_up(call.chain, {}, context);
  for_each_posterior(
      call.chain, sequences, gradients, context, [&](Posterior posterior, TaskGradients&, int64_t) {
        return [&call, posterior,
                steps = posterior.allocate_states(context)](const Sequence& sequence) mutable {
          sample_sequence(call, sequence, posterior, steps);
        };
      });
}

}  // namespace seqlabel::SEQLABEL_ISA
