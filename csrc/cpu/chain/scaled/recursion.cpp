#include "recursion.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

// Transition counts gather in float32 over this many positions at a time, and this many such sums
// are added before they move to float64. That bounds their relative error by about 4e-6.
constexpr int64_t kCountDepth = 64, kCountsPerFlush = 64;

// Counts gather together if their scales are within this factor of the first one's.
constexpr double kWidestShare = 256;

// Lanes that keep all rows take three times the cache, which only a large matrix repays.
int64_t count_lanes(int64_t num_tags, const Sequences& share, bool keeps_all_rows) {
  return group_size(keeps_all_rows ? num_tags / 3 : num_tags, share);
}

void exp_in_place(float* values, int64_t count) {
  constexpr int lanes = kLanes<float>;
  in_groups<4>(count / lanes, [&](int64_t first, auto size) SEQLABEL_LAMBDA {
    constexpr int N = size;
    Floats group[N];
    unrolled<N>([&](int n) SEQLABEL_LAMBDA { group[n] = load(values + (first + n) * lanes); });
    exp_each(group);
    unrolled<N>([&](int n) SEQLABEL_LAMBDA { store(values + (first + n) * lanes, group[n]); });
  });
}

// From a[t-1] @ M to a[t], for N lanes. An error in c is harmless: all else uses the same c.
template <class Width, int N, int Vectors>
SEQLABEL_INLINE void absorb(const Width& width, ResultRows<N, Vectors>& u, const Lane* lanes,
                            int64_t t) {
  const int64_t row = t * width.pitch();
  Floats sums[N] = {};
  width.each([&](int64_t j) SEQLABEL_LAMBDA {
    unrolled<N>([&](int n) SEQLABEL_LAMBDA {
      u(n, j) *= load(lanes[n].factors + row + j);
      sums[n] = Vectors && j == 0 ? u(n, j) : sums[n] + u(n, j);
    });
  });
  reduce_each(sums, Add{}, Reciprocal{});
  unrolled<N>([&](int n) SEQLABEL_LAMBDA {
    float* alpha = lanes[n].alpha + row;
    width.each([&](int64_t j) SEQLABEL_LAMBDA { store(alpha + j, u(n, j) * sums[n]); });
    lanes[n].inverses[t] = sums[n][0];
  });
}

// Divides b by sum(a * b), which is 1 but for rounding, so that no error builds up.
template <class Width, int N, int Vectors>
SEQLABEL_INLINE void correct(const Width& width, ResultRows<N, Vectors>& b, const Lane* lanes,
                             int64_t row) {
  RowSum<float> products[N];
  width.each([&](int64_t j) SEQLABEL_LAMBDA {
    unrolled<N>([&](int n) SEQLABEL_LAMBDA {
      products[n].add(j, load(lanes[n].alpha + row + j) * b(n, j));
    });
  });
  Floats sums[N];
  unrolled<N>([&](int n) SEQLABEL_LAMBDA { sums[n] = products[n].lanes(); });
  reduce_each(sums, Add{}, Reciprocal{});
  width.each([&](int64_t j) SEQLABEL_LAMBDA {
    unrolled<N>([&](int n) SEQLABEL_LAMBDA { b(n, j) *= sums[n]; });
  });
}

// From b[t] to the marginals and w[t], for N lanes.
template <class Width, int N, int Vectors>
SEQLABEL_INLINE void emit(const Width& width, ResultRows<N, Vectors>& b, Lane* lanes, int64_t t,
                          int64_t out_stride) {
  const int64_t row = t * width.pitch();
  if (t % kStepsPerCorrection == 0) correct(width, b, lanes, row);
  unrolled<N>([&](int n) SEQLABEL_LAMBDA {
    Lane& lane = lanes[n];
    const Floats floor = splat(lane.floor), inverse = splat(lane.inverses[t]);
    const float* factors = lane.factors + row;
    float* ahead = lane.ahead + row;
    Floats risk = lane.risk;
    width.each([&](int64_t j) SEQLABEL_LAMBDA {
      const Floats bound = (b(n, j) + floor) * inverse;
      store(ahead + j, load(factors + j) * bound);
      risk += bound;
    });
    lane.risk = risk;
  });
  if (lanes->beta) {
    unrolled<N>([&](int n) SEQLABEL_LAMBDA {
      float* beta = lanes[n].beta + row;
      width.each([&](int64_t j) SEQLABEL_LAMBDA { store(beta + j, b(n, j)); });
    });
  }
  if (!lanes->gradient) return;
  unrolled<N>([&](int n) SEQLABEL_LAMBDA {
    const Lane& lane = lanes[n];
    const DenseRow<float, Native<float>> out{lane.gradient + lane.positions[t] * out_stride};
    const float *alpha = lane.alpha + row, scale = lane.scale;
    width.each_part([&](int64_t j, const auto& part)
                        SEQLABEL_LAMBDA { out.write(j, part, load(alpha + j) * b(n, j) * scale); });
  });
}

}  // namespace

