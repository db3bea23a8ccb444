// Expectations and conditionals, as derivatives of the recursion. With e = E / c, both push a
// source through its forward step:
//
//   da[t] = (da[t-1] @ M) * e[t] + source[t]
//
// An expectation has gains g[t] for tags and G for pairs; H = M * G. With v[t] the gains less the
// mean gain of step t, of which the result is the sum:
//
//   source[t] = a[t] * v[t] + (a[t-1] @ H) * e[t]
//   dw[t] = e[t] * db[t] + w[t] * v[t];  db[t-1] = M @ dw[t] + H @ w[t]
//   gradients  da[t] * b[t] + a[t] * db[t];
//              M * (outer(da[t-1], w[t]) + outer(a[t-1], dw[t])) + H * outer(a[t-1], w[t])
//
// The conditionals are w[t][y[t]] * M[y[t-1]][y[t]] / b[t-1][y[t-1]]. With W[t] the weight of the
// one after position t, or of the last:
//
//   source[t] = (W[t] - W[t-1]) * (onehot(y[t]) / b[t] - a[t]);  z[t] = da[t] + W[t] * a[t]
//   gradients  z[t] * b[t] and M * outer(z[t-1], w[t]), less the weighted tags and moves
//
// Gains and weights are divided by their largest, so that nothing overflows. The products da * b
// and a * db add up to 0; a step would never forget a rounding there, so some take it out.
#include "../choice.h"
#include "recursion.h"
#include "scaled.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

// In a sequence that the guard accepts, a centred score below this has probability 0 in float64.
constexpr float kNever = -800;

// A stricter guard would have a floor near the end of float32's range, and accept next to nothing.
constexpr double kStrictest = 0x1p60;

// Beside the largest gain: a mean over a batch makes gains small, though they matter no less.
constexpr double kGainStrictness = 0x1p16;

// A conditional needs a small relative error. The guard's is absolute, so each tag's marginal must
// be at least the inverse of this.
constexpr double kConditionalStrictness = 0x1p48;

// A step's mean gain is off by about 2e-7 of itself, and a result may be off by 1e-5 a token.
constexpr double kLargestMeanGain = 24;

// sums[n] = the sum of term(n, j) over a row, in every lane.
template <int N, class Width, class Term>
SEQLABEL_INLINE void sum_rows(const Width& width, Floats (&sums)[N], const Term& term) {
  RowSum<float> rows[N];
  width.each([&](int64_t j) SEQLABEL_LAMBDA {
    unrolled<N>([&](int n) SEQLABEL_LAMBDA { rows[n].add(j, term(n, j)); });
  });
  unrolled<N>([&](int n) SEQLABEL_LAMBDA { sums[n] = rows[n].lanes(); });
  reduce_each(sums, Add{});
}

// Takes from N rows the multiple of `own` that makes their product with `other` add up to 0.
template <class Width, int N, int Vectors>
SEQLABEL_INLINE void centre(const Width& width, ResultRows<N, Vectors>& rows, const float* own,
                            const float* other, int64_t span) {
  Floats drifts[N];
  sum_rows(width, drifts, [&](int n, int64_t j) SEQLABEL_LAMBDA {
    return rows(n, j) * load(other + n * span + j);
  });
  width.each([&](int64_t j) SEQLABEL_LAMBDA {
    unrolled<N>([&](int n) SEQLABEL_LAMBDA { rows(n, j) -= drifts[n] * load(own + n * span + j); });
  });
}

