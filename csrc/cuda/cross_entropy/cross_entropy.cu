// Cross-entropy in one sweep over the logits each way.
//
//   forward:   top = max x;  sum = sum of exp(x - top), both kept up as the sweep goes
//   backward:  (a + e / K * sum of weight) * exp(x - top) / sum - a * onehot(y) - e / K * weight,
//              with a = (1 - e) * weight[y]
//
// With an early gradient the two sweeps of a row follow one another, and the second finds the row
// in the cache. That passes over memory twice in all, and not three times.
//
// A team of 4 to 32 lanes takes a short row, and a whole block a long one. Where the rows lie side
// by side in memory, as in PyTorch's (N, K, T), neighbouring threads take neighbouring rows
// instead.
#include <type_traits>

#include "../collectives.cuh"
#include "../kernels.cuh"
#include "../launch.cuh"

namespace seqlabel::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLogitsPerLane = 8;      // enough work to outweigh a team's shuffles
constexpr int kLongRow = 2048;         // from here a block has a 16-byte load for every thread
constexpr int kPackedRow = 64;         // in a shorter row the unaligned ends outweigh the packs
constexpr int kPackBytes = 16;         // the widest load
constexpr float kShrink = 0x1p-32f;    // makes up for any count of tags
constexpr int kLeastPlanarRows = 8;    // to a block: in float32, a whole sector of memory
constexpr int kBusyThreads = 1 << 17;  // enough to keep the largest cards' memory busy

// To reach memory speed, a multiprocessor of an H100 must keep some 20 KB of loads in flight. Three
// blocks with four packs a thread have 48 KB; float64 needs the registers of the third.
constexpr int kPacksInFlight = 4;
template <class Stored>
constexpr int kResident = std::is_same_v<Stored, double> ? 2 : 3;

// For an early gradient, the rows that are under way must fit the L2 cache. So a multiprocessor's
// threads make as many blocks as have rows within this size, and at least one.
constexpr int kBytesUnderWay = 128 << 10;
constexpr int kMostThreads = kThreads * kResident<float>;

template <class Stored, int Size>
struct alignas(sizeof(Stored) * Size) Pack {
  static constexpr int kSize = Size;
  Stored at[Size];

  static SEQLABEL_DEVICE Pack from(uint4 words) {
    Pack pack;
    memcpy(static_cast<void*>(&pack), &words, sizeof pack);
    return pack;
  }

  SEQLABEL_DEVICE uint4 words() const {
    uint4 all;
    memcpy(&all, this, sizeof all);
    return all;
  }
};

// The fast form errs by about |x| ulp, which is nothing beside a sum of at least 1. The exact one
// could not keep up with half-precision logits at memory speed. Unlike __expf, it also spends
// nothing on results below 2^-126, which become 0.
SEQLABEL_DEVICE float exponential(float x) {
#ifdef __CUDA_ARCH__
  constexpr float kLog2E = 1.442695041f;
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * kLog2E));
  return power;
#else
  const float power = __expf(x);
  return power < std::numeric_limits<float>::min() ? 0 : power;
#endif
}
SEQLABEL_DEVICE double exponential(double x) { return exp(x); }

// The threads of a block that share a row: neighbours, as in Team, or else evenly spaced.
struct RowTeam {
  int size;
  int spacing;  // between its threads

  SEQLABEL_INLINE int per_block() const { return size < kThreads ? kThreads / size : 1; }
  SEQLABEL_DEVICE int rank() const { return threadIdx.x / spacing % size; }
  SEQLABEL_DEVICE int index_in_block() const {
    return spacing == 1 ? threadIdx.x / size : threadIdx.x % spacing;
  }

  // All threads of the block must call it.
  template <class T, class Operation>
  SEQLABEL_DEVICE T reduce(T value, Operation operation) const {
    __shared__ T values[kThreads];
    if (spacing == 1 && size > kWarp) {  // a block: shuffles join its warps too, as it has many
      const int lane = threadIdx.x % kWarp;
      value = Team{kWarp}.reduce(value, operation);
      __syncthreads();
      if (lane == 0) values[threadIdx.x / kWarp] = value;
      __syncthreads();
      return Team{kWarp}.reduce(lane < size / kWarp ? values[lane] : T(Operation::kNeutral),
                                operation);
    }
    if (spacing == 1 || size == 1) return Team{size}.reduce(value, operation);
    __syncthreads();
    values[threadIdx.x] = value;
    __syncthreads();
    // In a tree, for the roundings of a sum.
#pragma unroll 1
    for (int gap = kThreads / 2; gap >= spacing; gap /= 2) {
      const int i = threadIdx.x;
      if (i < gap) values[i] = operation(values[i], values[i + gap]);
      __syncthreads();
    }
    return values[index_in_block()];
  }
};

