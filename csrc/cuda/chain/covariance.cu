// Covariances between each feature's count and a gain g[t][i][j] summed along the path. The gain
// upstream[t][j] gives the marginals' backward, and -log Q[t][i][j] the entropy and its gradient.
//
//   backward:  r[t-1][i] = sum over j of Q[i][j] * (g[i][j] + r[t][j])       the gain still to come
//   forward:   G[i][j] = Q[i][j] * (m[t-1][i] + p[t-1][i] * (g[i][j] + r[t][j] - r[t-1][i]))
//              m[t] = sum over i of G[i];  p[t] = p[t-1] @ Q
//
// G is the gradient of a step's score, and m that of the emissions. Each r[t] is re-centred on its
// likeliest tag, so that long sequences lose nothing to cancellation.
//
// The kernels here work in the log domain, on what those of scaled/gains.cu leave.
#include "../kernels.cuh"
#include "sums.cuh"

namespace seqlabel::cuda {
namespace {

// Gain has prepare(step), which a barrier follows, and then gives g by (i, j).
template <class Gain>
class Covariance {
 public:
  SEQLABEL_DEVICE Covariance(Posterior& posterior, Gain& gain)
      : posterior_(posterior),
        gain_(gain),
        after_(posterior.new_vector()),
        before_(posterior.new_vector()),
        p_(posterior.new_vector()),
        next_p_(posterior.new_vector()),
        m_(posterior.new_vector()),
        next_m_(posterior.new_vector()) {}

  // Gives the expected total gain.
  SEQLABEL_DEVICE double look_back() {
    double total = 0;
    posterior_.each_tag([&](int j) { before_[j] = 0; });
    posterior_.walk(false, [&](const Step& step) {
      const double centre = of_likeliest_tag(before_);
      total += centre;
      posterior_.each_tag([&](int j) {
        after_[j] = before_[j] - centre;
        if (posterior_.staged.gradient) future(step.t)[j] = after_[j];
      });
      gain_.prepare(step);
      __syncthreads();
      posterior_.each_row(step, [&](int i) { before_[i] = expected_gain(i); });
    });
    return total + before_[posterior_.staged.start_row()];
  }

  SEQLABEL_DEVICE void push(const Gradients& gradients, double upstream) {
    if (threadIdx.x == 0) p_[posterior_.staged.start_row()] = upstream;
    if (threadIdx.x == 0) m_[posterior_.staged.start_row()] = 0;
    posterior_.walk(true, [&](const Step& step) {
      posterior_.each_tag([&](int j) { after_[j] = future(step.t)[j]; });
      gain_.prepare(step);
      __syncthreads();
      posterior_.each_row(step, [&](int i) { before_[i] = expected_gain(i); });
      __syncthreads();
      posterior_.each_tag([&](int j) { push_column(gradients, step, j); });
      exchange_vectors(p_, next_p_);
      exchange_vectors(m_, next_m_);
    });
  }

 private:
  SEQLABEL_DEVICE double* future(int t) const {
    return posterior_.spare() + posterior_.staged.cell(t, 0);
  }

  SEQLABEL_DEVICE double of_likeliest_tag(const double* vector) const {
    double value = -kInfinity;
    posterior_.each_tag([&](int j) {
      if (posterior_.ahead(j) == 0) value = max(value, vector[j]);
    });
    value = whole_block().reduce(value, Max());
    return isfinite(value) ? value : 0;
  }

  // A step that is never taken has no gain, even an infinite one.
  SEQLABEL_DEVICE double expected_gain(int i) const {
    double sum = 0;
#pragma unroll 2
    for (int j = 0; j < posterior_.num_tags; ++j) {
      const double q = posterior_.probability(i, j, true), gain = gain_(i, j) + after_[j];
      sum += q == 0 ? 0 : q * gain;
    }
    return sum;
  }

  SEQLABEL_DEVICE void push_column(const Gradients& gradients, const Step& step, int j) {
    double p = 0;
    next_m_[j] = gradients.add_column(step, j, [&](int i) {
      const double q = posterior_.probability(i, j);
      const double surplus = gain_(i, j) + after_[j] - before_[i];
      p += p_[i] * q;
      return q == 0 ? 0 : q * (m_[i] + p_[i] * surplus);
    });
    next_p_[j] = p;
  }