// Turns the sources in `da` into da.
template <class Width>
void push_forward(const Width width, const Recursion& recursion, const Sequences& group,
                  float* da) {
  const int64_t pitch = width.pitch(), span = recursion.span;
  Product<float> step{{nullptr, span, 1}, recursion.factors.steps, recursion.scratch, pitch,
                      group.count,        width.num_tags,          width.padded()};
  for (int64_t t = 1; (step.rows = reaching(group, t, step.rows)) > 0; ++t) {
    const int64_t row = t * pitch;
    step.left.data = da + row - pitch;
    multiply_then(width, step, [&](int64_t r, auto& rows) SEQLABEL_LAMBDA {
      constexpr int N = std::decay_t<decltype(rows)>::kCount;
      const Lane* lanes = recursion.lanes + r;
      const float* factors = lanes->factors + row;
      float* out = da + r * span + row;
      unrolled<N>([&](int n) SEQLABEL_LAMBDA {
        const Floats inverse = splat(lanes[n].inverses[t]);
        width.each([&](int64_t j) SEQLABEL_LAMBDA {
          rows(n, j) =
              rows(n, j) * (load(factors + n * span + j) * inverse) + load(out + n * span + j);
        });
      });
      if (t % kStepsPerCorrection == 0)
        centre(width, rows, lanes->alpha + row, lanes->beta + row, span);
      unrolled<N>([&](int n) SEQLABEL_LAMBDA {
        width.each([&](int64_t j) SEQLABEL_LAMBDA { store(out + n * span + j, rows(n, j)); });
      });
    });
  }
}

void push_forward(const Recursion& recursion, const Sequences& group, float* da) {
  with_width<float>(recursion.factors.width.num_tags,
                    [&](auto width) { push_forward(width, recursion, group, da); });
}

// Keeps the gains of what can happen, and finds how large they are.
struct GainSieve {
  SEQLABEL_INLINE Floats operator()(Floats centred_scores, Floats gains) {
    gains = centred_scores < kNever ? Floats{} : gains;
    // As integers, magnitudes keep their order, and NaN is above them all.
    const auto magnitudes = Mask<float>(gains) & 0x7fffffff;
    largest = greater(magnitudes, largest);
    return gains;
  }

  // A power of two that is above every gain, or infinity if one is not finite.
  double unit() const {
    const Floats power = Floats(reduce(largest, Max{}) & 0x7f800000);
    return 2.0 * greater(power[0], 0x1p-100f);
  }

  bool has_any() const { return reduce(largest, Max{})[0] != 0; }

  Mask<float> largest{};
};

// H, in units of its own.
struct PairGains {
  PairGains(const View<2>& given, bool is_entropy, const Factors& factors, Context& context)
      : steps(factors.width, context), steps_back(factors.width, context) {
    const FlushDenormals flushing;
    const Width<float>& width = factors.width;
    const float peak = factors.scores.transitions.peak;
    float* row = context.allocate<float>(width.padded());
    GainSieve sieve;
    for (int64_t i = 0; i < width.num_tags; ++i) {
      if (!is_entropy) read_row(given, given.offset(i), width, 0.0f, row);
      width.each([&](int64_t j) {
        const Floats scores = load(factors.scores.from(i) + j) - peak;
        store(steps.at(i, j), sieve(scores, is_entropy ? -scores : load(row + j)));
      });
    }
    if (!sieve.has_any()) return;
    unit = sieve.unit();
    const float inverse = 1 / unit;
    for (int64_t i = 0; i < width.num_tags; ++i) {
      width.each([&](int64_t j) {
        store(steps.at(i, j), load(steps.at(i, j)) * inverse * load(factors.steps.at(i, j)));
      });
    }
    transpose(steps, width, 0.0f, steps_back);
    if (!factors.scores.may_be_banded()) return;
    steps.skip_zeros(width, context);
    steps_back.skip_zeros(width, context);
  }

  Panels<float> steps, steps_back;
  double unit = 0;  // 0 if all gains are, as between two chains that share their transitions
};

struct ExpectationJob {
  const CrfExpectation& call;
  bool is_entropy;  // then the gains are the centred scores, negated
  const Factors& factors;
  const PairGains* pairs;  // or null
  double* values;
};

