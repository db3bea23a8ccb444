// The best path, traced back through the trellis, and the gradient of a decoded path's score.
#include "../kernels.h"
#include "trellis.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

template <class Real>
class Backtrace {
 public:
  Backtrace(const CrfViterbi& call, const Trellis<Real>& trellis, int64_t longest, Context& context)
      : trellis(trellis),
        call_(call),
        span_(longest + 1),
        paths_(context.allocate<int32_t>(trellis.size, span_)) {}

  void operator()(const Sequences& group) {
    if (trellis.moves.sparse) {
      trace_sparsely(group[0].length);
    } else {
      with_width<Real>(call_.chain.num_tags(), [&](auto width) { trace(width, group); });
    }
    for (int64_t r = 0; r < group.count; ++r) write(group[r], r);
  }

  Trellis<Real> trellis;

 private:
  // All of the group at once, since each step waits for the one before it.
  template <class Width>
  void trace(const Width width, const Sequences& group) {
    int64_t active = 0;
    for (int64_t t = longest(group) - 1; t >= 0; --t) {
      for (; active < group.count && group[active].length > t; ++active) {
        paths_[active * span_ + t + 1] = static_cast<int32_t>(width.num_tags);
      }
      for (int64_t r = 0; r < active; ++r) {
        int32_t* path = paths_ + r * span_;
        path[t] = trellis.predecessor(width, r, t, path[t + 1]).tag;
      }
    }
  }

  void trace_sparsely(int64_t length) {
    if (length == 0) return;
    const Width<Real>& width = trellis.moves.scores.width;
    paths_[length - 1] = trellis.predecessor(width, 0, length - 1, width.num_tags).tag;
    for (int64_t t = length - 2; t >= 0; --t) {
      paths_[t] = trellis.sparse_predecessor(t, paths_[t + 1]);
    }
  }

  void write(const Sequence& sequence, int64_t r) const {
    const Width<Real>& width = trellis.moves.scores.width;
    const int32_t* path = paths_ + r * span_;
    double score = 0;
    if (trellis.undefined(r)) {
      score = kNan;
    } else if (sequence.length > 0) {
      score = trellis.predecessor(width, r, sequence.length - 1, width.num_tags).score;
    }
    const bool found = __builtin_isfinite(score);
    const int64_t padded_length = call_.chain.padded_length();
    const int64_t no_path = call_.scores ? 0 : -1;
    if (padded_length)
      write_path(sequence, found ? path : nullptr, no_path, &call_.tags.at<int64_t>(sequence.index),
                 padded_length);
    if (call_.scores)
      write_number(found ? trellis.score(sequence, path) : score, call_.scores, sequence.index);
  }

  const CrfViterbi& call_;
  int64_t span_;
  int32_t* paths_;  // each ends with K
};

template <class Real>
void viterbi(const CrfViterbi& call, Context& context) {
  for_each_trellis<Real>(call.chain, /*needs_columns=*/false, context,
                         [&](const Trellis<Real>& trellis, int64_t longest) {
                           return Backtrace<Real>(call, trellis, longest, context);
                         });
}

}  // namespace

void crf_viterbi(const CrfViterbi& call, Context& context) {
  call.chain.is_float64() ? viterbi<double>(call, context) : viterbi<float>(call, context);
}

}  // namespace seqlabel::SEQLABEL_ISA
