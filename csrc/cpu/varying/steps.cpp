#include "steps.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

constexpr int kRowsAtOnce = 4;
constexpr float kOrdinary = 0x1p20f;  // float32 adds a few whole numbers of this size exactly

// A processor foresees short rows by itself, but not several long ones that are taken side by side.
// Asking for them ahead of time saves a fifth, but costs a tenth if they are in the cache anyway.
constexpr int64_t kFewestStreamedTags = 40, kCachedMoves = 1'500'000;

// The nearest whole number, for one of ordinary size.
template <class V>
SEQLABEL_INLINE V nearest(V values) {
  constexpr LaneOf<V> kRounder = sizeof(LaneOf<V>) == 4 ? 0x1.8p23 : 0x1.8p52;
  return (values + kRounder) - kRounder;
}

}  // namespace

template <class Real>
Matrices<Real>::Matrices(const View<4>& view, const View<2>& allowed, const Width<Real>& width,
                         Context& context)
    : is_streamed(width.num_tags >= kFewestStreamedTags &&
                  view.shape[0] * view.shape[1] > kCachedMoves / (width.num_tags * width.num_tags)),
      view_(view),
      width_(width) {
  if (!view) return;
  const int64_t K = width.num_tags, padded = width.padded();
  const bool is_dense = size_of(view.dtype) == sizeof(Real) && view.strides[3] == 1;
  if (allowed || !is_dense) staged_ = context.allocate<Real>(K, padded);
  if (!allowed) return;
  allowed_ = context.allocate<Real>(K, padded);
  for (int64_t i = 0; i < K; ++i) {
    for (int64_t j = 0; j < padded; ++j) {
      allowed_[i * padded + j] = j < K && allowed.at<uint8_t>(i, j);
    }
  }
}

template <class Real>
void Matrices<Real>::stage(int64_t offset) {
  staged_offset_ = offset;
  with_rows<Real>(view_, [&](auto rows) {
    for (int64_t i = 0; i < width_.num_tags; ++i) {
      const auto row = rows + (offset + i * view_.strides[2]);
      width_.each_part([&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
        Vec<Real> scores = row.read(j, part);
        const int64_t place = i * width_.padded() + j;
        if (allowed_) scores = load(allowed_ + place) != 0 ? scores : splat<Real>(-kInfinity);
        store(staged_ + place, scores);
      });
    }
  });
}

template <class Real>
Steps<Real>::Steps(const Chain& chain, const View<4>& transitions, Context& context)
    : width(chain.num_tags()),
      start(context.allocate<double>(padded())),
      end(context.allocate<double>(padded())),
      chain_(chain),
      transitions_(transitions),
      wholes_(context.allocate<Real>(padded())),
      fractions_(context.allocate<Real>(padded())),
      whole_peaks_(context.allocate<Real>(padded())),
      rests_(context.allocate<Real>(padded())),
      matrices_(transitions, chain.allowed, width, context) {
  const int64_t K = width.num_tags;
  for (int64_t j = 0; j < padded(); ++j) {
    const auto edge = [&](const View<1>& given, bool allowed) {
      return !allowed ? -kInfinity : given ? read_number(given, j) : 0;
    };
    start[j] = edge(chain.start, j < K && is_allowed(chain, K, j));
    end[j] = edge(chain.end, j < K && is_allowed(chain, j, K));
    has_undefined_edge_ |= !(start[j] < kInfinity && end[j] < kInfinity);
  }
}

template <class Real>
double Steps<Real>::read_emissions(const Sequence& sequence, const View<3>& candidates,
                                   double* rows) const {
  // `centre_emissions` pads to whole vectors of double only.
  for (int64_t t = 1; t <= sequence.length; ++t) {
    store(rows + t * padded() - kLanes<double>, splat(-kInfinity));
  }
  const double offset = centre_emissions(chain_.emissions, candidates, sequence, rows, padded());
  return has_undefined_edge_ ? kNan : offset;
}

template <class Real>
void Steps<Real>::reverse(Real* scratch) {
  constexpr int lanes = kLanes<Real>;
  const Width<Real> row = width;
  const Square<Real> scores = current_;
  const int64_t K = row.num_tags;
  row.each([&](int64_t i) {
    row.each_part([&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
      Vec<Real> block[lanes];
      unrolled<lanes>([&](int n) SEQLABEL_LAMBDA {
        block[n] = i + n < K ? scores[i + n].read(j, part) : Vec<Real>{};
      });
      transpose(block);
      unrolled<lanes>([&](int n) SEQLABEL_LAMBDA {
        if (j + n < K) store(scratch + (j + n) * row.padded() + i, block[n]);
      });
    });
  });
  current_ = {scratch, row.padded()};
}