Recursion::Recursion(const Factors& factors, const Sequences& share, bool keeps_all_rows,
                     Context& context)
    : factors(factors),
      size(count_lanes(factors.width.num_tags, share, keeps_all_rows)),
      span(odd_lines<float>(longest(share) * factors.width.pitch())),
      lanes(context.allocate<Lane>(size)),
      scratch(context.allocate<float>(size, factors.width.pitch())) {
  const int64_t inverses_span = odd_lines<float>(longest(share) + 1 + kLanes<double>);
  float *alpha = allocate_rows(context), *emissions = allocate_rows(context);
  float* ahead = keeps_all_rows ? allocate_rows(context) : emissions;
  float* beta = keeps_all_rows ? allocate_rows(context) : nullptr;
  float* inverses = context.allocate<float>(size, inverses_span);
  for (int64_t r = 0, first = 0; r < size; ++r, first += span) {
    lanes[r] = Lane{alpha + first, emissions + first, ahead + first, beta ? beta + first : nullptr,
                    inverses + r * inverses_span};
  }
}

double Recursion::read(const Chain& chain, const View<3>& candidates, const Sequence& sequence,
                       Lane& lane) const {
  const double subtracted =
      centre_emissions(chain.emissions, candidates, sequence, lane.factors, factors.width.pitch());
  if (factors.scores.undefined_for(sequence.length)) return kNan;
  return subtracted + factors.scores.offset(sequence.length);
}

void Recursion::exponentiate(const Sequence& sequence, Lane& lane, double strictness) const {
  const int64_t pitch = factors.width.pitch(), padded = factors.width.padded();
  const int64_t length = sequence.length;
  lane.floor = factors.floor(length) / strictness;
  lane.risk_limit = factors.risk_limit(length) / strictness;
  lane.risk = Floats{};
  // As one run of vectors where the rows have no gaps between them.
  if (pitch == padded) return exp_in_place(lane.factors, length * pitch);
  for (int64_t t = 0; t < length; ++t) exp_in_place(lane.factors + t * pitch, padded);
}

template <class Width>
void Recursion::forward(const Width width, const Sequences& group) const {
  const int64_t pitch = width.pitch();
  for (int64_t r = 0; r < group.count; ++r) {
    ResultRows<1, 0> first{lanes[r].alpha, 0};
    width.each([&](int64_t j) { first(0, j) = load(factors.start + j); });
    absorb(width, first, lanes + r, 0);
  }
  Product<float> step{{nullptr, span, 1}, factors.steps,  nullptr,       span,
                      group.count,        width.num_tags, width.padded()};
  for (int64_t t = 1; (step.rows = reaching(group, t, step.rows)) > 0; ++t) {
    step.left.data = lanes->alpha + (t - 1) * pitch;
    step.out = lanes->alpha + t * pitch;
    multiply_then(width, step, [&](int64_t r, auto& rows) SEQLABEL_LAMBDA {
      absorb(width, rows, lanes + r, t);
    });
  }
  for (int64_t r = 0; r < group.count; ++r) {
    const int64_t length = group[r].length;
    const float* last = lanes[r].alpha + (length - 1) * pitch;
    RowSum<float> sum;
    width.each([&](int64_t j) { sum.add(j, load(last + j) * load(factors.end + j)); });
    lanes[r].inverses[length] = 1 / reduce(sum.lanes(), Add{})[0];
  }
}

