// The expectation of a gain that adds up along the path, and its covariance with each feature's
// count. That covariance is the gradient of the marginals, and of the entropy. This is the exact
// path, for what scaled/tangents.cpp rejects.
//
//   backward   future[t-1][i] = sum over j of Q[t][i][j] (gain[t][i][j] + future[t][j])
//   forward    news           = gain[t][i][j] + future[t][j] - future[t-1][i]
//              pair[i][j]     = (m[t-1][i] + p[t-1][i] news) Q[t][i][j]
//              m[t] = sum over i of pair;  p[t] = p[t-1] @ Q[t]
//
// Q is the posterior's step and p the marginals. `news` is what a step adds to the expected gain;
// later news has mean zero, so m[t] is the emission gradient and the pairs add up to the
// transitions'.
#include "../kernels.h"
#include "posterior.h"
#include "scaled/scaled.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

// The caller's gains, for each tag at each position and for each pair of tags.
struct GivenGain {
  void move_to(const Posterior& posterior, const Sequence& sequence, int64_t t) const {
    if (!gains) return clear(row, posterior.width.padded());
    read_row(gains, gains.offset(sequence.index, sequence.positions[t]), posterior.width, 0.0, row);
  }
  SEQLABEL_INLINE Doubles at(const Posterior& posterior, int64_t state, int64_t j) const {
    if (!pairs || state == posterior.width.num_tags) return load(row + j);
    return load(row + j) + load(pairs + state * posterior.width.padded() + j);
  }

  const View<3>& gains;
  const double* pairs;
  double* row;
};

// -log p(j | i), which adds up to -log p(path).
struct Surprise {
  void move_to(const Posterior&, const Sequence&, int64_t) const {}
  SEQLABEL_INLINE Doubles at(const Posterior& posterior, int64_t state, int64_t j) const {
    return -posterior.log_step(state, j);
  }
};

template <class Gain>
class Covariance {
 public:
  Covariance(const Posterior& posterior, Gain gain, TaskGradients& gradients, int64_t longest,
             Context& context)
      : posterior_(posterior),
        gain_(gain),
        gradients_(gradients),
        pitch_(posterior.width.padded() + kLanes<double>),
        futures_(posterior.allocate_states(context, longest + 1)),
        rows_(posterior.allocate_states(context, 4)) {}

  // Returns the expected gain, and adds `scale` times the covariances to the gradients.
  double run(const Sequence& sequence, double scale) {
    const double log_partition = posterior_.solve(sequence);
    if (!__builtin_isfinite(log_partition) || sequence.length == 0) {
      const double value = __builtin_isnan(log_partition) ? kNan : 0;
      gradients_.fill(sequence, value);
      return value;
    }
    clear(future(sequence.length - 1), pitch_);
    for (int64_t t = sequence.length - 1; t >= 0; --t) look_back(sequence, t);
    if (gradients_.wants_emissions()) add_gradients(sequence, scale);
    return future(-1)[posterior_.width.num_tags];
  }

 private:
  double* future(int64_t t) const { return futures_ + (t + 1) * pitch_; }

  void move_to(const Sequence& sequence, int64_t t) {
    posterior_.move_to(t);
    gain_.move_to(posterior_, sequence, t);
  }

  // The gain from a step on. It may be infinite where the step cannot happen.
  SEQLABEL_INLINE Doubles worth(int64_t t, int64_t state, int64_t j, Doubles step) const {
    return step > 0 ? gain_.at(posterior_, state, j) + load(future(t) + j) : Doubles{};
  }

  void look_back(const Sequence& sequence, int64_t t) {
    move_to(sequence, t);
    clear(future(t - 1), pitch_);
    for (int64_t i = posterior_.first_state(); i < posterior_.last_state(); ++i) {
      Doubles sum{};
      posterior_.step(
          i, [&](int64_t j, Doubles step) SEQLABEL_LAMBDA { sum += step * worth(t, i, j, step); });
      future(t - 1)[i] = reduce(sum, Add{})[0];
    }
  }

  // m should add up to 0, and no step would forget a rounding there. p adds up to `scale`.
  void centre(double* m, const double* p, double scale) const {
    Doubles sum{};
    posterior_.width.each([&](int64_t j) { sum += load(m + j); });
    const Doubles drift = reduce(sum, Add{}) / scale;
    posterior_.width.each([&](int64_t j) { store(m + j, load(m + j) - drift * load(p + j)); });
  }

