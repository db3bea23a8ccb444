// A second try, still in float32 and in the same layouts, at the losses and conditionals of the
// sequences that a guard has rejected. It is the chain of markov.cuh, with every number split into
//
//   factor * exp(whole),   a factor near 1 and a whole number,
//
// so that nothing underflows. Sums of wholes are exact, and a pair's term is scaled by the largest
// in its row before it is exponentiated:
//
//   Q[t][i][j] = exp(ahead[t][j].whole - sums[t][i].whole + A[i][j])
//                * ahead[t][j].factor / sums[t][i].factor
//
// That is K * K exponentials a step, which the scaled recursions do without. The factors are left
// in `after` and `before`, and the wholes beside them.
#pragma once

#include "../layouts/seat.cuh"
#include "markov.cuh"

namespace seqlabel::cuda {

// float32 holds a sum of a few wholes exactly up to here. A sequence with more takes Route::exact.
constexpr float kLargestWhole = 0x1p22f;

struct Split {
  float factor, whole;
};

template <class Layout>
class Retry {
 public:
  SEQLABEL_DEVICE Retry(const Scaled& scaled, const Reading& reading, Layout& layout)
      : scaled_(scaled),
        staged_(scaled.staged),
        reading_(reading),
        layout_(layout),
        extent_(staged_.survey(layout.b, layout.team())) {}

  SEQLABEL_DEVICE void run() {
    const float upstream = upstream_in(layout_);
    const double log_partition = backward();
    const bool sound = layout_.fold(in_range_, Min()) != 0 && isfinite(log_partition);
    const bool live = layout_.leads() && conclude(log_partition, sound && !extent_.undefined);
    if (!staged_.gradient) return;
    const bool all_live = layout_.fold(live, Max()) != 0;
    push(upstream, all_live);
  }

 private:
  SEQLABEL_DEVICE void check(float score) {
    in_range_ &= score == -kInfinity || fabsf(score) <= kLargestWhole;
  }

  // number * exp(score), with the factor brought back to near 1.
  SEQLABEL_DEVICE Split times_exp(Split number, float score) {
    check(score);
    if (score == -kInfinity || number.factor == 0) return {0, -kInfinity};
    const float whole = rintf(score), part = score - whole;
    const float carry = rintf(part + __logf(number.factor));
    number = {number.factor * expf(part - carry), number.whole + whole + carry};
    check(number.whole);
    return number;
  }

  SEQLABEL_DEVICE float edge(int row) const {
    return layout_.active() ? staged_.scores.by_row[staged_.cell(row, layout_.j)] : -kInfinity;
  }

  SEQLABEL_DEVICE void keep(int t, Split ahead, Split sum) const {
    layout_.write(scaled_.before ? scaled_.after() : nullptr, t, ahead.factor);
    layout_.write(scaled_.wholes.after, t, ahead.whole);
    layout_.write(scaled_.before, t, sum.factor);
    layout_.write(scaled_.wholes.before, t, sum.whole);
  }

  // Builds Q, and gives log Z.
  SEQLABEL_DEVICE double backward() {
    layout_.load(staged_.scores.backwards);
    Split ahead = {0, -kInfinity}, beta = times_exp({1, 0}, edge(staged_.end_row()));
    double centres = 0;
    const auto step = [&](Visit at, float emission) {
      const bool moves = at.counted && at.t != extent_.first;
      if (at.counted) ahead = times_exp(beta, emission);
      const Contested highest = layout_.contest(ahead.whole);
      Split sum = {0, rintf(shift_for(highest.best.score))};
      sum.factor = layout_.exchange_split(ahead.factor, ahead.whole, -sum.whole, 0).products[0];
      if (!moves) return;
      check(sum.whole);
      keep(at.t, ahead, sum);
      beta = {sum.factor, sum.whole - shift_for(highest.top)};
      centres += highest.top;
    };
    layout_.template walk<Way::backwards>(step, Emissions());
    ahead = times_exp(ahead, edge(staged_.start_row()));
    Split total = {0, layout_.fold(ahead.whole, Max())};
    total.factor = layout_.fold(ahead.factor * expf(ahead.whole - total.whole), Sum());
    if (!extent_.empty()) keep(extent_.first, ahead, total);
    return centres + total.whole + logf(total.factor);
  }