template <class Width>
void Recursion::backward(const Width width, const Sequences& group, int64_t out_stride) const {
  const int64_t pitch = width.pitch();
  Product<float> step{{nullptr, span, 1}, factors.steps_back, scratch, pitch, 0,
                      width.num_tags,     width.padded()};
  for (int64_t t = longest(group) - 1; t >= 0; --t) {
    step.left.data = lanes->ahead + (t + 1) * pitch;
    multiply_then(width, step, [&](int64_t r, auto& rows) SEQLABEL_LAMBDA {
      emit(width, rows, lanes + r, t, out_stride);
    });
    for (; step.rows < group.count && group[step.rows].length > t; ++step.rows) {
      Lane& joining = lanes[step.rows];
      const float inverse = joining.inverses[t + 1];
      ResultRows<1, 0> last{scratch, 0};
      width.each([&](int64_t j) { last(0, j) = load(factors.end + j) * inverse; });
      joining.risk = splat(inverse * (width.padded() / kLanes<float>));
      emit(width, last, &joining, t, out_stride);
    }
  }
}

void Recursion::forward(const Sequences& group) const {
  with_width<float>(factors.width.num_tags, [&](auto width) { forward(width, group); });
}

void Recursion::backward(const Sequences& group, int64_t out_stride) const {
  with_width<float>(factors.width.num_tags,
                    [&](auto width) { backward(width, group, out_stride); });
}

// One logarithm serves eight steps: so many inverses cannot overflow a double.
double Recursion::value_of(const Sequence& sequence, const Lane& lane) {
  constexpr int64_t lanes = kLanes<double>;
  const int64_t count = sequence.length + 1;
  const auto inverses = wide_row(lane.inverses);
  inverses.write(count, Whole{}, splat(1.0));
  Doubles total{};
  for (int64_t first = 0; first < count; first += 8 * lanes) {
    Doubles product = splat(1.0);
    for (int64_t t = first; t < lesser(count, first + 8 * lanes); t += lanes) {
      product *= inverses.read(t, Whole{});
    }
    total += log(product);
  }
  const double value = lane.offset - reduce(total, Add{})[0];
  const bool is_sound = __builtin_isfinite(value) && reduce(lane.risk, Add{})[0] <= lane.risk_limit;
  return is_sound ? value : kNan;
}

PairCounts::PairCounts(const Panels<float>& table, const Width<float>& width,
                       TaskGradients& gradients, Context& context)
    : table_(table), width_(width), gradients_(gradients) {
  if (!gradients.wants_parameters()) return;
  counts_ = context.allocate<float>(width.num_tags, width.padded());
  scaled_ = context.allocate<float>(kCountDepth, width.pitch());
}

void PairCounts::add(const float* before, const float* after, int64_t length, double scale) {
  if (!counts_ || scale == 0) return;
  const double ratio = __builtin_fabs(scale / unit_);
  if (!(ratio <= kWidestShare && ratio * kWidestShare >= 1)) flush();
  if (!pending_) unit_ = __builtin_isfinite(scale) ? scale : 1;
  const Width<float> width = width_;
  const int64_t pitch = width.pitch(), steps = length - 1;
  const float share = scale / unit_;
  // Pieces of equal depth, as each costs a pass over the counts.
  const int64_t pieces = (steps + kCountDepth - 1) / kCountDepth;
  for (int64_t piece = 0, t = 0; piece < pieces; ++piece) {
    const int64_t depth = (steps - t) / (pieces - piece);
    const float* left = before + t * pitch;
    if (share != 1) {
      float* scaled = scaled_;
      for (int64_t row = 0; row < depth * pitch; row += pitch) {
        width.each([&](int64_t j) { store(scaled + row + j, load(left + row + j) * share); });
      }
      left = scaled;
    }
    const Product<float> outer{
        {left, 1, pitch}, {after + (t + 1) * pitch, kPanelWidth<float>, pitch},
        counts_,          width.padded(),
        width.num_tags,   depth,
        width.padded()};
    if (!pending_) clear(counts_, width.num_tags * width.padded());
    multiply_add(outer, table_.nonzero());
    if (++pending_ == kCountsPerFlush) flush();
    t += depth;
  }
}

void PairCounts::flush() {
  if (!pending_) return;
  for (int64_t i = 0; i < width_.num_tags; ++i) {
    double* sums = gradients_.from(i);
    const auto counts = wide_row(counts_ + i * width_.padded());
    for (int64_t j = 0; j < width_.num_tags; j += kLanes<double>) {
      const Doubles factor = wide_row(table_.at(i, j)).read(0, Whole{}) * unit_;
      store(sums + j, load(sums + j) + counts.read(j, Whole{}) * factor);
    }
  }
  pending_ = 0;
}

}  // namespace seqlabel::SEQLABEL_ISA
