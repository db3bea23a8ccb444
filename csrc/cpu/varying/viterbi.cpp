// The best paths over transitions for each position. The trellis stores scores, in float64, and
// each predecessor is found again.
#include "../chain/ranking.h"
#include "../chain/tasks.h"
#include "../kernels.h"
#include "steps.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

// Of one sequence at a time, so the lane that `Ranking` passes is always 0.
template <class Real>
class VaryingTrellis {
 public:
  VaryingTrellis(const Chain& chain, const View<4>& transitions, int64_t longest, Context& context)
      : chain_(chain),
        steps_(chain, transitions, context),
        rows_(context.allocate<double>(longest, steps_.padded())),
        peaks_(context.allocate<double>(steps_.padded())) {}

  void fill(const Sequence& sequence) {
    sequence_ = sequence;
    is_defined_ = true;
    if (sequence.length == 0) return;
    is_defined_ = !__builtin_isnan(steps_.read_emissions(sequence, {}, rows_));
    steps_.add_and_centre(best(0, 0), steps_.start);
    for (int64_t t = 1; t < sequence.length; ++t) {
      steps_.move_into(sequence, t);
      is_defined_ &= steps_.find_peaks(best(0, t - 1), peaks_);
      steps_.add_and_centre(best(0, t), peaks_);
    }
  }

  SEQLABEL_INLINE double* best(int64_t, int64_t t) const { return rows_ + t * steps_.padded(); }
  SEQLABEL_INLINE bool undefined(int64_t) const { return !is_defined_; }

  // It lasts until the next call.
  SEQLABEL_INLINE const double* column(const Width<double>& width, int64_t t, int64_t next) const {
    if (next == width.num_tags) return steps_.end;
    steps_.read_column(sequence_, t + 1, next, peaks_);
    return peaks_;
  }

  SEQLABEL_INLINE Choice<double> predecessor(const Width<double>& width, int64_t, int64_t t,
                                             int64_t next) const {
    const double *row = best(0, t), *moves = column(width, t, next);
    return choose(width,
                  [&](int64_t j) SEQLABEL_LAMBDA { return load(row + j) + load(moves + j); });
  }

  double score(const Sequence& sequence, const int32_t* tags) const {
    if (sequence.length == 0) return 0;
    double emitted = 0;
    for (int64_t t = 0; t < sequence.length; ++t) {
      emitted += read_number(chain_.emissions, sequence.index, sequence.positions[t], tags[t]);
    }
    return emitted + steps_.score_without_emissions(sequence, tags);
  }

 private:
  const Chain& chain_;
  Steps<Real> steps_;
  double *rows_, *peaks_;
  Sequence sequence_{};
  bool is_defined_ = true;
};

template <class Real>
class Backtrace {
 public:
  Backtrace(const CrfViterbi& call, const VaryingTrellis<Real>& trellis, int64_t longest,
            Context& context)
      : trellis(trellis), call_(call), tags_(context.allocate<int32_t>(longest)) {}

  void operator()(const Sequences& group) {
    const Sequence& sequence = group[0];
    const Width<double> width(call_.chain.num_tags());
    double score = trellis.undefined(0) ? kNan : 0;
    for (int64_t t = sequence.length - 1, next = width.num_tags; t >= 0 && score > -kInfinity;
         --t) {
      const Choice<double> choice = trellis.predecessor(width, 0, t, next);
      next = tags_[t] = choice.tag;
      score = choice.score;
    }
    const bool found = __builtin_isfinite(score);
    if (const int64_t padded_length = call_.chain.padded_length()) {
      write_path(sequence, found ? tags_ : nullptr, call_.scores ? 0 : -1,
                 &call_.tags.template at<int64_t>(sequence.index), padded_length);
    }
    if (!call_.scores) return;
    write_number(found ? trellis.score(sequence, tags_) : score, call_.scores, sequence.index);
  }

  VaryingTrellis<Real> trellis;

 private:
  const CrfViterbi& call_;
  int32_t* tags_;
};

template <class Real>
using VaryingRanking = Ranking<double, VaryingTrellis<Real>>;

template <class Real, template <class> class Worker, class Call>
void decode_as(const Call& call, const View<4>& transitions, Context& context) {
  const Chain& chain = call.chain;
  const double cost = cycles_per_step<Real>(chain.num_tags(), 10);
  run_workers(
      deal(close_up(chain, {}, context), cost, context), context,
      [&](int, const Sequences& share) {
        const VaryingTrellis<Real> trellis(chain, transitions, longest(share), context);
        return Worker<Real>(call, trellis, longest(share), context);
      },
      [](Worker<Real>& worker, const Sequences& share) {
        for (int64_t n = 0; n < share.count; ++n) {
          worker.trellis.fill(share[n]);
          worker(share.slice(n, 1));
        }
      });
}

template <template <class> class Worker, class Call>
void decode(const Call& call, const View<4>& transitions, Context& context) {
  if (call.chain.is_float64()) return decode_as<double, Worker>(call, transitions, context);
  decode_as<float, Worker>(call, transitions, context);
}

}  // namespace

void varying_viterbi(const VaryingViterbi& call, Context& context) {
  decode<Backtrace>(call.viterbi, call.transitions, context);
}

void varying_topk(const VaryingTopk& call, Context& context) {
  decode<VaryingRanking>(call.topk, call.transitions, context);
}

}  // namespace seqlabel::SEQLABEL_ISA