class Expectation {
 public:
  Expectation(const ExpectationJob& job, const Sequences& share, TaskGradients& gradients,
              Context& context)
      : job_(job),
        gradients_(gradients),
        recursion_(job.factors, share, /*keeps_all_rows=*/true, context),
        counts_(job.factors.steps, job.factors.width, gradients, context),
        gain_counts_(job.pairs ? job.pairs->steps : job.factors.steps, job.factors.width, gradients,
                     context),
        da_(recursion_.allocate_rows(context)),
        dw_(recursion_.allocate_rows(context)),
        pair_futures_(job.pairs ? recursion_.allocate_rows(context) : nullptr),
        units_(context.allocate<double>(recursion_.size)),
        commons_(context.allocate<double>(recursion_.size)) {}

  void run(const Sequences& share) {
    recursion_.each_group(share, job_.values, gradients_, [&](const Sequences& group) {
      with_width<float>(job_.factors.width.num_tags, [&](auto width) { run_group(width, group); });
    });
    counts_.flush();
    gain_counts_.flush();
  }

 private:
  template <class Width>
  void run_group(const Width width, const Sequences& group) {
    for (int64_t r = 0; r < group.count; ++r) load_sequence(width, group[r], r);
    recursion_.forward(group);
    recursion_.backward(group);
    for (int64_t r = 0; r < group.count; ++r) {
      if (job_.pairs) multiply_by_pair_gains(group[r], r);
      const double log_partition = Recursion::value_of(group[r], recursion_.lanes[r]);
      const double gain = job_.pairs ? find_sources<true>(width, group[r], r)
                                     : find_sources<false>(width, group[r], r);
      job_.values[group[r].index] = gain + (job_.is_entropy ? log_partition : 0 * log_partition);
    }
    if (!gradients_.wants_emissions()) return;
    push_forward(recursion_, group, da_);
    push_back(width, group);
    for (int64_t r = 0; r < group.count; ++r) {
      if (!__builtin_isnan(job_.values[group[r].index])) add_counts(group[r], r);
    }
  }

  double upstream(const Sequence& sequence) const {
    return job_.call.upstream ? read_number(job_.call.upstream, sequence.index) : 1;
  }
  float pair_share(int64_t r) const { return job_.pairs ? job_.pairs->unit / units_[r] : 0; }

  // Leaves the gains in `dw_`. What the guard lets underflow is multiplied by them.
  template <class Width>
  void load_sequence(const Width width, const Sequence& sequence, int64_t r) {
    Lane& lane = recursion_.lanes[r];
    const double offset = recursion_.read(job_.call.chain, {}, sequence, lane);
    const int64_t pitch = width.pitch(), length = sequence.length;
    const float* scores = lane.factors;
    float* gains = dw_ + r * recursion_.span;
    commons_[r] = 0;
    GainSieve sieve;
    const auto keep = [&](const auto& gain_at) {
      for (int64_t t = 0; t < length; ++t) {
        width.each_part([&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
          const Floats own = load(scores + t * pitch + j);
          store(gains + t * pitch + j, sieve(own, gain_at(t, j, part, own)));
        });
      }
    };
    if (job_.is_entropy) {
      keep([](int64_t, int64_t, const auto&, Floats own) SEQLABEL_LAMBDA { return -own; });
      const auto add_edge = [&](const Table<float>& edge, float* row) {
        width.each([&](int64_t j) {
          const Floats own = load(edge.values + j) - static_cast<float>(edge.peak);
          store(row + j, load(row + j) + sieve(own, -own));
        });
      };
      add_edge(job_.factors.scores.start, gains);
      add_edge(job_.factors.scores.end, gains + (length - 1) * pitch);
    } else if (job_.call.gains.dtype == Dtype::float64) {
      commons_[r] = narrow_gains(width, sequence, scores, gains);
      keep([&](int64_t t, int64_t j, const auto&, Floats)
               SEQLABEL_LAMBDA { return load(gains + t * pitch + j); });
    } else if (const View<3>& given = job_.call.gains) {
      with_rows<float>(given, [&](auto rows) {
        const auto first = rows + given.offset(sequence.index);
        const int64_t stride = given.strides[1];
        keep([&](int64_t t, int64_t j, const auto& part, Floats) SEQLABEL_LAMBDA {
          return (first + sequence.positions[t] * stride).read(j, part);
        });
      });
    } else {
      clear(gains, length * pitch);
    }
    const double unit = units_[r] = greater(sieve.unit(), job_.pairs ? job_.pairs->unit : 0);
    lane.offset = __builtin_isnan(offset) || unit > kStrictest ? kNan : 0;
    recursion_.exponentiate(sequence, lane,
                            lesser(greater(unit, 1.0) * kGainStrictness, kStrictest));
  }

