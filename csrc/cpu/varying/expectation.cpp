// The expectation of a gain over transitions for each position, and its covariances. With
// P[t][i][j] the sweep's p(y_{t-1} = i | y_t = j, x), and p the marginals:
//
//   forward    before[t][j] = sum over i of P[t][i][j] (past[t-1][i] + pair_gains[t][i][j])
//              past[t]      = before[t] + gains[t]
//   backward   news         = past[t-1][i] + pair_gains[t][i][j] - before[t][j]
//              pair[i][j]   = (m[t][j] + p[t][j] news) P[t][i][j];  m[t-1] = sum over j of pair
//
// m starts as p times the last past less its mean. It is the emission gradient, and the pairs are
// the transitions'. With the gains log P, and log p at the last position, it is minus the entropy.
//
// The pasts grow with t, so the forward sums are in float64. The way back splits them into two
// Reals each, so that their differences lose nothing.
#include "../kernels.h"
#include "sweep.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

template <class Real>
class Covariance {
 public:
  Covariance(const VaryingExpectation& call, bool is_entropy, const View<4>& moves,
             TaskGradients& gradients, int64_t longest, Context& context)
      : sweep(call.expectation.chain, call.transitions, moves, is_entropy, gradients, longest,
              context),
        call_(call.expectation),
        size_(sweep.width.padded()),
        has_pair_gains_(is_entropy || call.pair_gains),
        pair_gains_(call.pair_gains, {}, sweep.width, context),
        pasts_(context.allocate<double>(longest, size_)),
        befores_(context.allocate<double>(longest, size_)),
        totals_(context.allocate<double>(size_)),
        m_(context.allocate<double>(size_)),
        gradient_(context.allocate<double>(size_)),
        parts_(context.allocate<Real>(kParts, size_)) {}

  void run(const Sequence& sequence) {
    const double log_partition = sequence.length ? forward(sequence) : -kInfinity;
    double gain = __builtin_isnan(log_partition) ? kNan : 0;
    if (__builtin_isfinite(log_partition)) gain = conclude(sequence.length - 1);
    if (call_.result)
      write_number(is_entropy() ? greater(0.0, -gain + 0.0) : gain, call_.result, sequence.index);
    double scale = call_.upstream ? read_number(call_.upstream, sequence.index) : 1;
    if (is_entropy()) scale = -scale;
    sweep.backward(sequence, log_partition, [&](int64_t t) { step_back(sequence, t, scale); });
  }

  Sweep<Real> sweep;

 private:
  // The rows of Real that a step back reads.
  enum Part { kPastHigh, kPastLow, kBeforeHigh, kBeforeLow, kMarginal, kSurplus, kParts };

  bool is_entropy() const { return sweep.wants_logs; }
  double* past(int64_t t) const { return pasts_ + t * size_; }
  double* before(int64_t t) const { return befores_ + t * size_; }
  Real* part(Part which) const { return parts_ + which * size_; }

  // Calls body(gains_at), where gains_at(i, j, part) gives a vector of the pairs' gains.
  template <class Body>
  SEQLABEL_INLINE void with_pair_gains(const Sequence& sequence, int64_t t, const Body& body) {
    if (!has_pair_gains_) return body([](auto...) SEQLABEL_LAMBDA { return -Vec<Real>{}; });
    const Square<Real> gains = gains_ =
        is_entropy() ? sweep.logs(sequence, t) : pair_gains_.into(sequence, t);
    body([=](int64_t i, int64_t j, const auto& part)
             SEQLABEL_LAMBDA { return gains[i].read(j, part); });
  }

  double forward(const Sequence& sequence) {
    const double offset = sweep.steps.read_emissions(sequence, {}, sweep.row(0));
    read_gains(sequence, 0);
    const double log_partition = sweep.forward(sequence, [&](int64_t t) {
      read_gains(sequence, t);
      with_pair_gains(sequence, t, [&](const auto& gains_at) { step(sequence, t, gains_at); });
    });
    return __builtin_isnan(offset) ? kNan : log_partition;
  }

  void read_gains(const Sequence& sequence, int64_t t) const {
    const View<3>& gains = call_.gains;
    double* row = past(t);
    sweep.each_double([&](int64_t j) { store(row + j, Doubles{}); });
    if (!gains) return;
    read_row(gains, gains.offset(sequence.index, sequence.positions[t]),
             Width<double>(gains.shape[2]), 0.0, row);
  }

  template <class GainsAt>
  void step(const Sequence& sequence, int64_t t, const GainsAt gains_at) const {
    const Width<Real> width = sweep.width;
    const Square<Real> weights = sweep.weights(sequence, t);
    const double* earlier = past(t - 1);
    double *sums = before(t), *totals = totals_, *now = past(t);
    sweep.each_double(
        [&](int64_t j) { store(sums + j, Doubles{}), store(totals + j, splat(0x1p-1000)); });
    in_groups<4>(width.num_tags, [&](int64_t i, auto count) SEQLABEL_LAMBDA {
      if (pair_gains_.is_streamed) gains_.prefetch_next(i, count, width.num_tags);
      width.each_part([&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
        Wide<Real> sum(sums + j), total(totals + j);
        unrolled<count()>([&](int r) SEQLABEL_LAMBDA {
          const Wide<Real> weight(weights[i + r].read(j, part)), gain(gains_at(i + r, j, part));
          sum.each([&](int n, int) SEQLABEL_LAMBDA {
            const Doubles worth = gain.part[n] + earlier[i + r];
            sum.part[n] += weight.part[n] * (weight.part[n] > 0 ? worth : Doubles{});
            total.part[n] += weight.part[n];
          });
        });
        sum.each([&](int n, int lane) SEQLABEL_LAMBDA {
          store(sums + j + lane, sum.part[n]), store(totals + j + lane, total.part[n]);
        });
      });
    });
    sweep.each_double([&](int64_t j) {
      const Doubles total = load(totals + j), mean = load(sums + j) / total;
      store(sums + j, mean);
      store(now + j, mean + (is_entropy() ? -log(total) : load(now + j)));
    });
  }

