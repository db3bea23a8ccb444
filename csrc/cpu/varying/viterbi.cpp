// Viterbi over transitions for each position. It stores scores, and finds each predecessor again.
#include "../chain/tasks.h"
#include "../kernels.h"
#include "steps.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

template <class Real>
class Decoder {
 public:
  Decoder(const VaryingViterbi& call, int64_t longest, Context& context)
      : call_(call.viterbi),
        steps_(call_.chain, call.transitions, context),
        rows_(context.allocate<double>(longest, steps_.padded())),
        peaks_(context.allocate<double>(steps_.padded())),
        tags_(context.allocate<int32_t>(longest)) {}

  void decode(const Sequence& sequence) {
    double score = sequence.length ? search(sequence) : 0;
    const bool exists = sequence.length && __builtin_isfinite(score);
    if (exists) score = trace_back(sequence);
    const int64_t no_path = call_.scores ? 0 : -1;
    for (int64_t t = 0; t < call_.chain.padded_length(); ++t) {
      int64_t& tag = call_.tags.template at<int64_t>(sequence.index, sequence.positions[t]);
      tag = t >= sequence.length ? kIgnoredTag : exists ? tags_[t] : no_path;
    }
    if (call_.scores) write_number(score, call_.scores, sequence.index);
  }

 private:
  double* row(int64_t t) const { return rows_ + t * steps_.padded(); }

  // Gives a number that is NaN or -inf where the best score is.
  double search(const Sequence& sequence) {
    bool is_defined = !__builtin_isnan(steps_.read_emissions(sequence, {}, rows_));
    steps_.add_and_centre(row(0), steps_.start);
    for (int64_t t = 1; t < sequence.length; ++t) {
      steps_.move_into(sequence, t);
      is_defined &= steps_.find_peaks(row(t - 1), peaks_);
      steps_.add_and_centre(row(t), peaks_);
    }
    const double peak = steps_.add_and_centre(row(sequence.length - 1), steps_.end);
    return is_defined && peak < kInfinity ? peak : kNan;
  }

  double trace_back(const Sequence& sequence) {
    double emitted = 0;
    for (int64_t t = sequence.length - 1; t >= 0; --t) {
      const bool is_last = t == sequence.length - 1;
      double best = -kInfinity;
      int32_t tag = 0;
      for (int32_t i = 0; i < steps_.width.num_tags; ++i) {
        const double score =
            row(t)[i] + (is_last ? 0 : steps_.score(sequence, t + 1, i, tags_[t + 1]));
        tag = score > best ? i : tag;
        best = greater(score, best);
      }
      tags_[t] = tag;
      emitted += read_number(call_.chain.emissions, sequence.index, sequence.positions[t], tag);
    }
    return emitted + steps_.score_without_emissions(sequence, tags_);
  }

  const CrfViterbi& call_;
  Steps<Real> steps_;
  double *rows_, *peaks_;
  int32_t* tags_;
};

template <class Real>
void decode_all(const VaryingViterbi& call, Context& context) {
  const Chain& chain = call.viterbi.chain;
  const double cost = cycles_per_step<Real>(chain.num_tags(), 10);
  run_workers(
      deal(close_up(chain, {}, context), cost, context), context,
      [&](int, const Sequences& share) { return Decoder<Real>(call, longest(share), context); },
      [](Decoder<Real>& decoder, const Sequences& share) {
        for (const Sequence& sequence : share) decoder.decode(sequence);
      });
}

}  // namespace

void varying_viterbi(const VaryingViterbi& call, Context& context) {
  const bool is_float64 = call.viterbi.chain.is_float64();
  is_float64 ? decode_all<double>(call, context) : decode_all<float>(call, context);
}

}  // namespace seqlabel::SEQLABEL_ISA
