// Fills a Staged batch: the first blocks take the parameters, the next list the sequences'
// counted positions, and the rest take the emissions.
#include "stage.cuh"

namespace seqlabel::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
constexpr int kMostRowBlocks = 1024;  // fills the largest cards
constexpr int kMostListBlocks = 128;  // so that a warp soon adds up `tokens`
constexpr int kInFlight = 4;          // loads that a lane starts before it needs the first
constexpr int kMostTags = 1 << 24;    // float32 holds every tag up to here

SEQLABEL_DEVICE void put(const Staged& staged, const Table& table, int row, int tag, double value,
                         float padding) {
  if (!table.by_row) return;
  const int num_tags = staged.num_tags, size = staged.padded_tags;
  if (row < staged.table_rows() && tag < num_tags) table.by_row[staged.cell(row, tag)] = value;
  if (row >= size) return;
  const float entry = row < num_tags && tag < num_tags ? static_cast<float>(value) : padding;
  table.forwards[int64_t{row / 4} * size + tag].at[row % 4] = entry;
  table.backwards[int64_t{tag / 4} * size + row].at[tag % 4] = entry;
}

// The rows that are written, which with packed tables include their padding.
SEQLABEL_INLINE int rows_to_stage(const Staged& staged) {
  const bool pads = staged.narrow.by_row && staged.padded_tags > staged.table_rows();
  return pads ? staged.padded_tags : staged.table_rows();
}

SEQLABEL_DEVICE void stage_parameters(const Staged& staged, int row) {
  const Team warp = {kWarp};
  const int num_tags = row < staged.table_rows() ? staged.num_tags : 0;
  Range range = {kInfinity, -kInfinity};
#pragma unroll 1
  for (int tag = warp.rank(); tag < num_tags; tag += kWarp) {
    const double parameter = nan_if_infinite(read_parameter(staged, row, tag));
    staged.parameters[staged.cell(row, tag)] = parameter;
    range = {min(range.low, parameter), MaxOrNan()(range.high, parameter)};
  }
  if (num_tags > 0) {
    range = {warp.reduce(range.low, Min()), warp.reduce(range.high, MaxOrNan())};
    if (warp.rank() == 0) staged.ranges[row] = range;
  }
#pragma unroll 1
  for (int tag = warp.rank(); tag < staged.padded_tags; tag += kWarp) {
    const double parameter = tag < num_tags ? staged.parameter(row, tag) : 0;
    if (staged.needs == Needs::narrow_scores) {
      put(staged, staged.narrow, row, tag, parameter * kHeadroom, -kInfinity);
    }
    if (!staged.factors.by_row) continue;
    const double relative = parameter - shift_for(range.high);
    const double factor = tag < num_tags ? exp(relative) : 0;
    put(staged, staged.narrow, row, tag, factor, 0);
    put(staged, staged.scores, row, tag, parameter, -kInfinity);
    const bool gains = factor != 0 && row < staged.num_tags;
    const double gain = gains ? load_or(-relative, staged.given_gains.pairs, row, tag) : 0;
    put(staged, staged.pair_gains, row, tag, gains ? factor * gain : 0, 0);
    if (tag >= num_tags) continue;
    staged.factors.by_row[staged.cell(row, tag)] = factor;
    staged.factors.by_column[staged.transposed_cell(row, tag)] = factor;
  }
}

// By one warp. Gives what this lane's positions add to the divisor of `token_mean`.
SEQLABEL_DEVICE double list_sequence(const Staged& staged, int64_t b) {
  const int lane = threadIdx.x % kWarp;
  Sequence sequence = {0, staged.length, -1};
  double tokens = 0;
#pragma unroll 1
  for (int first = 0; first < staged.length; first += kInFlight * kWarp) {
    int tags[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      tags[i] = tag_at(staged, b, min(first + i * kWarp + lane, staged.length - 1));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int t = first + i * kWarp + lane;
      const bool counted = t < staged.length && tags[i] != kDropped;
      const unsigned lanes = __ballot_sync(kAllLanes, counted);
      if (counted) {
        const int n = sequence.count + __popc(lanes & ((1u << lane) - 1));
        staged.list_of(b)[n] = {t, max(tags[i], 0)};
        tokens += tags[i] == kBadTag ? 1 : load_or(1.0, staged.weight, tags[i]);
      }
      if (lanes == 0) continue;
      if (sequence.count == 0) sequence.first = t - lane + __ffs(lanes) - 1;
      sequence.last = t - lane + kWarp - 1 - __clz(lanes);
      sequence.count += __popc(lanes);
    }
  }
  if (lane == 0) staged.sequences[b] = sequence;
  return tokens;
}

// A team's share of the emissions at one position.
template <class Stored>
class Row {
 public:
  using Real = RealOf<Stored>;

  SEQLABEL_DEVICE Row(const Staged& staged, Team team, int64_t b, int t)
      : staged_(staged), team_(team), b_(b), t_(t) {}

  SEQLABEL_DEVICE Real operator[](int tag) const {
    const Real score = Real(staged_.chain.emissions.at<const Stored>(b_, t_, tag));
    return permits(staged_.candidates, b_, t_, tag) ? score : -kInfinity;
  }

  // visit(tag, score) for this lane's tags below `count`.
  template <class Visit>
  SEQLABEL_DEVICE void each(int count, Visit visit) const {
#pragma unroll 1
    for (int first = team_.rank(); first < count; first += kInFlight * team_.size) {
      Real scores[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        scores[i] = (*this)[min(first + i * team_.size, count - 1)];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * team_.size < count) visit(first + i * team_.size, scores[i]);
      }
    }
  }

 private:
  const Staged& staged_;
  const Team team_;
  const int64_t b_;
  const int t_;
};