  SEQLABEL_DEVICE double gold_score() const {
    const Team team = layout_.team();
    double score = 0;
#pragma unroll 1
    for (int n = team.rank(); n < staged_.sequences[layout_.b].count; n += team.size) {
      const auto [t, tag] = staged_.list_of(layout_.b)[n];
      const int row = staged_.gold_row(layout_.b, n);
      score += staged_.emission(layout_.b, t, tag) + staged_.parameter(row, tag);
      if (t == extent_.last) score += staged_.parameter(staged_.end_row(), tag);
    }
    return team.reduce(score, Sum());
  }

  // Writes the value and the verdict. Gives whether the sequence has a gradient.
  SEQLABEL_DEVICE bool conclude(double log_partition, bool sound) const {
    const int64_t b = layout_.b;
    const double gold = staged_.tags ? gold_score() : 0;
    double value = staged_.tags ? max(log_partition - gold, 0.0) : log_partition;
    const bool forbidden = gold == -kInfinity;
    if (scaled_.weights && !forbidden) {
      value = read_gold_path(scaled_, reading_, b, layout_.team(), [&](int t, int row, int tag) {
        const int64_t here = staged_.emissions_of(b) + staged_.cell(t, 0);
        const float wholes = scaled_.wholes.after[here + tag] - scaled_.wholes.before[here + row];
        return wholes + (t == extent_.first ? 0 : staged_.parameter(row, tag));
      });
    }
    // The loss of forbidden tags is +inf and has no gradient. Their conditionals need more care.
    double* values = scaled_.reducer.values;
    sound &= forbidden ? values != nullptr : isfinite(value);
    if (layout_.j == 0) {
      if (values) values[b] = value;
      staged_.verdicts[b].route = sound ? Route::split : Route::exact;
      if (forbidden) staged_.verdicts[b].count = 0;
    }
    return !forbidden;
  }

  // Weighted, d is as in markov.cu. Otherwise it is the marginals.
  SEQLABEL_DEVICE void push(float upstream, bool live) {
    layout_.load(staged_.scores.forwards);
    const bool weighted = scaled_.weights;
    const int own_tag = staged_.tags ? layout_.j : kDropped;
    float d = 0, size = 0;
    int previous = kDropped;
    const auto step = [&](Visit at, float ahead, float ahead_whole, float sum, float sum_whole,
                          float weight) {
      const bool first = previous == kDropped, is_gold = at.tag == own_tag;
      if (!weighted) weight = first;
      const float before = (d + (first || own_tag == previous ? weight : 0)) * inverse_of(sum);
      const auto all = layout_.exchange_split(before, -sum_whole, ahead_whole, d);
      if (!at.counted) return;
      d = ahead * (first ? before * expf(ahead_whole - sum_whole) : all.products[0]);
      if (weighted && is_gold) d -= weight + all.sum;
      if (!weighted) d = min(first ? d : __fdividef(d, all.sum), 1.0f);
      previous = at.tag;
      layout_.write(scaled_.before, at.t, before);
      layout_.write_gradient(at.t, live ? upstream * (!weighted && is_gold ? d - 1 : d) : 0);
      size += fabsf(before) + fabsf(d);
    };
    layout_.template walk<Way::forwards>(step, scaled_.after(), scaled_.wholes.after,
                                         scaled_.before, scaled_.wholes.before,
                                         Weights{scaled_.weights});
    reject_overflow(layout_, Route::split, live ? size : 0, layout_.j == 0);
  }

  const Scaled& scaled_;
  const Staged& staged_;
  const Reading& reading_;
  Layout& layout_;
  const Extent extent_;
  bool in_range_ = true;
};

}  // namespace seqlabel::cuda
