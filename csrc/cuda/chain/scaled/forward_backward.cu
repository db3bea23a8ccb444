// The plain loss, log Z and the marginals. With F the staged factors and r their rows' factors, or
// the end factors at the last position, two sweeps run side by side:
//
//   forward:   u = p[t] * E[t] * r;   p[t+1] = (u @ F) / c(u);            p[0] = the start factors
//   backward:  a[t] = q[t] * E[t] * r;   v = a[t] + floor;   q[t-1] = (F @ v) / c(v);   q[last] = 1
//   then:      D[t] = p[t] . a[t];   marginals = p[t] * a[t] / D[t]
//
// c is the power of two above a vector's sum, so scaling rounds nothing. It is applied to the
// product, so that the sum and the product are taken side by side.
//
// Underflow only removes mass, and the floor keeps the backward vector above its true value, so the
// sum of 1 / D[t] bounds the share of Z that was lost (docs/numerics.md). A sequence for which that
// is too high, or whose value is not finite, is retried at once, as in split.cuh.
#include "../layouts/layouts.cuh"
#include "split.cuh"

namespace seqlabel::cuda {
namespace {

// r is lifted by this power of two, so that a product underflows no sooner before its scaling than
// after: the guard accepts no lifted sum below 1.
constexpr int kLiftExponent = 100;
constexpr float kLift = 0x1p100f, kFloor = 0x1p-126f * kLift;
constexpr float kMostRisk = 0.5f;  // K times the sum of 1 / D, lifted
constexpr double kLogTwo = 0.693147180559945309;

// The power of two above a sum, and at least 2.
struct Scale {
  static constexpr int kMantissa = 23, kBias = 127;
  int bits;  // of half of it

  SEQLABEL_DEVICE explicit Scale(float sum) { bits = __float_as_int(max(sum, 1.0f)) & 0x7f800000; }
  SEQLABEL_DEVICE int exponent() const { return (bits >> kMantissa) - (kBias - 1); }
  SEQLABEL_DEVICE float inverse() const {
    return __int_as_float(((2 * kBias - 1) << kMantissa) - bits);
  }
};

// This tag's r, lifted.
struct RowFactor {
  float usual, at_end;
  int last;

  SEQLABEL_DEVICE float at(int t) const { return t == last ? at_end : usual; }
};

// Leaves p in wholes.before, and u / c a position later in `before`. Gives the centred log Z.
template <class Layout>
SEQLABEL_DEVICE double forward(const Scaled& scaled, Layout& layout, RowFactor r, bool keeps) {
  const Staged& staged = scaled.staged;
  layout.load(staged.narrow.forwards);
  float p = layout.edge(staged.start_row()), before = 0, rest = 1;
  int64_t exponent = 0;
  float* const predictions = keeps ? scaled.wholes.before : nullptr;
  const auto step = [&](Visit at, float emission) {
    const float u = p * (emission * r.at(at.t));
    const auto all = layout.exchange(u);
    if (!at.counted) return;
    layout.write(predictions, at.t, p);
    layout.write(scaled.before, at.t, before);
    const Scale c(all.sum);
    p = all.products[0] * c.inverse();
    before = u * c.inverse();
    rest = all.sum * c.inverse();
    exponent += c.exponent() - kLiftExponent;
  };
  layout.template walk<Way::forwards>(step, staged.emissions);
  return exponent * kLogTwo + logf(rest);
}

// Leaves a in wholes.after.
template <class Layout>
SEQLABEL_DEVICE void backward(const Scaled& scaled, Layout& layout, RowFactor r) {
  layout.load(scaled.staged.narrow.backwards);
  float q = 1;
  const auto step = [&](Visit at, float emission) {
    const float factor = emission * r.at(at.t);
    const auto all = layout.exchange(fmaf(q, factor, kFloor));
    if (!at.counted) return;
    layout.write(scaled.wholes.after, at.t, q * factor);
    q = all.products[0] * Scale(all.sum).inverse();
  };
  layout.template walk<Way::backwards>(step, scaled.staged.emissions);
}

// What turns the centred log Z into the value: all that centred it, less the gold score.
SEQLABEL_DEVICE double remainder_of(const Staged& staged, int64_t b, Team team, double top) {
  const auto of_step = [&](int row, int tag) {
    const double shift = row < staged.num_tags ? top : staged.ranges[row].high;
    return staged.tags ? shift - staged.parameter(row, tag) : shift;
  };
  const int count = staged.sequences[b].count;
  double total = 0;
#pragma unroll 2
  for (int n = team.rank(); n < count; n += team.size) {
    const auto [t, tag] = staged.list_of(b)[n];
    const Position position = staged.positions_of(b)[t];
    total += of_step(staged.gold_row(b, n), tag);
    total += staged.tags ? 0 * position.shift - position.gold : position.shift;  // keeps a NaN
    if (n == count - 1) total += of_step(staged.end_row(), tag);
  }
  return team.reduce(total, Sum());
}

// Joins the two sweeps, and writes the emission gradient and `after`. A few lanes take a position,
// and several positions at once, to hide the loads.
template <class Layout>
class Marginals {
 public:
  SEQLABEL_DEVICE Marginals(const Scaled& scaled, const Layout& layout)
      : scaled_(scaled), staged_(scaled.staged), layout_(layout), upstream_(upstream_in(layout)) {}

