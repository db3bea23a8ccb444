// The covariances of ../covariance.cu, as passes through the chain Q of markov.cuh.
//
// The gain of a step is split into a part for its tag, u[t][j], and a part for its pair. The
// entropy's gain adds up to -log p(path) with
//
//   u[t][j] = log(sums[t+1][j] / ahead[t][j])   and   -log F[i][j] for the pair,
//
// The pairs' expectations are products with S, which is F times their gains. A thread has room for
// one table, so those take passes of their own. With s = sums[t]:
//
//   forward:   p[t] = (p[t-1] / s @ F) * ahead[t]
//   backward:  v[t] = u[t] + r[t];  r[t-1] = (F @ (ahead[t] * v[t]) + S @ ahead[t]) / s
//   forward:   m[t] = ((m[t-1] - p[t-1] * r[t-1]) / s @ F + p[t-1] / s @ S) * ahead[t]
//                     + p[t] * v[t]
//
// v[t] and r[t-1] are centred on the mean of v[t] under p[t]. Those means add up to the result.
#include "../layouts/layouts.cuh"
#include "markov.cuh"

namespace seqlabel::cuda {
namespace {

// An expected gain may be the small difference of large ones, as in a divergence. Its roundings
// stay within the entropy's bounds up to these sizes of p * v: at one tag, and for a position on
// average.
constexpr float kLargestGain = 256, kLargestMeanGain = 16;

template <class Layout>
class Covariance {
 public:
  SEQLABEL_DEVICE Covariance(const Scaled& scaled, const Moments& moments, Layout& layout)
      : scaled_(scaled),
        staged_(scaled.staged),
        moments_(moments),
        layout_(layout),
        first_(staged_.sequences[layout.b].first) {}

  SEQLABEL_DEVICE void run() {
    find_marginals();
    const int passes = !staged_.pair_gains.by_row ? 0 : staged_.gradient ? 2 : 1;
#pragma unroll 1
    for (int pass = 0; pass < passes; ++pass) find_pair_gains(pass == 1);
    const double total = look_back();
    const bool is_bounded = moments_.result && !is_entropy();
    const float size = is_bounded ? layout_.fold(size_, Sum()) : 0;
    if (layout_.present && layout_.j == 0) {
      if (moments_.result)
        store(is_entropy() ? max(total, 0.0) : total, moments_.result, layout_.b);
      // The log domain can tell whether a gain that is not finite has any probability.
      const bool is_small = size <= kLargestMeanGain * staged_.sequences[layout_.b].count;
      if (!isfinite(total) || !is_small) staged_.verdicts[layout_.b].route = Route::exact;
    }
    if (staged_.gradient) push();
  }

 private:
  SEQLABEL_DEVICE bool is_entropy() const { return staged_.given_gains.is_entropy; }

  SEQLABEL_DEVICE void find_marginals() {
    layout_.load(staged_.narrow.forwards);
    float p = 0;
    const auto step = [&](Visit at, float ahead, float sum) {
      const float inverse = inverse_of(sum);
      const auto all = layout_.exchange({p * inverse}, p);
      if (!at.counted) return;
      p = ahead * (at.t == first_ ? inverse : all.products[0] * __fdividef(1, all.sum));
      layout_.write(moments_.marginals, at.t, p);
    };
    layout_.template walk<Way::forwards>(step, scaled_.after(), scaled_.before);
  }

  // Leaves S @ ahead[t] in the futures, or else p[t-1] / s @ S in the pasts.
  SEQLABEL_DEVICE void find_pair_gains(bool past) {
    layout_.load(past ? staged_.pair_gains.forwards : staged_.pair_gains.backwards);
    float earlier = 0;
    const auto step = [&](Visit at, float ahead, float sum, float p) {
      const auto all = layout_.exchange({past ? earlier * inverse_of(sum) : ahead}, 0);
      if (!at.counted) return;
      layout_.write(past ? moments_.pasts : moments_.futures, at.t, all.products[0]);
      earlier = p;
    };
    layout_.template walk<Way::forwards>(step, scaled_.after(), scaled_.before, moments_.marginals);
  }