template <class Stored>
struct Row {
  const Stored* logits = nullptr;
  int64_t b = 0, t = 0, tag = 0;
  bool counted = false, valid = false;

  SEQLABEL_DEVICE Row(const Rows& rows, int64_t index) {
    if (index >= rows.count()) return;
    b = index / rows.logits.shape[1];
    t = index - b * rows.logits.shape[1];
    logits = &rows.logits.at<const Stored>(b, t);
    tag = rows.tags.at<const int64_t>(b, t);
    counted = permits(rows.mask, b, t) && tag != rows.ignore_index;
    valid = counted && tag >= 0 && tag < rows.num_tags();
  }
};

SEQLABEL_DEVICE int misalignment(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kPackBytes;
}

// Where a sweep puts what its visitor leaves in each pack.
template <class Stored>
struct Output {
  Stored* row;
  int64_t stride;
};

// The 16 bytes that begin `skew` bytes into two neighbouring packs. The skew is even.
SEQLABEL_DEVICE uint4 straddling(uint4 low, uint4 high, int skew) {
  unsigned words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  for (int i = 0; i < 6; ++i) words[i] = skew & 8 ? words[i + 2] : words[i];
  for (int i = 0; i < 5; ++i) words[i] = skew & 4 ? words[i + 1] : words[i];
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], skew % 4 * 8);
  return {words[0], words[1], words[2], words[3]};
}

// Calls visit(i, words) for this thread's share of `count` packs, several of which load at once.
// They stay plain words, or the compiler takes half-precision packs apart and joins them again.
template <bool Skewed, class Visit>
SEQLABEL_DEVICE void load_packs(const void* start, int count, RowTeam team, Visit visit) {
  constexpr int kLoads = Skewed ? 2 : 1, kPacks = kPacksInFlight / kLoads;
  const int skew = Skewed ? misalignment(start) : 0;
  const uint4* packs = reinterpret_cast<const uint4*>(static_cast<const char*>(start) - skew);
#pragma unroll 1
  for (int first = team.rank(); first < count; first += kPacks * team.size) {
    uint4 loaded[kPacks][kLoads] = {};
#pragma unroll
    for (int n = 0; n < kPacks; ++n) {
      const int i = first + n * team.size;
      for (int part = 0; part < kLoads && i < count; ++part) loaded[n][part] = packs[i + part];
    }
#pragma unroll
    for (int n = 0; n < kPacks; ++n) {
      const int i = first + n * team.size;
      if (i >= count) continue;
      visit(i, Skewed ? straddling(loaded[n][0], loaded[n][kLoads - 1], skew) : loaded[n][0]);
    }
  }
}

// Calls visit(k, pack) on this thread's share of a row. A pack is one load of 16 bytes, or two
// where the row and the output differ in alignment. In a row with gaps it is several, which fly
// together.
template <bool Writes, class Stored, class Visit>
SEQLABEL_DEVICE void sweep(const Rows& rows, const Stored* logits, Output<Stored> out, RowTeam team,
                           Visit visit) {
  using Wide = Pack<Stored, kPackBytes / sizeof(Stored)>;
  const int size = static_cast<int>(rows.num_tags());
  const int64_t stride = rows.logits.strides[2];
  const auto gather = [&](int k, auto pack) {
    for (int i = 0; i < pack.kSize; ++i) pack.at[i] = logits[(k + i) * stride];
    visit(k, pack);
    for (int i = 0; i < pack.kSize && Writes; ++i) out.row[(k + i) * out.stride] = pack.at[i];
  };
  int head = 0, packs = 0;
  const auto take = [&](int i, uint4 words) {
    Wide pack = Wide::from(words);
    visit(head + i * Wide::kSize, pack);
    // As a stream, which the cache gives up before any row of logits.
    if (Writes) __stcs(reinterpret_cast<uint4*>(out.row + head) + i, pack.words());
  };
  if (stride != 1) {
    packs = size / Wide::kSize;
#pragma unroll 1
    for (int i = team.rank(); i < packs; i += team.size) gather(i * Wide::kSize, Wide());
  } else if (size >= kPackedRow) {
    head = (kPackBytes - misalignment(Writes ? out.row : logits)) % kPackBytes / sizeof(Stored);
    packs = (size - head) / Wide::kSize;
    if (!Writes || misalignment(logits + head) == 0) {
      load_packs<false>(logits + head, packs, team, take);
    } else {  // with a pack to spare at either end, so that no load leaves the row
      head += Wide::kSize, packs -= 2;
      load_packs<true>(logits + head, packs, team, take);
    }
  }
  const int packed = packs * Wide::kSize;
#pragma unroll 1
  for (int i = team.rank(); i < size - packed; i += team.size) {
    gather(i < head ? i : i + packed, Pack<Stored, 1>());
  }
}