  // Takes from each row the gain of the best emission, so that rounding spares their differences.
  // Returns the sum of what it took.
  template <class Width>
  double narrow_gains(const Width width, const Sequence& sequence, const float* scores,
                      float* out) const {
    const View<3>& given = job_.call.gains;
    const SEQLABEL_ISA::Width<double> wide(width.num_tags);
    double total = 0;
    with_rows<double>(given, [&](auto rows) {
      for (int64_t t = 0; t < sequence.length; ++t, scores += width.pitch(), out += width.pitch()) {
        const int32_t best =
            choose(width, [&](int64_t j) SEQLABEL_LAMBDA { return load(scores + j); }).tag;
        const double common = read_number(given, sequence.index, sequence.positions[t], best);
        const auto row = rows + given.offset(sequence.index, sequence.positions[t]);
        wide.each_part([&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
          wide_row(out).write(j, Whole{}, row.read(j, part) - common);
        });
        total += common;
      }
    });
    return total;
  }

  // Leaves a[t-1] @ H in row t of `da_`, and H @ w[t+1] in row t of the futures.
  void multiply_by_pair_gains(const Sequence& sequence, int64_t r) const {
    const Width<float>& width = job_.factors.width;
    const Lane& lane = recursion_.lanes[r];
    const int64_t pitch = width.pitch(), moves = sequence.length - 1;
    float *pasts = da_ + r * recursion_.span, *futures = pair_futures_ + r * recursion_.span;
    clear(pasts, pitch);
    multiply(Product<float>{{lane.alpha, pitch, 1},
                            job_.pairs->steps,
                            pasts + pitch,
                            pitch,
                            moves,
                            width.num_tags,
                            width.padded()});
    if (!gradients_.wants_emissions()) return;
    clear(futures + moves * pitch, pitch);
    multiply(Product<float>{{lane.ahead + pitch, pitch, 1},
                            job_.pairs->steps_back,
                            futures,
                            pitch,
                            moves,
                            width.num_tags,
                            width.padded()});
  }

  // Leaves the sources in `da_` and w * v in `dw_`. Returns the expected gain, or NaN if float32
  // would not do it justice.
  template <bool HasPairs, class Width>
  double find_sources(const Width width, const Sequence& sequence, int64_t r) const {
    const Lane lane = recursion_.lanes[r];
    float *da = da_ + r * recursion_.span, *dw = dw_ + r * recursion_.span;
    const float scale = 1 / units_[r], share = pair_share(r);
    const bool wants_sources = gradients_.wants_emissions();
    double total = 0, size = 0;
    in_groups<4>(sequence.length, [&](int64_t t, auto count) SEQLABEL_LAMBDA {
      constexpr int N = count;
      const auto at = [&](const float* rows, int n, int64_t j)
                          SEQLABEL_LAMBDA { return load(rows + (t + n) * width.pitch() + j); };
      const auto marginals = [&](int n, int64_t j) SEQLABEL_LAMBDA {
        return at(lane.alpha, n, j) * at(lane.beta, n, j);
      };
      Floats means[N], masses[N];
      sum_rows(width, masses, marginals);
      sum_rows(width, means, [&](int n, int64_t j) SEQLABEL_LAMBDA {
        const Floats own = marginals(n, j) * (at(dw, n, j) * scale);
        return HasPairs ? own + at(da, n, j) * at(lane.ahead, n, j) * share : own;
      });
      unrolled<N>([&](int n) SEQLABEL_LAMBDA {
        const float mean = means[n][0] / masses[n][0], pair_scale = lane.inverses[t + n] * share;
        total += mean, size += __builtin_fabsf(mean);
        if (!wants_sources) return;
        width.each([&](int64_t j) SEQLABEL_LAMBDA {
          const Floats v = at(dw, n, j) * scale - mean;
          Floats source = at(lane.alpha, n, j) * v;
          if (HasPairs) source += at(da, n, j) * (at(lane.factors, n, j) * pair_scale);
          store(da + (t + n) * width.pitch() + j, source);
          store(dw + (t + n) * width.pitch() + j, at(lane.ahead, n, j) * v);
        });
      });
    });
    const bool must_be_accurate =
        job_.call.result || job_.is_entropy || job_.call.gains.dtype == Dtype::float64;
    if (must_be_accurate && !(size * units_[r] <= kLargestMeanGain * sequence.length)) return kNan;
    return total * units_[r] + commons_[r];
  }