  // Gives this thread's share of the sum of 1 / D.
  SEQLABEL_DEVICE float run() {
    const int count = staged_.sequences[layout_.b].count, teams = layout_.columns() / kLanes;
    const int last_stretch = kOneStretch ? 0 : (staged_.num_tags - 1) / kStretch * kStretch;
    float risk = 0;
    Counted coming[kPositions] = {};
#pragma unroll 1
    for (int first = -kPositions * teams; first < count && count > 0; first += kPositions * teams) {
      Row rows[kPositions];
      const int mine = first + layout_.j / kLanes;
#pragma unroll
      for (int i = 0; i < kPositions; ++i) {
        rows[i].at = coming[i];
        coming[i] = staged_.list_of(layout_.b)[min(mine + (kPositions + i) * teams, count - 1)];
      }
      if (first < 0) continue;
#pragma unroll 1
      for (int stretch = 0; stretch <= last_stretch; stretch += kStretch) {
#pragma unroll
        for (Row& row : rows) row.total += load(row, stretch);
      }
#pragma unroll
      for (Row& row : rows) row.total = Team{kLanes}.reduce(row.total, Sum());
#pragma unroll
      for (int i = 0; i < kPositions; ++i) {
        if (mine + i * teams >= count) continue;
        const float inverse = __fdividef(1, rows[i].total);
        risk += inverse;
#pragma unroll 1
        for (int stretch = last_stretch; stretch >= 0 && staged_.gradient; stretch -= kStretch) {
          if (stretch != last_stretch) load(rows[i], stretch);
          write(rows[i], stretch, inverse);
        }
      }
    }
    return rank_ == 0 ? risk : 0;
  }

 private:
  static constexpr int kMostTags = Layout::kMostTags;
  static constexpr int kLanes = kMostTags <= kWarp ? 4 : kMostTags <= kWidest ? 16 : kWarp;
  // A row that is longer than the registers hold is loaded twice, a stretch at a time.
  static constexpr bool kOneStretch = kMostTags <= kMostInBlock;
  static constexpr int kStretch = kOneStretch ? kMostTags : kMostInBlock;
  static constexpr int kEach = kStretch / kLanes, kPositions = kOneStretch ? 4 : 1;
  static_assert(kStretch % kLanes == 0);

  struct Row {
    Counted at;
    float total = 0, masses[kEach], aheads[kEach];
  };

  SEQLABEL_DEVICE Place<float> entries(float* array, const Row& row, int stretch) const {
    return {array, first_byte_ + stretch * sizeof(float), unsigned(row.at.t), staged_.row_bytes};
  }
  SEQLABEL_DEVICE bool exists(int stretch, int n) const {
    return n * kLanes < staged_.num_tags - stretch - rank_;
  }

  // Gives the sum of this lane's masses.
  SEQLABEL_DEVICE float load(Row& row, int stretch) const {
    const auto predictions = entries(scaled_.wholes.before, row, stretch);
    const auto aheads = entries(scaled_.wholes.after, row, stretch);
    float total = -0.0f;
#pragma unroll
    for (int n = 0; n < kEach; ++n) {
      const float prediction = exists(stretch, n) ? predictions[n * kLanes] : 0;
      row.aheads[n] = exists(stretch, n) ? aheads[n * kLanes] : 0;
      total += row.masses[n] = prediction * row.aheads[n];
    }
    return total;
  }