template <class Real>
struct Softmax {
  // Finite, so that a run of -inf leaves the sum at 0 and not NaN.
  static constexpr Real kLowest = std::numeric_limits<Real>::lowest();
  Real top = kLowest, sum = 0;
  Real rounded_off = 0;  // from the sum, or many small terms could vanish beside a large one

  SEQLABEL_DEVICE void raise(Real higher) {
    const Real factor = exponential(top - higher);
    sum *= factor, rounded_off *= factor;
    top = higher;
  }

  template <class Stored, int Size>
  SEQLABEL_DEVICE void add(const Pack<Stored, Size>& pack) {
    Real higher = top, part = 0;
    for (int i = 0; i < Size; ++i) higher = max(higher, Real(pack.at[i]));
    for (int i = 0; i < Size; ++i) part += exponential(Real(pack.at[i]) - higher);
    raise(higher);
    part += rounded_off;
    const Real total = sum + part;
    rounded_off = part - (total - sum), sum = total;
  }

  SEQLABEL_DEVICE void merge(RowTeam team) {
    raise(team.reduce(top, Max()));
    sum = team.reduce(sum, Sum());
  }
};

// The sum of all the weights, which only smoothing needs.
SEQLABEL_DEVICE double total_weight(const Rows& rows) {
  if (rows.label_smoothing == 0 || !rows.weight) return static_cast<double>(rows.num_tags());
  double total = 0;
#pragma unroll 1
  for (int64_t k = threadIdx.x; k < rows.num_tags(); k += blockDim.x) total += load(rows.weight, k);
  return whole_block().reduce(total, Sum());
}

struct Tally {
  double loss, weight;

  SEQLABEL_DEVICE void operator+=(const Tally& other) {
    loss += other.loss;
    weight += other.weight;
  }

  SEQLABEL_DEVICE Tally across_block() const {
    return {whole_block().reduce(loss, Sum()), whole_block().reduce(weight, Sum())};
  }
};

// Fills `softmax` and gives the row's loss, in the team's first thread. Teams with no counted row
// come along to the reductions.
template <class Stored, class Real>
SEQLABEL_DEVICE Tally row_loss(const Rows& rows, const Row<Stored>& row, double all_weights,
                               RowTeam team, Softmax<Real>& softmax) {
  const double smoothing = rows.label_smoothing;
  const Real gold = row.valid ? Real(row.logits[row.tag * rows.logits.strides[2]]) : 0;
  // Smoothing sums weight * (pivot - x): near the logits, so that a common offset cancels first.
  // The terms shrink by a power of two, which rounds nothing, so that their sum cannot overflow.
  const Real pivot = isfinite(gold) ? gold : 0, shrunk_pivot = pivot * kShrink;
  Real below_pivot = 0;
  if (row.valid) {
    sweep<false>(rows, row.logits, {}, team, [&](int k, const auto& pack) {
      softmax.add(pack);
      if (smoothing == 0) return;
      Real part = 0;
#pragma unroll
      for (int i = 0; i < pack.kSize; ++i) {
        part += load_or(Real(1), rows.weight, k + i) * (shrunk_pivot - Real(pack.at[i]) * kShrink);
      }
      below_pivot += part;
    });
  }
  softmax.merge(team);
  if (smoothing != 0) below_pivot = team.reduce(below_pivot, Sum());
  if (team.rank() != 0) return {0, 0};
  if (!row.valid) return row.counted ? Tally{kNan, 1} : Tally{0, 0};
  const double weight = load_or(1.0, rows.weight, row.tag);
  const double top = softmax.top, log_sum = log(softmax.sum);
  const double loss = weight * (top - gold + log_sum);
  if (smoothing == 0) return {loss, weight};
  const double uniform = all_weights * (top - pivot + log_sum) + below_pivot * (1.0 / kShrink);
  return {(1 - smoothing) * loss + smoothing / rows.num_tags() * uniform, weight};
}

