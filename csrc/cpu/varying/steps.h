// The steps of a chain whose transitions differ from position to position.
//
// Each move's score is met once, so exponentiating ahead of time gains nothing, and the recursion
// stays in the log domain, where it needs no guard. Only a score's distance from its column's
// largest is rounded to Real, and that is small wherever it matters. The sums before that are
// exact: of whole numbers where those fit, and else in float64.
#pragma once

#include "../chain/scores.h"

namespace seqlabel::SEQLABEL_ISA {

// A vector of Real as one or two of double.
template <class Real>
struct Wide {
  static constexpr int parts = sizeof(double) / sizeof(Real);

  SEQLABEL_INLINE explicit Wide(Vec<Real> values) {
    if constexpr (parts == 1) {
      part[0] = values;
    } else {
      part[0] = widen(half<0>(values)), part[1] = widen(half<1>(values));
    }
  }
  SEQLABEL_INLINE explicit Wide(const double* values) {
    each([&](int n, int lane) SEQLABEL_LAMBDA { part[n] = load(values + lane); });
  }

  SEQLABEL_INLINE Vec<Real> rounded() const {
    if constexpr (parts == 1) {
      return part[0];
    } else {
      return join(narrow(part[0]), narrow(part[1]));
    }
  }

  // body(n, the first lane of part n).
  template <class Body>
  static SEQLABEL_INLINE void each(const Body& body) {
    unrolled<parts>([&](int n) SEQLABEL_LAMBDA { body(n, n * kLanes<double>); });
  }

  Doubles part[parts];
};

// K rows of K numbers, which may have no padding between them.
template <class Real>
struct Square {
  SEQLABEL_INLINE DenseRow<Real, Native<Real>> operator[](int64_t i) const {
    return {values + i * pitch};
  }

  // Asks for `count` rows of the matrix that follows in memory.
  SEQLABEL_INLINE void prefetch_next(int64_t i, int count, int64_t num_tags) const {
    constexpr int64_t kLine = 64 / sizeof(Real);
    const Real* rows = values + (num_tags + i) * pitch;
    for (int64_t n = 0; n < count * num_tags; n += kLine) __builtin_prefetch(rows + n, 0, 2);
  }

  Real* values;
  int64_t pitch;
};

// A tensor with a matrix for each move, read in place if it can be.
template <class Real>
class Matrices {
 public:
  // What `allowed` forbids reads as -inf. Either view may be absent.
  Matrices(const View<4>& view, const View<2>& allowed, const Width<Real>& width, Context& context);

  // Of the move into the sequence's t-th counted position. It lasts until the next call.
  SEQLABEL_INLINE Square<Real> into(const Sequence& sequence, int64_t t) {
    const int64_t offset = view_.offset(sequence.index, sequence.positions[t] - 1);
    if (!staged_) return {static_cast<Real*>(view_.data) + offset, view_.strides[2]};
    if (offset != staged_offset_) stage(offset);
    return {staged_, width_.padded()};
  }

  // Whether the matrices are worth asking for ahead of time.
  const bool is_streamed;

 private:
  void stage(int64_t offset);

  const View<4>& view_;
  const Width<Real> width_;
  Real *staged_ = nullptr, *allowed_ = nullptr;
  int64_t staged_offset_ = -1;
};

// One task's view of the chain. All its rows of double are as long as those of Real.
template <class Real>
class Steps {
 public:
  Steps(const Chain& chain, const View<4>& transitions, Context& context);

  SEQLABEL_INLINE int64_t padded() const { return width.padded(); }

  // The sequence's emissions, each row less its largest. Returns the sum of those, or NaN if they
  // or the edges hold NaN or +inf.
  double read_emissions(const Sequence& sequence, const View<3>& candidates, double* rows) const;

  // Makes the move into the sequence's t-th counted position the current one.
  SEQLABEL_INLINE Square<Real> move_into(const Sequence& sequence, int64_t t) {
    return current_ = matrices_.into(sequence, t);
  }

  // Makes the current move lead the other way, by way of K padded rows of scratch.
  void reverse(Real* scratch);

  // The scores of the moves into one tag, padded with -inf to whole vectors.
  void read_column(const Sequence& sequence, int64_t t, int64_t to, double* out) const;

  // peaks[j] = max over i of before[i] + score(i, j). False if a score is NaN or +inf.
  bool find_peaks(const double* before, double* peaks) const;

  // The same, but the peaks may be off by 1. weights[i][j] becomes exp(before[i] + score(i, j) -
  // peaks[j]), and their totals over i are positive. No entry of `before` may be above 0.
  // `logs`, if given, becomes the weights' logarithms.
  bool weigh(const double* before, double* peaks, Square<Real> weights, Real* totals,
             Square<Real> logs = {}) const;

  // out = peaks + log(totals)
  SEQLABEL_INLINE void add_logs(const double* peaks, Real* totals, double* out) const {
    for (int64_t j = 0; j < padded(); j += kLanes<double>) {
      store(out + j, load(peaks + j) + log(wide_row(totals).read(j, Whole{})));
    }
  }

  // Adds `more` to a row, subtracts the largest entry of the sum unless it is -inf, and returns it.
  double add_and_centre(double* row, const double* more) const;

  double score(const Sequence& sequence, int64_t t, int64_t from, int64_t to) const;

  // A path's start, moves and end.
  double score_without_emissions(const Sequence& sequence, const int32_t* tags) const;

  const Width<Real> width;
  double *const start, *const end;

 private:
  bool find_whole_peaks(const double* before, double* peaks) const;
  template <class Exponent>
  SEQLABEL_INLINE void exponentiate(Square<Real> weights, Real* totals,
                                    const Exponent& exponent) const;

  const Chain& chain_;
  const View<4>& transitions_;
  bool has_undefined_edge_ = false;
  Square<Real> current_{};
  Real *const wholes_, *const fractions_, *const whole_peaks_;
  Real* const rests_;  // what the totals have rounded off so far
  Matrices<Real> matrices_;
};

// Roughly, for a pass of this many instructions on each vector of moves.
template <class Real>
SEQLABEL_INLINE double cycles_per_step(int64_t num_tags, int instructions) {
  return 100 + num_tags * ((num_tags - 1) / kLanes<Real> + 1) * instructions / 3.0;
}

}  // namespace seqlabel::SEQLABEL_ISA