template <class Real>
void Steps<Real>::read_column(const Sequence& sequence, int64_t t, int64_t to, double* out) const {
  const View<4> scores = transitions_;
  const int64_t K = width.num_tags,
                first = scores.offset(sequence.index, sequence.positions[t] - 1, 0, to);
  store(out + (K - 1) / kLanes<double> * kLanes<double>, splat(-kInfinity));
  for (int64_t i = 0; i < K; ++i) {
    out[i] = read_number(scores.data, scores.dtype, first + i * scores.strides[2]);
  }
  for (int64_t i = 0; chain_.allowed && i < K; ++i) {
    out[i] = is_allowed(chain_, i, to) ? out[i] : -kInfinity;
  }
}

template <class Real>
bool Steps<Real>::find_peaks(const double* before, double* peaks) const {
  const Width<Real> row = width;
  const Square<Real> scores = current_;
  Mask<Real> is_defined = ~Mask<Real>{};
  for (int64_t j = 0; j < row.padded(); j += kLanes<double>) store(peaks + j, splat(-kInfinity));
  in_groups<kRowsAtOnce>(row.num_tags, [&](int64_t i, auto count) SEQLABEL_LAMBDA {
    row.each_part([&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
      Wide<Real> peak(peaks + j);
      unrolled<count()>([&](int r) SEQLABEL_LAMBDA {
        const Vec<Real> moves = scores[i + r].read(j, part);
        const Wide<Real> wide(moves);
        is_defined &= moves < splat<Real>(kInfinity);
        wide.each([&](int n, int) SEQLABEL_LAMBDA {
          peak.part[n] = greater(wide.part[n] + before[i + r], peak.part[n]);
        });
      });
      peak.each([&](int n, int lane) SEQLABEL_LAMBDA { store(peaks + j + lane, peak.part[n]); });
    });
  });
  return equal_lanes(Vec<Real>(is_defined), Vec<Real>{}) == 0;
}

// Splits `before` into whole numbers and fractions. False unless every term that matters is
// ordinary.
template <class Real>
bool Steps<Real>::find_whole_peaks(const double* before, double* peaks) const {
  const Width<Real> row = width;
  const Square<Real> scores = current_;
  Real *wholes = wholes_, *tops = whole_peaks_;
  const Vec<Real> never = splat<Real>(-kInfinity), large = splat<Real>(kOrdinary);
  row.each([&](int64_t j) SEQLABEL_LAMBDA {
    // What is far past the ordinary stays so when it is cut off there, and then cannot overflow.
    Wide<Real> exact(before + j);
    exact.each([&](int n, int) SEQLABEL_LAMBDA {
      const Doubles given = exact.part[n];
      exact.part[n] = given == -kInfinity ? given : greater(given, splat(-4.0 * kOrdinary));
    });
    const Vec<Real> whole = nearest(exact.rounded());
    const Wide<Real> taken(whole);
    exact.each([&](int n, int) SEQLABEL_LAMBDA { exact.part[n] -= taken.part[n]; });
    store(fractions_ + j, whole == never ? Vec<Real>{} : exact.rounded());
    store(wholes + j, whole), store(tops + j, never);
  });
  Mask<Real> is_ordinary = ~Mask<Real>{};
  in_groups<kRowsAtOnce>(row.num_tags, [&](int64_t i, auto count) SEQLABEL_LAMBDA {
    row.each_part([&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
      Vec<Real> top = load(tops + j);
      unrolled<count()>([&](int r) SEQLABEL_LAMBDA {
        const Vec<Real> moves = scores[i + r].read(j, part);
        is_ordinary &= moves < large;
        top = greater(moves + wholes[i + r], top);
      });
      store(tops + j, top);
    });
  });
  row.each([&](int64_t j) SEQLABEL_LAMBDA {
    const Vec<Real> top = nearest(load(tops + j));
    is_ordinary &= (top > -large) | (top == never);
    store(tops + j, top == never ? Vec<Real>{} : top);
    const Wide<Real> wide(top);
    wide.each([&](int n, int lane) SEQLABEL_LAMBDA { store(peaks + j + lane, wide.part[n]); });
  });
  return equal_lanes(Vec<Real>(is_ordinary), Vec<Real>{}) == 0;
}