  Posterior& posterior_;
  Gain& gain_;
  double *const after_, *const before_;  // r[t] and r[t-1]
  double *p_, *next_p_, *m_, *next_m_;
};

struct Surprise {
  const Posterior& posterior;

  SEQLABEL_DEVICE void prepare(const Step&) const {}
  SEQLABEL_DEVICE double operator()(int i, int j) const { return -posterior.log_probability(i, j); }
};

struct UpstreamGain {
  const Posterior& posterior;
  const View<3>& upstream;
  double* row;

  SEQLABEL_DEVICE void prepare(const Step& step) const {
    posterior.each_tag([&](int j) { row[j] = load(upstream, posterior.b, step.t, j); });
  }
  SEQLABEL_DEVICE double operator()(int, int j) const { return row[j]; }
};

__global__ void __launch_bounds__(kLogDomainThreads, 2)
    entropy_kernel(const __grid_constant__ Leftovers leftovers, const View<1> upstream,
                   const View<1> result) {
  if (!leftovers.begin()) return;
  const Staged& staged = leftovers.scaled.staged;
  Posterior posterior(staged, leftovers.domain);
  Surprise gain = {posterior};
  Covariance<Surprise> covariance(posterior, gain);
  const Gradients gradients(posterior, leftovers.partials);
  posterior.each_sequence([&](int64_t b) {
    posterior.open(b);
    double entropy = posterior.extent.undefined ? kNan : 0;
    if (posterior.regular()) entropy = max(covariance.look_back(), 0.0);
    if (result && threadIdx.x == 0) store(entropy, result, b);
    if (!staged.gradient) return;
    posterior.regular() ? covariance.push(gradients, load(upstream, b)) : gradients.give_up();
  });
  gradients.finish();
}

__global__ void __launch_bounds__(kLogDomainThreads, 2)
    marginals_backward_kernel(const __grid_constant__ Leftovers leftovers) {
  if (!leftovers.begin()) return;
  const Staged& staged = leftovers.scaled.staged;
  Posterior posterior(staged, leftovers.domain);
  UpstreamGain gain = {posterior, staged.upstream, posterior.new_vector()};
  Covariance<UpstreamGain> covariance(posterior, gain);
  const Gradients gradients(posterior, leftovers.partials);
  posterior.each_sequence([&](int64_t b) {
    posterior.open(b);
    if (posterior.regular()) covariance.look_back();
    posterior.regular() ? covariance.push(gradients, 1) : gradients.give_up();
  });
  gradients.finish();
}

// In float32 the entropy is a difference of terms as large as a path's depth below the highest
// scores. Up to this many nats a position, their roundings stay within its bound.
constexpr float kDeepestForEntropy = 16;

class CovarianceCall : public SumCall {
 public:
  CovarianceCall(const Chain& chain, const ChainGradients& gradients, Context& context)
      : SumCall(chain, gradients, context) {
    for (float** array : {&scaled.before, &moments.marginals, &moments.futures}) {
      reserve_rows(*array);
    }
    if (staged.gradient) reserve_rows(staged.gains);
  }

  // Stages, and runs the float32 kernels. The log domain keeps r[t] for a gradient.
  Pairs start(Context& context, float deepest = kInfinity) {
    stage(staged.gradient ? staged.num_tags : 0);
    if (!in_float32) return {};
    look_ahead(scaled, Reading(), context, deepest);
    return push_gains(scaled, moments, context);
  }

  Moments moments;
};

}  // namespace

void crf_entropy(const CrfEntropy& call, Context& context) {
  CovarianceCall sums(call.chain, call.gradients, context);
  sums.scaled.reducer.upstream = call.upstream;
  sums.moments.entropy = call.result;
  if (sums.in_float32) sums.staged.reserve(sums.staged.surprises, sums.workspace);
  if (sums.staged.gradient) sums.reserve_rows(sums.moments.pasts);
  sums.finish(entropy_kernel, sums.start(context, kDeepestForEntropy), call.upstream, call.result);
  write_totals(sums.partials, Reducer(), context);
}

void crf_marginals_backward(const CrfMarginalsBackward& call, Context& context) {
  if (!call.gradients.emissions) return;
  CovarianceCall sums(call.chain, call.gradients, context);
  sums.staged.upstream = call.upstream;
  sums.finish(marginals_backward_kernel, sums.start(context));
  write_totals(sums.partials, Reducer(), context);
}

}  // namespace seqlabel::cuda