  // Starts m, and returns the expected gain.
  double conclude(int64_t last) const {
    double *p = sweep.marginals, *worth = past(last), *m = m_;
    const double total = sweep.sum(p), log_total = __builtin_log(total);
    sweep.each_double([&](int64_t j) {
      Doubles own = load(worth + j);
      if (is_entropy()) own += load(sweep.row(last) + j) - log_total;
      store(worth + j, load(p + j) > 0 ? own : Doubles{});
      store(m + j, load(p + j) * load(worth + j));
    });
    const double mean = sweep.sum(m) / total;
    sweep.each_double([&](int64_t j) { store(m + j, load(p + j) * (load(worth + j) - mean)); });
    return mean;
  }

  void split(const double* values, Part high, Part low) const {
    sweep.width.each([&](int64_t j) SEQLABEL_LAMBDA {
      Wide<Real> rest(values + j);
      const Vec<Real> rounded = rest.rounded();
      const Wide<Real> taken(rounded);
      rest.each([&](int n, int) SEQLABEL_LAMBDA { rest.part[n] -= taken.part[n]; });
      store(part(high) + j, rounded), store(part(low) + j, rest.rounded());
    });
  }

  void step_back(const Sequence& sequence, int64_t t, double scale) {
    double *p = sweep.marginals, *m = m_, *gradient = gradient_;
    // p should add up to 1 and m to 0, and no step would forget a rounding there.
    const double unit = 1 / sweep.sum(p), drift = sweep.sum(m) * unit;
    sweep.each_double([&](int64_t j) {
      store(m + j, (load(m + j) - drift * load(p + j)) * unit);
      store(p + j, load(p + j) * unit);
      store(gradient + j, load(m + j) * scale);
    });
    sweep.gradients.write(sequence, t, gradient);
    if (t == 0) return;
    split(past(t - 1), kPastHigh, kPastLow);
    split(before(t), kBeforeHigh, kBeforeLow);
    Real *marginal = part(kMarginal), *surplus = part(kSurplus);
    sweep.width.each([&](int64_t j) SEQLABEL_LAMBDA {
      const Vec<Real> inverse = 1 / load(sweep.totals(t) + j);
      store(marginal + j, Wide<Real>(p + j).rounded() * inverse);
      store(surplus + j, Wide<Real>(m + j).rounded() * inverse);
    });
    const Real *past_high = part(kPastHigh), *past_low = part(kPastLow);
    const Real *before_high = part(kBeforeHigh), *before_low = part(kBeforeLow);
    with_pair_gains(sequence, t, [&](const auto& gains_at) {
      const auto terms = [=](int64_t i, int64_t j, const auto& part, Vec<Real> weights,
                             Vec<Real>* out) SEQLABEL_LAMBDA {
        const Vec<Real> news = (past_high[i] - load(before_high + j) + gains_at(i, j, part)) +
                               (past_low[i] - load(before_low + j));
        out[0] = weights * load(marginal + j);
        out[1] = out[0] > 0 ? weights * load(surplus + j) + out[0] * news : Vec<Real>{};
      };
      sweep.pass_back(sequence, t, {p, m}, static_cast<Real>(scale), terms);
    });
  }

  const CrfExpectation& call_;
  const int64_t size_;  // of a row
  const bool has_pair_gains_;
  Matrices<Real> pair_gains_;
  Square<Real> gains_{};  // of the pairs at hand
  double *pasts_, *befores_;
  double *totals_, *m_, *gradient_;  // one row each
  Real* parts_;
};

template <class Real>
void expect_as(const VaryingExpectation& call, bool is_entropy, Context& context) {
  const Chain& chain = call.expectation.chain;
  sweep_all<Real>(close_up(chain, {}, context), chain.num_tags(), call.expectation.gradients,
                  call.gradient, context,
                  [&](const View<4>& moves, TaskGradients& gradients, int64_t longest) {
                    return Covariance<Real>(call, is_entropy, moves, gradients, longest, context);
                  });
}

void expect(const VaryingExpectation& call, bool is_entropy, Context& context) {
  const bool is_float64 = call.expectation.chain.is_float64();
  (is_float64 ? expect_as<double> : expect_as<float>)(call, is_entropy, context);
}

}  // namespace

void varying_expectation(const VaryingExpectation& call, Context& context) {
  expect(call, /*is_entropy=*/false, context);
}

void varying_entropy(const VaryingEntropy& call, Context& context) {
  const auto& [chain, upstream, result, gradients] = call.entropy;
  expect({{chain, {}, {}, upstream, result, gradients}, call.transitions, {}, call.gradient},
         /*is_entropy=*/true, context);
}

}  // namespace seqlabel::SEQLABEL_ISA
