// Exact draws from the posterior's steps.
#include "../kernels.h"
#include "draw.h"
#include "posterior.h"

namespace seqlabel::SEQLABEL_ISA {

void crf_sample(const CrfSample& call, Context& context) {
  const ChainGradients none;
  Gradients gradients(none, context);
  const Sequences sequences = close_up(call.chain, {}, context);
  for_each_posterior(
      call.chain, sequences, gradients, context, [&](Posterior posterior, TaskGradients&, int64_t) {
        return [posterior,
                walkers = Walkers<double>(call, context)](const Sequence& sequence) mutable {
          walkers.walk(
              sequence, __builtin_isfinite(posterior.solve(sequence)),
              [&](int64_t t) { posterior.move_to(t); },
              [&](int64_t state, double* out) {
                clear(out, posterior.width.padded());
                posterior.step(state, [&](int64_t j, Doubles step) { store(out + j, step); });
              });
        };
      });
}

}  // namespace seqlabel::SEQLABEL_ISA
