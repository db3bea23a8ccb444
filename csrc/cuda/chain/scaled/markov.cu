// Builds the chain Q of markov.cuh, and pushes the gold path's weights through it.
//
// The guard runs the recursion on a second vector, `doubt`, to which every row's sum adds kFloor.
// That is 2^27 times what underflow can take from the sum, so wherever the doubt stays below the
// vector itself, that entry is right to 2^-27. It must, at the start and at each gold tag.
//
// With w[t] the weight of -log Q[t][y[t-1]][y[t]], the emission gradient is one forward pass:
//
//   d[t] = (d[t-1] + w[t] * onehot(y[t-1])) @ Q[t] - w[t] * onehot(y[t])
#include "../layouts/layouts.cuh"
#include "markov.cuh"

namespace seqlabel::cuda {
namespace {

constexpr float kFloor = 0x1p-100f;  // a sum has at most 2^20 terms, each short by 2^-147 at most
constexpr float kLeastGold = 0x1p-120f;  // so none of its factors has underflowed

// Whether the guard accepts the sequence.
template <class Layout>
SEQLABEL_DEVICE bool backward(const Scaled& scaled, Layout& layout, Extent extent, float row_factor,
                              float deepest) {
  const Staged& staged = scaled.staged;
  const float start = layout.edge(staged.start_row());
  const int own_tag = staged.tags ? layout.j : kDropped;
  float beta = layout.edge(staged.end_row()), doubt = 0;
  float doubt_ahead = 0, total = 0, leeway = 0;
  bool sound = true;
  const auto step = [&](Visit at, float emission) {
    const bool first = at.t == extent.first;
    if (first) emission *= start;
    const float ahead = emission * beta;
    const auto all = layout.exchange({ahead, emission * doubt}, ahead);
    if (!at.counted) return;
    layout.write(scaled.after(), at.t, ahead);
    layout.write(scaled.before, at.t, first ? all.sum : all.products[0]);
    doubt_ahead = emission * doubt, total = all.sum;
    const float row_doubt = all.products[1] + kFloor, scale = row_factor * __fdividef(1, total);
    sound &= first || row_doubt <= total;  // else the scale itself is in doubt
    sound &= at.tag != own_tag || (ahead >= kLeastGold && doubt_ahead <= ahead);
    leeway += deepest + __logf(total);
    beta = all.products[0] * scale;
    doubt = row_doubt * scale;
  };
  layout.template walk<Way::backwards>(step, staged.emissions);
  const float all_doubt = layout.fold(sound ? doubt_ahead : kNan, Sum()) + kFloor;
  return extent.empty() || (!extent.undefined && all_doubt <= total && leeway >= 0);
}

template <class Layout>
__global__ void __launch_bounds__(Layout::kThreads, Layout::kResident)
    look_ahead_kernel(const __grid_constant__ Scaled scaled,
                      const __grid_constant__ Reading reading, float deepest) {
  const Staged& staged = scaled.staged;
  Layout layout(staged, scaled.grid);
  const Team team = layout.team();
  const float row_factor = static_cast<float>(Outline(staged, team).row_factor(staged, layout.j));
  layout.load(staged.narrow.backwards);
  layout.each_sequence([&] {
    const Extent extent = staged.survey(layout.b, team);
    const bool sound = backward(scaled, layout, extent, row_factor, deepest);
    if (!layout.leads()) return;
    const auto exponent = [&](int t, int row, int tag) {
      return t == extent.first ? 0 : staged.parameter(row, tag) - staged.ranges[row].high;
    };
    const double loss =
        scaled.weights ? read_gold_path(scaled, reading, layout.b, team, exponent) : 0;
    const double factor = scaled.reducer.factor();
    if (team.rank() != 0) return;
    if (scaled.reducer.values) scaled.reducer.values[layout.b] = loss;
    const Route otherwise = scaled.weights ? Route::split : Route::exact;
    staged.verdicts[layout.b] = {sound && isfinite(loss) ? Route::scaled : otherwise,
                                 staged.sequences[layout.b].count,
                                 factor * scaled.reducer.upstream_of(layout.b)};
  });
}

template <class Layout>
__global__ void __launch_bounds__(Layout::kThreads, Layout::kResident)
    push_weights_kernel(const __grid_constant__ Scaled scaled) {
  const Staged& staged = scaled.staged;
  Layout layout(staged, scaled.grid);
  layout.load(staged.narrow.forwards);
  layout.each_sequence([&] {
    const float upstream = upstream_in(layout);
    float d = 0, size = 0;
    int previous = kDropped;
    const auto step = [&](Visit at, float ahead, float sum, float weight) {
      const bool first = previous == kDropped;
      const float before = (d + (first || layout.j == previous ? weight : 0)) * inverse_of(sum);
      const auto all = layout.exchange({before}, d);
      if (!at.counted) return;
      // d should add up to 0. Q would never forget a rounding there, so the gold tag takes it back.
      d = (first ? before : all.products[0]) * ahead - (layout.j == at.tag ? weight + all.sum : 0);
      previous = at.tag;
      layout.write(scaled.before, at.t, before);
      layout.write_gradient(at.t, upstream * d);
      size += fabsf(before) + fabsf(d);
    };
    layout.template walk<Way::forwards>(step, scaled.after(), scaled.before,
                                        Weights{scaled.weights});
    reject_overflow(layout, Route::scaled, size, layout.j == 0);  // no entry of `ahead` is above 1
  });
}

}  // namespace

void look_ahead(const Scaled& scaled, const Reading& reading, Context& context, float deepest) {
  launch_in_layout(context, scaled.staged, scaled.grid, SEQLABEL_FOR_LAYOUT(look_ahead_kernel),
                   scaled, reading, deepest);
}

void push_weights(const Scaled& scaled, Context& context) {
  launch_in_layout(context, scaled.staged, scaled.grid, SEQLABEL_FOR_LAYOUT(push_weights_kernel),
                   scaled);
}

}  // namespace seqlabel::cuda