  // Completes dw, and writes the emission gradients.
  template <class Width>
  void push_back(const Width width, const Sequences& group) const {
    const int64_t pitch = width.pitch(), span = recursion_.span;
    const View<3>& out = gradients_.emissions();
    const int64_t out_stride = out.strides[1];
    for (int64_t r = 0; r < group.count; ++r) {
      recursion_.lanes[r].scale = upstream(group[r]) * units_[r];
    }
    const auto emit = [&](int64_t t, int64_t r, auto& db) SEQLABEL_LAMBDA {
      constexpr int N = std::decay_t<decltype(db)>::kCount;
      const Lane* lanes = recursion_.lanes + r;
      const int64_t row = t * pitch, first = r * span + row;
      const float *alpha = lanes->alpha + row, *beta = lanes->beta + row;
      const float *factors = lanes->factors + row, *da = da_ + first;
      float* dw = dw_ + first;
      if (const float* futures = pair_futures_) {
        unrolled<N>([&](int n) SEQLABEL_LAMBDA {
          const float share = pair_share(r + n);
          width.each([&](int64_t j) SEQLABEL_LAMBDA {
            db(n, j) += load(futures + first + n * span + j) * share;
          });
        });
      }
      if (t % kStepsPerCorrection == 0) centre(width, db, beta, alpha, span);
      unrolled<N>([&](int n) SEQLABEL_LAMBDA {
        const Sequence& sequence = group[r + n];
        const DenseRow<float, Native<float>> gradient{&out.at<float>(sequence.index) +
                                                      sequence.positions[t] * out_stride};
        const float inverse = lanes[n].inverses[t], scale = lanes[n].scale;
        width.each_part([&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
          const int64_t at = n * span + j;
          const Floats future = db(n, j);
          const Floats sum = load(da + at) * load(beta + at) + load(alpha + at) * future;
          store(dw + at, load(dw + at) + future * inverse * load(factors + at));
          gradient.write(j, part, sum * scale);
        });
      });
    };
    Product<float> step{{nullptr, span, 1}, job_.factors.steps_back, recursion_.scratch, pitch, 0,
                        width.num_tags,     width.padded()};
    for (int64_t t = longest(group) - 1; t >= 0; --t) {
      step.left.data = dw_ + (t + 1) * pitch;
      multiply_then(width, step, [&](int64_t r, auto& db) SEQLABEL_LAMBDA { emit(t, r, db); });
      for (; step.rows < group.count && group[step.rows].length > t; ++step.rows) {
        ResultRows<1, 0> last{recursion_.scratch, 0};
        clear(last.first, pitch);
        emit(t, step.rows, last);
      }
    }
  }

  void add_counts(const Sequence& sequence, int64_t r) {
    const Lane& lane = recursion_.lanes[r];
    const int64_t length = sequence.length, first = r * recursion_.span;
    const double scale = upstream(sequence);
    counts_.add(da_ + first, lane.ahead, length, scale * units_[r]);
    counts_.add(lane.alpha, dw_ + first, length, scale * units_[r]);
    if (job_.pairs) gain_counts_.add(lane.alpha, lane.ahead, length, scale * job_.pairs->unit);
    gradients_.finish(sequence);
  }