  void add_gradients(const Sequence& sequence, double scale) {
    clear(rows_, 2 * pitch_);
    rows_[posterior_.width.num_tags] = scale;
    for (int64_t t = 0; t < sequence.length; ++t) {
      const double *p = rows_ + t % 2 * 2 * pitch_, *m = p + pitch_;
      double *next_p = rows_ + (t + 1) % 2 * 2 * pitch_, *next_m = next_p + pitch_;
      move_to(sequence, t);
      clear(next_p, 2 * pitch_);
      for (int64_t i = posterior_.first_state(); i < posterior_.last_state(); ++i) {
        if (p[i] == 0) continue;  // its future may be infinite
        double* sums = t > 0 && gradients_.wants_parameters() ? gradients_.from(i) : nullptr;
        posterior_.step(i, [&](int64_t j, Doubles step) SEQLABEL_LAMBDA {
          const Doubles pair = (m[i] + p[i] * (worth(t, i, j, step) - future(t - 1)[i])) * step;
          store(next_p + j, load(next_p + j) + p[i] * step);
          store(next_m + j, load(next_m + j) + pair);
          if (sums) store(sums + j, load(sums + j) + pair);
        });
      }
      if (scale != 0) centre(next_m, next_p, scale);
      gradients_.write(sequence, t, next_m);
    }
    gradients_.finish(sequence);
  }

  Posterior posterior_;
  Gain gain_;
  TaskGradients& gradients_;
  int64_t pitch_;
  double* futures_;  // for t from -1 on
  double* rows_;     // p and m, before and after a step
};

// make_gain(posterior) gives a task's Gain.
template <class MakeGain>
void expect_exactly(const CrfExpectation& call, Sequences sequences, double* values,
                    Gradients& gradients, Context& context, const MakeGain& make_gain) {
  for_each_posterior(
      call.chain, sequences, gradients, context,
      [&](const Posterior& posterior, TaskGradients& own, int64_t longest) {
        return [&call, values,
                covariance = Covariance(posterior, make_gain(posterior), own, longest, context)](
                   const Sequence& sequence) mutable {
          const double scale = call.upstream ? read_number(call.upstream, sequence.index) : 1;
          values[sequence.index] = covariance.run(sequence, scale);
        };
      });
}

const double* read_pair_gains(const View<2>& gains, Context& context) {
  if (!gains) return nullptr;
  const Width<double> width(gains.shape[0]);
  double* rows = context.allocate<double>(width.num_tags, width.padded());
  for (int64_t i = 0; i < width.num_tags; ++i) {
    read_row(gains, gains.offset(i), width, 0.0, rows + i * width.padded());
  }
  return rows;
}

void expect(const CrfExpectation& call, bool is_entropy, Context& context) {
  Gradients gradients(call.gradients, context);
  Sequences sequences = close_up(call.chain, {}, context);
  double* values = context.allocate<double>(sequences.count);
  const bool scaled = !call.chain.is_float64();
  if (scaled) {
    scaled_expectation(call, is_entropy, sequences, values, gradients, context);
    sequences = keep_rejected(sequences, values);
  }
  if (!scaled || sequences.count > 0) {
    if (is_entropy) {
      expect_exactly(call, sequences, values, gradients, context,
                     [](const Posterior&) { return Surprise{}; });
    } else {
      const double* pairs = read_pair_gains(call.pair_gains, context);
      expect_exactly(call, sequences, values, gradients, context, [&](const Posterior& posterior) {
        return GivenGain{call.gains, pairs, posterior.allocate_states(context)};
      });
    }
  }
  gradients.write_parameters();
  for (int64_t b = 0; call.result && b < call.chain.batch_size(); ++b) {
    write_number(is_entropy ? greater(0.0, values[b]) : values[b], call.result, b);
  }
}

}  // namespace

void crf_expectation(const CrfExpectation& call, Context& context) {
  expect(call, /*is_entropy=*/false, context);
}

void crf_entropy(const CrfEntropy& call, Context& context) {
  expect({call.chain, {}, {}, call.upstream, call.result, call.gradients}, /*is_entropy=*/true,
         context);
}

}  // namespace seqlabel::SEQLABEL_ISA