// What the reduction multiplies by, given the sum of the counted rows' weights.
SEQLABEL_DEVICE double factor_for(Reduction reduction, double weight) {
  if (reduction == Reduction::token_mean && weight == 0) return 0;
  return reduction == Reduction::sum ? 1 : 1 / weight;
}

// The same ahead of the rows' losses. Each block reads all tags, which is little beside long rows.
template <class Stored>
SEQLABEL_DEVICE double early_factor(const Rows& rows) {
  double weight = 0;
#pragma unroll 1
  for (int64_t index = threadIdx.x; index < rows.count(); index += blockDim.x) {
    const Row<Stored> row(rows, index);
    weight += row.valid ? load_or(1.0, rows.weight, row.tag) : row.counted;
  }
  return factor_for(rows.reduction, whole_block().reduce(weight, Sum()));
}

SEQLABEL_DEVICE void write_reduced(const CrossEntropy& call, const Tally& tally) {
  const double factor = factor_for(call.rows.reduction, tally.weight);
  store(tally.loss * factor, call.result, 0);
  if (!call.early_gradient) store(factor, call.statistics, 2 * call.rows.count());
}

// Writes one number over a row, reading nothing.
template <class Stored>
SEQLABEL_DEVICE void fill(Output<Stored> out, int64_t size, RowTeam team, float value) {
  for (int64_t k = team.rank(); k < size; k += team.size) out.row[k * out.stride] = Stored(value);
}

// `upstream` is that of the row's loss.
template <class Stored, class Real>
SEQLABEL_DEVICE void row_gradient(const Rows& rows, const Row<Stored>& row, double all_weights,
                                  RowTeam team, const Softmax<Real>& softmax, Real upstream,
                                  const View<3>& out) {
  const Output<Stored> gradient = {&out.at<Stored>(row.b, row.t), out.strides[2]};
  if (!row.valid) return fill(gradient, rows.num_tags(), team, row.counted ? kNan : 0);
  const Real on_gold =
      upstream * Real(1 - rows.label_smoothing) * load_or(Real(1), rows.weight, row.tag);
  const Real on_all = upstream * Real(rows.label_smoothing) / Real(rows.num_tags());
  const Real scale = fma(on_all, Real(all_weights), on_gold) / softmax.sum;
  const bool weighted = rows.weight && rows.label_smoothing != 0;
  const Real on_each = weighted ? 0 : on_all;
  sweep<true>(rows, row.logits, gradient, team, [&](int k, auto& pack) {
    constexpr int kSize = sizeof pack / sizeof(Stored);
    Real values[kSize];
    for (int i = 0; i < kSize; ++i) {
      values[i] = scale * exponential(Real(pack.at[i]) - softmax.top) - on_each;
      if (i == static_cast<int>(row.tag) - k) values[i] -= on_gold;
    }
    if (weighted) {  // apart, so that the loop above has no branch
#pragma unroll
      for (int i = 0; i < kSize; ++i) values[i] -= on_all * load<Real>(rows.weight, k + i);
    }
    for (int i = 0; i < kSize; ++i) pack.at[i] = Stored(values[i]);
  });
}

// `tallies` is null when no second launch is needed: with one block, or without a reduction.
template <class Stored, bool Early>
__global__ void __launch_bounds__(Early ? kMostThreads : kThreads, Early ? 1 : kResident<Stored>)
    forward_kernel(const __grid_constant__ CrossEntropy call, RowTeam team, Tally* tallies) {
  using Real = RealOf<Stored>;
  const Rows& rows = call.rows;
  const double all_weights = total_weight(rows);
  const Real factor = Early ? Real(early_factor<Stored>(rows)) : 1;
  if ((Early || rows.reduction == Reduction::none) && blockIdx.x == 0 && threadIdx.x == 0) {
    store(factor, call.statistics, 2 * rows.count());
  }
  Tally tally = {0, 0};
  for (int64_t first = blockIdx.x * team.per_block(); first < rows.count();
       first += gridDim.x * team.per_block()) {
    const int64_t index = first + team.index_in_block();
    const Row<Stored> row(rows, index);
    Softmax<Real> softmax;
    const Tally part = row_loss(rows, row, all_weights, team, softmax);
    if (index >= rows.count()) continue;
    if (team.rank() == 0) {
      tally += part;
      store(row.valid ? softmax.top : 0, call.statistics, 2 * index);
      store(softmax.sum, call.statistics, 2 * index + 1);
      if (rows.reduction == Reduction::none) store(part.loss, call.result, index);
    }
    if (!Early) continue;
    const Real upstream = call.guess.at<const float>(0) * factor;
    row_gradient(rows, row, all_weights, team, softmax, upstream, call.early_gradient);
  }
  if (rows.reduction == Reduction::none) return;
  tally = tally.across_block();
  if (threadIdx.x != 0) return;
  if (tallies) {
    tallies[blockIdx.x] = tally;
  } else {
    write_reduced(call, tally);
  }
}