// exponent(i, j, part, scores) gives the logarithms of a vector of weights.
template <class Real>
template <class Exponent>
SEQLABEL_INLINE void Steps<Real>::exponentiate(Square<Real> weights, Real* totals,
                                               const Exponent& exponent) const {
  const Width<Real> row = width;
  const Square<Real> scores = current_;
  Real* rests = rests_;
  row.each([&](int64_t j) {
    store(totals + j, splat<Real>(0x1p-100));  // which has a logarithm
    store(rests + j, Vec<Real>{});
  });
  in_groups<kRowsAtOnce>(row.num_tags, [&](int64_t i, auto count) SEQLABEL_LAMBDA {
    if (matrices_.is_streamed) {
      scores.prefetch_next(i, count, row.num_tags);
      weights.prefetch_next(i, count, row.num_tags);
    }
    row.each_part([&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
      Vec<Real> values[count()], recent = load(rests + j), total = load(totals + j);
      unrolled<count()>([&](int r) SEQLABEL_LAMBDA {
        values[r] = exponent(i + r, j, part, scores[i + r].read(j, part));
      });
      exp_each(values);
      unrolled<count()>([&](int r) SEQLABEL_LAMBDA {
        weights[i + r].write(j, part, values[r]);
        recent += values[r];
      });
      carry(recent, total);
      store(rests + j, recent), store(totals + j, total);
    });
  });
}

template <class Real>
bool Steps<Real>::weigh(const double* before, double* peaks, Square<Real> weights, Real* totals,
                        Square<Real> logs) const {
  const auto finish = [&](const auto exponent) SEQLABEL_LAMBDA {
    if (!logs.values) return exponentiate(weights, totals, exponent);
    exponentiate(weights, totals,
                 [=](int64_t i, int64_t j, const auto& part, Vec<Real> moves) SEQLABEL_LAMBDA {
                   const Vec<Real> values = exponent(i, j, part, moves);
                   logs[i].write(j, part, values);
                   return values;
                 });
  };
  if constexpr (std::is_same_v<Real, float>) {
    if (find_whole_peaks(before, peaks)) {
      const Real *wholes = wholes_, *fractions = fractions_, *tops = whole_peaks_;
      finish([=](int64_t i, int64_t j, const auto&, Floats moves)
                 SEQLABEL_LAMBDA { return (moves + (wholes[i] - load(tops + j))) + fractions[i]; });
      return true;
    }
  }
  const bool is_defined = find_peaks(before, peaks);
  finish([=](int64_t i, int64_t j, const auto&, Vec<Real> moves) SEQLABEL_LAMBDA {
    Wide<Real> wide(moves);
    wide.each([&](int n, int lane) SEQLABEL_LAMBDA {
      wide.part[n] =
          wide.part[n] + before[i] - greater(load(peaks + j + lane), splat(kLowest<double>));
    });
    return wide.rounded();
  });
  return is_defined;
}

template <class Real>
double Steps<Real>::add_and_centre(double* row, const double* more) const {
  const int64_t size = padded();
  Doubles peak = splat(-kInfinity);
  for (int64_t j = 0; j < size; j += kLanes<double>) {
    store(row + j, load(row + j) + load(more + j));
    peak = greater(peak, load(row + j));
  }
  peak = reduce(peak, Max{});
  if (peak[0] == -kInfinity) return peak[0];
  for (int64_t j = 0; j < size; j += kLanes<double>) store(row + j, load(row + j) - peak);
  return peak[0];
}

template <class Real>
double Steps<Real>::score(const Sequence& sequence, int64_t t, int64_t from, int64_t to) const {
  if (!is_allowed(chain_, from, to)) return -kInfinity;
  return read_number(transitions_, sequence.index, sequence.positions[t] - 1, from, to);
}

template <class Real>
double Steps<Real>::score_without_emissions(const Sequence& sequence, const int32_t* tags) const {
  double total = start[tags[0]] + end[tags[sequence.length - 1]];
  for (int64_t t = 1; t < sequence.length; ++t) total += score(sequence, t, tags[t - 1], tags[t]);
  return total;
}

template class Matrices<float>;
template class Matrices<double>;
template class Steps<float>;
template class Steps<double>;

}  // namespace seqlabel::SEQLABEL_ISA
