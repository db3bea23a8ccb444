// A chain's scores, read from the caller's tensors into scratch rows.
#pragma once

#include "../sequences.h"
#include "../vectors/product.h"

namespace seqlabel::SEQLABEL_ISA {

// The start of a running maximum. Being finite, it leaves a row of -inf as it is, not NaN.
template <class Real>
constexpr Real kLowest = sizeof(Real) == 4 ? -__FLT_MAX__ : -__DBL_MAX__;

// K stands for the start as `from`, and for the end as `to`.
SEQLABEL_INLINE bool is_allowed(const Chain& chain, int64_t from, int64_t to) {
  return !chain.allowed || chain.allowed.at<uint8_t>(from, to);
}

// Scores with the constraints applied and -inf in the padding.
template <class Real>
struct Table {
  Real* values;
  double peak;     // the largest score, or 0 if none is finite
  double spread;   // from the peak down to the lowest score
  bool undefined;  // it holds NaN or +inf
};

template <class Real>
struct Parameters {
  Parameters(const Chain& chain, Context& context);

  SEQLABEL_INLINE const Real* from(int64_t tag) const {
    return transitions.values + tag * width.padded();
  }
  SEQLABEL_INLINE bool undefined_for(int64_t length) const {
    return (length > 0 && (start.undefined || end.undefined)) ||
           (length > 1 && transitions.undefined);
  }
  // What subtracting each table's peak takes from every path of this length.
  SEQLABEL_INLINE double offset(int64_t length) const {
    return start.peak + (length - 1) * transitions.peak + end.peak;
  }
  // Whether it is worth looking for bands of moves whose exponentials are zero.
  SEQLABEL_INLINE bool may_be_banded() const {
    constexpr int64_t kFewestTags = 64;  // two bands as wide as a panel would fill any fewer
    constexpr double kUnderflow = sizeof(Real) == 4 ? 87 : 708;
    return width.num_tags >= kFewestTags && transitions.spread > kUnderflow;
  }
  // The start, transitions and end of a path of at least one tag, each less its peak.
  double centred_score(const int32_t* tags, int64_t length) const;

  Width<Real> width;
  Table<Real> transitions, start, end;  // K rows, one row, one row
};

// Writes a sequence's emissions to rows `pitch` apart, each less its largest entry and with -inf in
// the padding. Returns the sum of what it subtracted, or NaN if it met NaN or +inf.
template <class Real>
double centre_emissions(const View<3>& emissions, const Sequence& sequence, Real* rows,
                        int64_t pitch);

// The same, with -inf outside the candidates if there are any.
template <class Real>
double centre_emissions(const View<3>& emissions, const View<3>& candidates,
                        const Sequence& sequence, Real* rows, int64_t pitch);

// Fills `target` with the transpose of `source` less `shift`, and its padding with `fill`.
template <class Real>
void transpose(const Panels<Real>& source, const Width<Real>& width, Real fill,
               const Panels<Real>& target, Real shift = 0);

}  // namespace seqlabel::SEQLABEL_ISA