  const ExpectationJob& job_;
  TaskGradients& gradients_;
  const Recursion recursion_;
  PairCounts counts_, gain_counts_;
  float *da_, *dw_, *pair_futures_;
  double *units_, *commons_;  // what each lane's gains are divided by, and what all paths gain
};

struct ConditionalsJob {
  const Chain& chain;
  const ConditionalsReader& reader;
  const Factors& factors;
  double* values;
};

class Conditionals {
 public:
  Conditionals(const ConditionalsJob& job, const Sequences& share, TaskGradients& gradients,
               Context& context)
      : job_(job),
        width_(job.factors.width),
        gradients_(gradients),
        recursion_(job.factors, share, /*keeps_all_rows=*/true, context),
        counts_(job.factors.steps, width_, gradients, context),
        rows_(longest(share), job.reader.wants_marginals, /*wants_weights=*/false, context),
        longest_(longest(share)),
        da_(gradients.wants_emissions() ? recursion_.allocate_rows(context) : nullptr),
        weights_(da_ ? context.allocate<double>(recursion_.size, longest_) : nullptr),
        units_(context.allocate<double>(recursion_.size)) {}

  void run(const Sequences& share) {
    recursion_.each_group(share, job_.values, gradients_,
                          [&](const Sequences& group) { run_group(group); });
    counts_.flush();
  }

 private:
  void run_group(const Sequences& group) {
    for (int64_t r = 0; r < group.count; ++r) {
      Lane& lane = recursion_.lanes[r];
      lane.offset = __builtin_isnan(recursion_.read(job_.chain, {}, group[r], lane)) ? kNan : 0;
      recursion_.exponentiate(group[r], lane, kConditionalStrictness);
    }
    recursion_.forward(group);
    recursion_.backward(group);
    for (int64_t r = 0; r < group.count; ++r) {
      rows_.weights = da_ ? weights_of(r) : nullptr;
      bool is_sound = find_logs(group[r], recursion_.lanes[r]) && job_.reader.read(group[r], rows_);
      if (da_ && is_sound) is_sound = find_sources(group[r], r);
      job_.values[group[r].index] = is_sound ? 0 : kNan;
    }
    if (!da_) return;
    push_forward(recursion_, group, da_);
    for (int64_t r = 0; r < group.count; ++r) {
      if (job_.values[group[r].index] == 0) add_gradients(group[r], r);
    }
  }

  double* weights_of(int64_t r) const { return weights_ + r * longest_; }

  // Returns whether they can be trusted.
  bool find_logs(const Sequence& sequence, const Lane& lane) const {
    const int32_t* tags = sequence.tags;
    const int64_t pitch = width_.pitch();
    double *logs = rows_.logs, *marginals = rows_.marginals;
    bool is_sound = !__builtin_isnan(Recursion::value_of(sequence, lane));
    double total = 1;
    for (int64_t t = 0; t < sequence.length; ++t) {
      const int64_t at = t * pitch + tags[t];
      const double move =
          t ? *job_.factors.steps.at(tags[t - 1], tags[t]) : job_.factors.start[tags[0]];
      logs[t] = move * lane.ahead[at] / total;
      total = lane.beta[at];
      if (marginals) marginals[t] = lane.alpha[at] * total;
      is_sound &= (move >= __FLT_MIN__) & (lane.alpha[at] * total * kConditionalStrictness >= 1);
    }
    const auto row = wide_row(logs);
    Width<double>(sequence.length).each_part([&](int64_t t, const auto& part) {
      row.write(t, part, lesser(log(row.read(t, part)), Doubles{}));
    });
    return is_sound;
  }

