// The CRF loss, log Z and the conditionals. This file launches the float32 kernels (scaled/), and
// holds those in the log domain, for float64 and for the sequences that their guards reject.
//
// With w[t] the weight of -log Q[t][y[t-1]][y[t]], the emission gradient is one more pass:
//
//   d[t] = (d[t-1] + w[t] * onehot(y[t-1])) @ Q[t] - w[t] * onehot(y[t])
//
// For log Z it is the marginals: w is 1 at the first step alone, and nothing is taken off.
#include "../kernels.cuh"
#include "sums.cuh"

namespace seqlabel::cuda {
namespace {

// `vectors` are two of the posterior's, and weight(step) gives w[t].
template <class Weight>
SEQLABEL_DEVICE void push_exactly(Posterior& posterior, const Gradients& gradients,
                                  double* const (&vectors)[2], Weight weight) {
  double *carried = vectors[0], *next = vectors[1];
  posterior.walk(true, [&](const Step& step) {
    const double w = weight(step);
    posterior.each_tag([&](int j) {
      const double gold = posterior.staged.tags && j == step.tag ? w : 0;
      next[j] = gradients.add_column(step, j, [&](int i) {
        const double q = posterior.probability(i, j), mass = step.before < 0 ? 0 : carried[i];
        return i == step.previous ? (mass + w) * q - gold : mass * q;
      });
    });
    exchange_vectors(carried, next);
  });
}

// Opens a sequence and gives its value.
SEQLABEL_DEVICE double open_for_loss(Posterior& posterior, int64_t b) {
  const Staged& staged = posterior.staged;
  double loss = 0;
  bool forbidden = false;
  posterior.open(b, [&](const Step& step) {
    const double conditional = posterior.log_probability(step.previous, step.tag);
    forbidden |= conditional == -kInfinity;
    loss -= load_or(1.0, staged.weight, step.tag) * conditional;
  });
  if (!staged.tags || posterior.extent.undefined) return posterior.log_partition;
  return forbidden || posterior.log_partition == -kInfinity ? kInfinity : loss;
}

__global__ void __launch_bounds__(kLogDomainThreads, 2)
    loss_kernel(const __grid_constant__ Leftovers leftovers) {
  if (!leftovers.begin()) return;
  const Staged& staged = leftovers.scaled.staged;
  Posterior posterior(staged, leftovers.domain);
  double* const vectors[2] = {posterior.new_vector(), posterior.new_vector()};
  const Gradients gradients(posterior, leftovers.partials);
  const Reducer& reducer = leftovers.scaled.reducer;
  const double factor = reducer.factor();
  posterior.each_sequence([&](int64_t b) {
    const double value = open_for_loss(posterior, b);
    if (threadIdx.x == 0) reducer.values[b] = value;
    if (!staged.gradient) return;
    if (!posterior.regular() || value == kInfinity) {
      gradients.give_up();
      return;
    }
    const double upstream = factor * reducer.upstream_of(b);
    push_exactly(posterior, gradients, vectors, [&](const Step& step) {
      if (!staged.tags) return step.before < 0 ? upstream : 0;
      return upstream * load_or(1.0, staged.weight, step.tag);
    });
  });
  gradients.finish();
}

// Writes the conditionals that the backward pass did not: it may have stopped or never begun.
SEQLABEL_DEVICE void complete_conditionals(const Posterior& posterior, const View<2>& result) {
  for (int t = threadIdx.x; t < posterior.staged.length; t += blockDim.x) {
    const bool dropped = posterior.staged.positions_of(posterior.b)[t].tag == kDropped;
    if (dropped || !posterior.regular()) {
      result.at<double>(posterior.b, t) = dropped ? 0 : posterior.log_partition;
    }
  }
}

__global__ void __launch_bounds__(kLogDomainThreads, 2)
    conditionals_kernel(const __grid_constant__ Leftovers leftovers, const View<2> upstream,
                        const View<2> result) {
  if (!leftovers.begin()) return;
  const Staged& staged = leftovers.scaled.staged;
  Posterior posterior(staged, leftovers.domain);
  double* const vectors[2] = {posterior.new_vector(), posterior.new_vector()};
  const Gradients gradients(posterior, leftovers.partials);
  posterior.each_sequence([&](int64_t b) {
    posterior.open(b, [&](const Step& step) {
      if (!result || threadIdx.x != 0) return;
      result.at<double>(b, step.t) = posterior.log_probability(step.previous, step.tag);
    });
    if (result) complete_conditionals(posterior, result);
    if (!staged.gradient) return;
    if (!posterior.regular()) {
      gradients.give_up();
      return;
    }
    push_exactly(posterior, gradients, vectors, [&](const Step& step) {
      const bool never = posterior.log_probability(step.previous, step.tag) == -kInfinity;
      return never ? 0 : -load(upstream, b, step.t);
    });
  });
  gradients.finish();
}

class LossCall : public SumCall {
 public:
  // `weighted` gives each step a weight of its own.
  LossCall(const Chain& chain, const ChainGradients& gradients, Context& context, bool weighted,
           bool wide = false)
      : SumCall(chain, gradients, context, wide) {
    if (!in_float32) return;
    staged.reserve(staged.scores, workspace);
    reserve_rows(scaled.wholes.before);
    reserve_rows(scaled.wholes.after);
    if (staged.gradient || weighted) reserve_rows(scaled.before);
    if (weighted) workspace.reserve(scaled.weights, staged.batch_size, staged.length);
    if (!weighted) workspace.reserve(scaled.halves, staged.batch_size, 2);
    scaled.grid.sides = weighted ? 1 : 2;
  }

  Pairs run_in_float32(const Reading& reading, Context& context) const {
    if (!in_float32) return {};
    if (scaled.weights) look_ahead(scaled, reading, context);
    if (scaled.weights && staged.gradient) push_weights(scaled, context);
    run_forward_backward(scaled, reading, context);
    return {{{scaled.before, scaled.after(), staged.narrow.by_row}}, 1};
  }
};

}  // namespace

void crf_loss(const CrfLoss& call, Context& context) {
  LossCall sums(call.chain, call.gradients, context, bool(call.weight),
                call.weight.dtype == Dtype::float64);
  Staged& staged = sums.staged;
  staged.tags = call.tags;
  staged.weight = call.weight;
  staged.candidates = call.candidates;
  double* values = nullptr;
  sums.workspace.reserve(values, staged.batch_size);
  sums.stage();
  sums.scaled.reducer = Reducer(call, staged, values);
  sums.finish(loss_kernel, sums.run_in_float32({}, context));
  write_totals(sums.partials, sums.scaled.reducer, context);
}

void crf_conditionals(const CrfConditionals& call, Context& context) {
  LossCall sums(call.chain, call.gradients, context, true);
  sums.staged.tags = call.tags;
  sums.stage();
  const Pairs pairs = sums.run_in_float32({call.result, call.upstream}, context);
  sums.finish(conditionals_kernel, pairs, call.upstream, call.result);
  write_totals(sums.partials, Reducer(), context);
}

}  // namespace seqlabel::cuda