// A team past the last position comes along to the reduction.
template <class Stored>
SEQLABEL_DEVICE void stage_position(const Staged& staged, Team team, int64_t index) {
  using Real = RealOf<Stored>;
  const bool exists = index < staged.batch_size * staged.length;
  const int64_t b = index / staged.length;
  const int t = static_cast<int>(index - b * staged.length);
  const int gold = exists ? tag_at(staged, b, t) : kDropped;
  const int count = gold == kDropped ? 0 : staged.num_tags;
  const Row<Stored> row(staged, team, b, t);

  Real high = -kInfinity;
  row.each(count, [&](int, Real score) { high = MaxOrNan()(high, score); });
  const Real shift = shift_for(nan_if_infinite(team.reduce(high, MaxOrNan())));
  if (!exists) return;
  if (team.rank() == 0) {
    staged.positions[index] = gold == kDropped  ? Position()
                              : gold == kBadTag ? Position{0, 0, kNan}
                                                : Position{gold, float(row[gold] - shift), shift};
  }
  const int64_t here = staged.emissions_of(b) + staged.cell(t, 0);
  row.each(staged.emissions ? count : 0, [&](int tag, Real score) {
    staged.emissions[here + tag] = staged.needs == Needs::narrow_scores
                                       ? float(score * kHeadroom - shift * kHeadroom)
                                       : expf(float(score - shift));
  });
  if (count ? !staged.gains || !staged.given_gains.tags : !staged.gradient) return;
#pragma unroll 1
  for (int tag = team.rank(); tag < staged.num_tags; tag += team.size) {
    if (count) staged.gains[here + tag] = load<float>(staged.given_gains.tags, b, t, tag);
    if (!count) store(0, staged.gradient, b, t, tag);
  }
}

template <class Stored>
__global__ void __launch_bounds__(kThreads, 4)
    stage_kernel(const __grid_constant__ Staged staged, Team team, int table_blocks) {
  const int warp = threadIdx.x / kWarp, list = int(blockIdx.x) - table_blocks;
  if (list < 0) {
    const int row = blockIdx.x * kWarps + warp;
    if (row < rows_to_stage(staged)) stage_parameters(staged, row);
  } else if (list < staged.list_blocks) {
    double tokens = 0;
    for (int64_t b = list * kWarps + warp; b < staged.batch_size;
         b += staged.list_blocks * kWarps) {
      tokens += list_sequence(staged, b);
    }
    tokens = Team{kThreads}.reduce(tokens, Sum());
    if (threadIdx.x == 0) staged.tokens[list] = tokens;
  } else {
    const int others = table_blocks + staged.list_blocks, per_block = team.per_block();
    for (int64_t first = (blockIdx.x - others) * per_block;
         first < staged.batch_size * staged.length; first += (gridDim.x - others) * per_block) {
      stage_position<Stored>(staged, team, first + team.index_in_block());
    }
  }
}

int round_up(int count, int size) { return (count + size - 1) / size * size; }

}  // namespace

Staged::Staged(const Chain& chain)
    : chain(chain),
      batch_size(chain.batch_size()),
      length(at_most(chain.padded_length(), kLargestIndex, "positions a sequence")),
      num_tags(at_most(chain.num_tags(), kMostTags, "tags")),
      padded_tags(round_up(num_tags, num_tags <= kMostInBlock ? kWarp : kWidest)),
      pitch(int64_t{length} * num_tags),
      row_bytes(num_tags * sizeof(float)),
      list_blocks(blocks_for(divide_up(batch_size, kWarps), kMostListBlocks)) {}

void Staged::reserve(Needs wanted, Workspace& workspace) {
  needs = wanted;
  workspace.reserve(positions, batch_size, length);
  workspace.reserve(lists, batch_size, length);
  workspace.reserve(sequences, batch_size);
  workspace.reserve(tokens, list_blocks);
  workspace.reserve(parameters, table_rows(), num_tags);
  workspace.reserve(ranges, table_rows());
  if (needs == Needs::factors || needs == Needs::narrow_factors) {
    workspace.reserve(factors.by_row, table_rows(), num_tags);
    workspace.reserve(factors.by_column, num_tags, table_rows());
  }
  if (needs == Needs::narrow_factors || needs == Needs::narrow_scores) reserve(narrow, workspace);
}

void Staged::reserve(Table& table, Workspace& workspace) const {
  workspace.reserve(table.by_row, table_rows(), num_tags);
  workspace.reserve(table.forwards, padded_tags / 4, padded_tags);
  workspace.reserve(table.backwards, padded_tags / 4, padded_tags);
}

void Staged::fill(Context& context) const {
  const Team team = lanes_for(num_tags, kInFlight);
  const int table_blocks = static_cast<int>(divide_up(rows_to_stage(*this), kWarps));
  const int row_blocks =
      blocks_for(divide_up(batch_size * length, kThreads / team.size), kMostRowBlocks);
  const auto kernel =
      for_dtype(chain.emissions.dtype, [](auto x) { return &stage_kernel<decltype(x)>; });
  launch(context, kernel, table_blocks + list_blocks + row_blocks, kThreads, *this, team,
         table_blocks);
}

}  // namespace seqlabel::cuda
