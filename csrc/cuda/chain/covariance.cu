// Covariances between each feature's count and a gain g[t][i][j] summed along the path. They are
// the gradient of its expectation, which for the gain -log Q[t][i][j] is the entropy.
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
      return q == 0 || p_[i] == 0 ? 0 : q * (m_[i] + p_[i] * surplus);
    });
    next_p_[j] = p;
  }

  Posterior& posterior_;
  Gain& gain_;
  double *const after_, *const before_;  // r[t] and r[t-1]
  double *p_, *next_p_, *m_, *next_m_;
};

struct Surprise {
  static constexpr double kLeast = 0;
  const Posterior& posterior;

  SEQLABEL_DEVICE void prepare(const Step&) const {}
  SEQLABEL_DEVICE double operator()(int i, int j) const { return -posterior.log_probability(i, j); }
};

struct GivenGain {
  static constexpr double kLeast = -kInfinity;
  Posterior& posterior;
  double* row = posterior.new_vector();

  SEQLABEL_DEVICE void prepare(const Step& step) const {
    const View<3>& gains = posterior.staged.given_gains.tags;
    posterior.each_tag([&](int j) { row[j] = load_or(0.0, gains, posterior.b, step.t, j); });
  }
  SEQLABEL_DEVICE double operator()(int i, int j) const {
    const bool is_move = i < posterior.num_tags;
    return row[j] + (is_move ? load_or(0.0, posterior.staged.given_gains.pairs, i, j) : 0);
  }
};

template <class Gain>
__global__ void __launch_bounds__(kLogDomainThreads, 2)
    expectation_kernel(const __grid_constant__ Leftovers leftovers, const View<1> result) {
  if (!leftovers.begin()) return;
  const Staged& staged = leftovers.scaled.staged;
  Posterior posterior(staged, leftovers.domain);
  Gain gain = {posterior};
  Covariance<Gain> covariance(posterior, gain);
  const Gradients gradients(posterior, leftovers.partials);
  posterior.each_sequence([&](int64_t b) {
    posterior.open(b);
    double expected = posterior.extent.undefined ? kNan : 0;
    if (posterior.regular()) expected = covariance.look_back();
    if (result && threadIdx.x == 0) store(expected < Gain::kLeast ? 0 : expected, result, b);
    if (!staged.gradient) return;
    const double upstream = leftovers.scaled.reducer.upstream_of(b);
    posterior.regular() ? covariance.push(gradients, upstream) : gradients.give_up();
  });
  gradients.finish();
}

// In float32 the entropy is a difference of terms as large as a path's depth below the highest
// scores. Up to this many nats a position, their roundings stay within its bound.
constexpr float kDeepestForEntropy = 16;

void run_expectation(const CrfExpectation& call, bool is_entropy, Context& context) {
  SumCall sums(call.chain, call.gradients, context);
  Staged& staged = sums.staged;
  staged.given_gains = {call.gains, call.pair_gains, is_entropy};
  sums.scaled.reducer.upstream = call.upstream;
  Moments moments;
  moments.result = call.result;
  for (float** array : {&sums.scaled.before, &moments.marginals, &moments.futures}) {
    sums.reserve_rows(*array);
  }
  if (staged.gradient || call.gains) sums.reserve_rows(staged.gains);
  if (sums.in_float32 && (is_entropy || call.pair_gains)) {
    staged.reserve(staged.pair_gains, sums.workspace);
    if (staged.gradient) sums.reserve_rows(moments.pasts);
  }
  sums.stage(staged.gradient ? staged.num_tags : 0);  // the log domain keeps r[t] for a gradient

  Pairs pairs = {};
  if (sums.in_float32) {
    look_ahead(sums.scaled, Reading(), context, is_entropy ? kDeepestForEntropy : kInfinity);
    pairs = push_gains(sums.scaled, moments, context);
  }
  sums.finish(is_entropy ? expectation_kernel<Surprise> : expectation_kernel<GivenGain>, pairs,
              call.result);
  write_totals(sums.partials, Reducer(), context);
}

}  // namespace

void crf_entropy(const CrfEntropy& call, Context& context) {
  run_expectation({call.chain, {}, {}, call.upstream, call.result, call.gradients}, true, context);
}

void crf_expectation(const CrfExpectation& call, Context& context) {
  run_expectation(call, false, context);
}

}  // namespace seqlabel::cuda