// A launch of its own. Leaving this to the last block to finish would take a counter, and so a
// launch to clear it: one kept between calls would be shared by streams.
__global__ void __launch_bounds__(kThreads)
    reduce_kernel(const __grid_constant__ CrossEntropy call, const Tally* tallies, int count) {
  Tally tally = {0, 0};
  for (int i = threadIdx.x; i < count; i += kThreads) tally += tallies[i];
  tally = tally.across_block();
  if (threadIdx.x == 0) write_reduced(call, tally);
}

template <class Stored>
__global__ void __launch_bounds__(kThreads, kResident<Stored>)
    backward_kernel(const __grid_constant__ CrossEntropyBackward call, RowTeam team) {
  using Real = RealOf<Stored>;
  const Rows& rows = call.rows;
  if (call.guess && load(call.upstream, 0) == load(call.guess, 0)) return;
  const double all_weights = total_weight(rows);
  for (int64_t index = blockIdx.x * team.per_block() + team.index_in_block(); index < rows.count();
       index += gridDim.x * team.per_block()) {
    const Real* statistics = static_cast<const Real*>(call.statistics.data);
    const Softmax<Real> softmax = {statistics[2 * index], statistics[2 * index + 1]};
    const Real upstream = load<Real>(call.upstream, rows.reduction == Reduction::none ? index : 0);
    row_gradient(rows, Row<Stored>(rows, index), all_weights, team, softmax,
                 upstream * statistics[2 * rows.count()], call.gradient);
  }
}

// Planar rows get a thread each, and more only while they are too few to fill the card.
RowTeam team_for(const Rows& rows) {
  const int64_t num_tags = rows.num_tags();
  if (!rows.is_planar() || rows.logits.shape[1] < kLeastPlanarRows) {
    return {num_tags >= kLongRow ? kThreads : lanes_for(num_tags, kLogitsPerLane).size, 1};
  }
  int size = 1;
  while (size < kThreads / kLeastPlanarRows && size * kLogitsPerLane < num_tags &&
         size * rows.count() < kBusyThreads) {
    size *= 2;
  }
  return {size, kThreads / size};
}

int blocks_for_rows(const Rows& rows) {
  return blocks_for(divide_up(rows.count(), team_for(rows).per_block()));
}

}  // namespace

void cross_entropy(const CrossEntropy& call, Context& context) {
  const Rows& rows = call.rows;
  RowTeam team = team_for(rows);
  int blocks = blocks_for_rows(rows), threads = kThreads;
  auto kernel =
      for_dtype(rows.logits.dtype, [](auto x) { return &forward_kernel<decltype(x), false>; });
  if (call.early_gradient) {
    const bool is_float = rows.logits.dtype == Dtype::float32;
    kernel = is_float ? forward_kernel<float, true> : forward_kernel<__nv_bfloat16, true>;
    const int64_t row_bytes = rows.num_tags() * size_of(rows.logits.dtype);
    threads = kMostThreads / blocks_for(kBytesUnderWay / row_bytes, kResident<float>);
    team = {threads, 1};
    blocks = blocks_for(rows.count(), multiprocessors(context) * kMostThreads / threads);
  }
  const bool reduce_later = blocks > 1 && rows.reduction != Reduction::none;
  Tally* tallies = reduce_later ? context.allocate<Tally>(blocks) : nullptr;
  launch(context, kernel, blocks, threads, call, team, tallies);
  if (reduce_later) launch(context, reduce_kernel, 1, kThreads, call, tallies, blocks);
}

void cross_entropy_backward(const CrossEntropyBackward& call, Context& context) {
  const auto kernel =
      for_dtype(call.rows.logits.dtype, [](auto x) { return &backward_kernel<decltype(x)>; });
  launch(context, kernel, blocks_for_rows(call.rows), kThreads, call, team_for(call.rows));
}

}  // namespace seqlabel::cuda