  // Returns whether the weights are finite.
  bool find_sources(const Sequence& sequence, int64_t r) const {
    const Width<float> width = width_;
    const Lane& lane = recursion_.lanes[r];
    const double* weights = weights_of(r);
    const int64_t last = sequence.length - 1;
    double unit = 0x1p-1000;
    bool is_finite = true;
    for (int64_t t = 0; t <= last; ++t) {
      unit = greater(__builtin_fabs(weights[t]), unit);
      is_finite &= __builtin_isfinite(weights[t]);
    }
    units_[r] = unit;
    const double scale = 1 / unit;
    for (int64_t t = 0; t <= last; ++t) {
      const int64_t row = t * width.pitch();
      const float change = (weights[lesser(t + 1, last)] - weights[t]) * scale;
      const float *alpha = lane.alpha + row, beta = lane.beta[row + sequence.tags[t]];
      float* source = da_ + r * recursion_.span + row;
      width.each([&](int64_t j) { store(source + j, load(alpha + j) * -change); });
      source[sequence.tags[t]] = change * (1 / beta - alpha[sequence.tags[t]]);
    }
    return is_finite;
  }

  void add_gradients(const Sequence& sequence, int64_t r) {
    const Width<float> width = width_;
    const Lane& lane = recursion_.lanes[r];
    const double *weights = weights_of(r), scale = 1 / units_[r];
    const int32_t* tags = sequence.tags;
    const int64_t last = sequence.length - 1;
    const float unit = units_[r];
    float* z = da_ + r * recursion_.span;
    for (int64_t t = 0; t <= last; ++t) {
      const double weight = weights[lesser(t + 1, last)];
      const float share = weight * scale;
      const float *alpha = lane.alpha + t * width.pitch(), *beta = lane.beta + t * width.pitch();
      float* row = z + t * width.pitch();
      const DenseRow<float, Native<float>> out{
          &gradients_.emissions().at<float>(sequence.index, sequence.positions[t])};
      width.each_part([&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
        const Floats mass = load(row + j) + load(alpha + j) * share;
        store(row + j, mass);
        out.write(j, part, mass * load(beta + j) * unit);
      });
      out.data[tags[t]] = (row[tags[t]] * beta[tags[t]] - share) * unit;
      if (t && gradients_.wants_parameters()) gradients_.from(tags[t - 1])[tags[t]] -= weights[t];
    }
    counts_.add(z, lane.ahead, sequence.length, units_[r]);
    if (gradients_.keeps_each()) counts_.flush();
    gradients_.finish(sequence);
  }

  const ConditionalsJob& job_;
  const Width<float>& width_;
  TaskGradients& gradients_;
  const Recursion recursion_;
  PairCounts counts_;
  ConditionalRows rows_;
  const int64_t longest_;
  float* da_;                 // null unless gradients are wanted
  double *weights_, *units_;  // of each lane
};

}  // namespace

void scaled_expectation(const CrfExpectation& call, bool is_entropy, Sequences sequences,
                        double* values, Gradients& gradients, Context& context) {
  Factors factors(call.chain, context);
  factors.fill_steps_back(context);
  const PairGains* pairs = nullptr;
  if (is_entropy || call.pair_gains) {
    pairs = new (context.allocate<PairGains>(1))
        PairGains(call.pair_gains, is_entropy, factors, context);
    if (pairs->unit == 0) pairs = nullptr;
  }
  const int products = (call.gradients.emissions ? 3 : 1) * (pairs ? 3 : 2);
  const double cost = cycles_per_position<float>(call.chain.num_tags(), products);
  run_job<Expectation>(ExpectationJob{call, is_entropy, factors, pairs, values},
                       deal(sequences, cost, context), gradients, context);
}

void scaled_conditionals(const Chain& chain, const ConditionalsReader& reader, Sequences sequences,
                         double* values, Gradients& gradients, Context& context) {
  Factors factors(chain, context);
  factors.fill_steps_back(context);
  const double cost =
      cycles_per_position<float>(chain.num_tags(), gradients.wants_emissions() ? 4 : 2);
  run_job<Conditionals>(ConditionalsJob{chain, reader, factors, values},
                        deal(sequences, cost, context), gradients, context);
}

}  // namespace seqlabel::SEQLABEL_ISA