  SEQLABEL_DEVICE void write(const Row& row, int stretch, float inverse) const {
    const Place<float> gradient(&staged_.gradient.at<float>(layout_.b, row.at.t), 0,
                                stretch + rank_, sizeof(float));
    const auto after = entries(scaled_.after(), row, stretch);
    const int gold = staged_.tags ? row.at.tag - stretch - rank_ : -1;
#pragma unroll
    for (int n = 0; n < kEach; ++n) {
      const float mass = row.masses[n];
      const float marginal = mass < row.total ? mass * inverse : 1;  // exactly, with all the mass
      const float value = upstream_ * (gold == n * kLanes ? marginal - 1 : marginal);
      if (exists(stretch, n)) gradient[n * kLanes] = value;
      if (exists(stretch, n)) after[n * kLanes] = row.aheads[n] * inverse;
    }
  }

  const Scaled& scaled_;
  const Staged& staged_;
  const Layout& layout_;
  const float upstream_;
  const int rank_ = unsigned(layout_.j) % kLanes;
  const uint64_t first_byte_ = (staged_.emissions_of(layout_.b) + rank_) * sizeof(float);
};

// False in a block that leaves the rest to the other sweep's.
template <class Layout>
SEQLABEL_DEVICE bool try_scaled(const Scaled& scaled, double safe_spread, Layout& layout) {
  const Staged& staged = scaled.staged;
  const int64_t b = layout.b;
  const Sequence& sequence = staged.sequences[b];
  const Outline outline(staged, layout.team());
  const RowFactor r = {float(outline.row_factor(staged, layout.j) * kLift),
                       layout.edge(staged.end_row()) * kLift, sequence.last};
  const bool guarded = staged.gradient || !(outline.spread <= safe_spread);
  const bool writes = layout.present && layout.j == 0;
  double* const halves = scaled.halves + 2 * b;
  layout.fitted([&](auto& fitted) {
    if (layout.takes(Way::forwards)) {
      const double centred = forward(scaled, fitted, r, guarded);
      if (writes) halves[0] = centred;
    }
    const bool comes_along = Layout::kInLockstep && !layout.takes(Way::forwards);
    if (layout.takes(Way::backwards) && (guarded || comes_along)) backward(scaled, fitted, r);
  });
  if (layout.takes(Way::backwards) && layout.leads()) {  // the shorter sweep
    const double remainder = remainder_of(staged, b, layout.team(), outline.top);
    const double upstream = scaled.reducer.factor() * scaled.reducer.upstream_of(b);
    if (writes)
      halves[1] = remainder, staged.verdicts[b] = {Route::scaled, sequence.count, upstream};
  }
  if (!layout.join()) return false;

  float risk = 0;
  if (guarded && layout.present) {
    layout.fitted([&](const auto& fitted) { risk = Marginals(scaled, fitted).run(); });
  }
  // A fold passes over the threads that have no tag, so the first of each warp speaks for it.
  risk = Team{kWarp}.reduce(risk, Sum());
  if (guarded) risk = layout.fold(layout.j % kWarp == 0 ? risk : 0, Sum());
  if (layout.present && layout.j == 0) {
    const double value = halves[0] + halves[1];
    scaled.reducer.values[b] = staged.tags ? max(value, 0.0) : value;
    const bool accepted = isfinite(value) && risk * staged.num_tags <= kMostRisk;
    if (!accepted) staged.verdicts[b].route = Route::split;
  }
  return true;
}

template <class Layout>
__global__ void __launch_bounds__(Layout::kThreads, Layout::kResident)
    forward_backward_kernel(const __grid_constant__ Scaled scaled,
                            const __grid_constant__ Reading reading, double safe_spread) {
  Layout layout(scaled.staged, scaled.grid);
  layout.each_sequence([&]() SEQLABEL_LAMBDA {
    if (!scaled.weights && !try_scaled(scaled, safe_spread, layout)) return;
    layout.only_if([&](int64_t b) { return scaled.staged.verdicts[b].route == Route::split; },
                   [&] { Retry<Layout>(scaled, reading, layout).run(); });
  });
}

}  // namespace

void run_forward_backward(const Scaled& scaled, const Reading& reading, Context& context) {
  const Staged& staged = scaled.staged;
  // No D is below exp(-2 * spread) / 4, so up to this spread of the parameters the guard cannot
  // fire. It goes by the padded length, so that all sequences agree.
  const double entries = (staged.length + 1.0) * staged.num_tags;
  const double safe_spread = std::log(kMostRisk * kLift / (4 * entries)) / 2;
  launch_in_layout(context, staged, scaled.grid, SEQLABEL_FOR_LAYOUT(forward_backward_kernel),
                   scaled, reading, safe_spread);
}

}  // namespace seqlabel::cuda
