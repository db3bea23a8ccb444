// The CRF as a Markov chain, in float32. With F the staged factors, one backward pass leaves
//
//   ahead[t] = E[t] * b[t]   in `after`, times the start factors at the first position
//   sums[t] = F @ ahead[t]   in `before`, and the sum of ahead[t] at the first position
//
// and the step from tag i to tag j at position t has the probability
//
//   Q[t][i][j] = F[i][j] * ahead[t][j] / sums[t][i].
//
// Class weights, conditionals, draws and covariances are all passes through Q.
#pragma once

#include "scaled.cuh"

namespace seqlabel::cuda {

// What to read off the chain along the gold path, where each step has a weight of its own: its
// class's, or else less the upstream gradient. The reducer's values, if there are any, then get the
// weighted loss.
struct Reading {
  View<2> conditionals;  // (B, T) float64, optional
  View<2> upstream;      // of the conditionals, optional
};

// Builds Q, and writes the verdicts. It also rejects a sequence whose paths lie, on average, more
// than `deepest` below the highest scores at each position.
void look_ahead(const Scaled& scaled, const Reading& reading, Context& context,
                float deepest = kInfinity);

// The gradients of the weighted loss or of the conditionals.
void push_weights(const Scaled& scaled, Context& context);

// The plain loss or log Z, whose gradients need `before`. With weights, the two calls above have
// done that work. Either way, it then retries the sequences on Route::split.
void run_forward_backward(const Scaled& scaled, const Reading& reading, Context& context);

// The arrays of a covariance, each (B, T, K), beside the staged gains.
struct Moments {
  float* marginals = nullptr;
  float* futures = nullptr;
  float* pasts = nullptr;  // for the gradient of gains of pairs
  View<1> result;          // optional
};

// The expected gain, which may be the entropy, and its gradient.
Pairs push_gains(const Scaled& scaled, const Moments& moments, Context& context);

void draw_paths(const Scaled& scaled, const CrfSample& call, Context& context);

// The verdict's, once an earlier launch or a barrier has made that visible.
template <class Layout>
SEQLABEL_DEVICE float upstream_in(const Layout& layout) {
  return layout.present ? static_cast<float>(layout.staged.verdicts[layout.b].upstream) : 0;
}

// 1 / sums[t][i]. The guard has shown that a row with a smaller sum is as good as never reached.
SEQLABEL_DEVICE float inverse_of(float sum) { return sum >= 0x1p-126f ? __fdividef(1, sum) : 0; }

// Writes the conditionals and leaves each step's weight. Gives the weighted loss.
// exponent(t, row, tag) is what log Q holds beside the logarithms of `after` and `before`.
template <class Exponent>
SEQLABEL_DEVICE double read_gold_path(const Scaled& scaled, const Reading& reading, int64_t b,
                                      Team team, Exponent exponent) {
  const Staged& staged = scaled.staged;
  double loss = 0;
#pragma unroll 1
  for (int t = team.rank(); reading.conditionals && t < staged.length; t += team.size) {
    if (staged.positions_of(b)[t].tag == kDropped) reading.conditionals.at<double>(b, t) = 0;
  }
#pragma unroll 1
  for (int n = team.rank(); n < staged.sequences[b].count; n += team.size) {
    const auto [t, tag] = staged.list_of(b)[n];
    const int row = n == 0 ? 0 : staged.gold_row(b, n);  // the first sums are all alike
    const int64_t here = staged.emissions_of(b) + staged.cell(t, 0);
    double conditional =
        exponent(t, row, tag) + log(double{scaled.after()[here + tag]} / scaled.before[here + row]);
    if (conditional > 0) conditional = 0;
    const double weight = load_or(1.0, staged.weight, tag);
    loss -= weight * conditional;
    scaled.weights[b * staged.length + t] =
        float(reading.upstream ? -load(reading.upstream, b, t) : weight);
    if (reading.conditionals) reading.conditionals.at<double>(b, t) = conditional;
  }
  return team.reduce(loss, Sum());
}

// Takes a sequence off its route, after all, if a product of the halves of its pairs could overflow
// or is NaN. Each thread gives the sums of their sizes.
template <class Layout>
SEQLABEL_DEVICE void reject_overflow(Layout& layout, Route route, float before, float after) {
  const float most = layout.fold(before, Sum()) * layout.fold(after, Sum());
  if (!layout.present || layout.j != 0 || most <= 0x1p120f) return;
  Verdict& verdict = layout.staged.verdicts[layout.b];
  if (verdict.route == route) verdict.route = Route::exact;
}

}  // namespace seqlabel::cuda