  // Leaves v[t] in the gains and r[t-1] in the futures, and gives the expected total gain.
  SEQLABEL_DEVICE double look_back() {
    layout_.load(staged_.narrow.backwards);
    double total = 0;
    float r = 0, later_inverse = 1;
    const auto step = [&](Visit at, float ahead, float sum, float p, float given, float of_pairs) {
      const float inverse = inverse_of(sum), share = (at.t == first_ ? p : ahead) * later_inverse;
      // Where no path goes on, gains count for nothing. Only +inf would show had that 0
      // underflowed.
      if (ahead == 0 && given != kInfinity) given = 0;
      const float v = r + (is_entropy() ? (share > 0 ? -logf(share) : 0) : given);
      const auto all = layout_.exchange({ahead * v}, p * v);
      if (!at.counted) return;
      r = (all.products[0] + of_pairs) * inverse - all.sum;
      later_inverse = inverse;
      total += all.sum;
      size_ += fabsf(p * v) <= kLargestGain ? fabsf(p * v) : kInfinity;
      layout_.write(staged_.gains, at.t, v - all.sum);
      layout_.write(moments_.futures, at.t, at.t == first_ ? 0 : r);
    };
    layout_.template walk<Way::backwards>(step, scaled_.after(), scaled_.before, moments_.marginals,
                                          staged_.given_gains.tags ? staged_.gains : nullptr,
                                          staged_.pair_gains.by_row ? moments_.futures : nullptr);
    return total;
  }

  // Writes m, and leaves the halves of the pairs that push_gains lists.
  SEQLABEL_DEVICE void push() {
    layout_.load(staged_.narrow.forwards);
    const float upstream = upstream_in(layout_);
    float m = 0, earlier = 0, size_before = 0, size_after = 1;
    const auto step = [&](Visit at, float ahead, float sum, float p, float v, float r, float past) {
      const float inverse = inverse_of(sum), mass = earlier * inverse;
      const float surplus = m * inverse - mass * r;
      const auto all = layout_.exchange({surplus}, m);
      if (!at.counted) return;
      // m should add up to 0, and Q would never forget a rounding there.
      m = (at.t == first_ ? 0 : (all.products[0] + past) * ahead) + p * (v - all.sum);
      earlier = p;
      layout_.write(scaled_.before, at.t, mass);
      layout_.write(moments_.futures, at.t, surplus);
      layout_.write(staged_.gains, at.t, ahead * v);
      layout_.write_gradient(at.t, upstream * m);
      size_before += mass + fabsf(surplus) + fabsf(m);
      size_after += fabsf(ahead * v);
    };
    layout_.template walk<Way::forwards>(step, scaled_.after(), scaled_.before, moments_.marginals,
                                         staged_.gains, moments_.futures, moments_.pasts);
    reject_overflow(layout_, Route::scaled, size_before, size_after);
  }

  const Scaled& scaled_;
  const Staged& staged_;
  const Moments& moments_;
  Layout& layout_;
  const int first_;
  float size_ = 0;  // the sum of |p * v|
};

template <class Layout>
__global__ void __launch_bounds__(Layout::kThreads, Layout::kResident)
    push_gains_kernel(const __grid_constant__ Scaled scaled,
                      const __grid_constant__ Moments moments) {
  Layout layout(scaled.staged, scaled.grid);
  layout.each_sequence([&] { Covariance<Layout>(scaled, moments, layout).run(); });
}

}  // namespace

Pairs push_gains(const Scaled& scaled, const Moments& moments, Context& context) {
  launch_in_layout(context, scaled.staged, scaled.grid, SEQLABEL_FOR_LAYOUT(push_gains_kernel),
                   scaled, moments);
  const Staged& staged = scaled.staged;
  return {{{moments.futures, scaled.after(), staged.narrow.by_row},
           {scaled.before, staged.gains, staged.narrow.by_row},
           {scaled.before, scaled.after(), staged.pair_gains.by_row}},
          staged.pair_gains.by_row ? 3 : 2};
}

}  // namespace seqlabel::cuda
