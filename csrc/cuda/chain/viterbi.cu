// The best path in float32, with its backtrace and its score in the same launch.
//
//   v[t][j] = x[t][j] + max over i of (v[t-1][i] + A[i][j]) - max v[t-1]
//
// The best i at the nth counted position overwrites the staged x[n][j], which is done with by then.
// The path takes the place of the list's gold tags, and its score is summed afresh in float64.
// Chains in float64, or too wide for any layout, take the top-k kernel.
#include "../kernels.cuh"
#include "layouts/layouts.cuh"

namespace seqlabel::cuda {
namespace {

constexpr int kChunk = 4096;  // pointers that the backtrace brings into shared memory at a time

struct Decoding {
  Staged staged;
  View<2> tags;
  View<1> scores;
  Grid grid;

  SEQLABEL_DEVICE float* pointers_of(int64_t b) const {
    return staged.emissions + staged.emissions_of(b);
  }
};

// Scores the path that the list now holds, and writes the tags. Holds a barrier.
SEQLABEL_DEVICE void finish(const Decoding& decoding, int64_t b, Extent extent, Team team) {
  const Staged& staged = decoding.staged;
  const int count = staged.sequences[b].count;
  team.sync();
  double score = extent.undefined ? kNan : 0;
#pragma unroll 1
  for (int n = team.rank(); n < count && !extent.undefined; n += team.size) {
    const auto [t, tag] = staged.list_of(b)[n];
    score += staged.emission(b, t, tag) + staged.parameter(staged.gold_row(b, n), tag);
    if (n == count - 1) score += staged.parameter(staged.end_row(), tag);
  }
  score = team.reduce(score, Sum());
  if (decoding.scores && team.rank() == 0) store(score, decoding.scores, b);
#pragma unroll 1
  for (int t = team.rank(); t < staged.length; t += team.size) {
    if (staged.positions_of(b)[t].tag == kDropped) decoding.tags.at<int64_t>(b, t) = kIgnoredTag;
    if (t >= count) continue;
    const Counted counted = staged.list_of(b)[t];
    decoding.tags.at<int64_t>(b, counted.t) = isfinite(score) ? counted.tag : 0;
  }
}

// Gives the score of the best path that ends in this tag.
template <class Layout>
SEQLABEL_DEVICE float forward(const Decoding& decoding, Layout& layout) {
  const Staged& staged = layout.staged;
  layout.load(staged.narrow.forwards);
  float* pointers = decoding.pointers_of(layout.b) + layout.j;
  Best<float> into = {layout.edge(staged.start_row(), -kInfinity), staged.start_row()};
  float score = -kInfinity;
  const auto step = [&](Visit at, float emission) {
    const float reached = into.score + emission;
    const Contested next = layout.contest(reached);
    if (!at.counted) return;
    if (layout.active()) *pointers = static_cast<float>(into.index);
    pointers += staged.num_tags;
    score = reached;
    into = {next.best.score - shift_for(next.top), next.best.index};
  };
  layout.template walk<Way::forwards>(step, staged.emissions);
  return score + layout.edge(staged.end_row());
}

// One thread follows the pointers, which is quick only from shared memory.
template <int Width>
SEQLABEL_DEVICE void backtrace(const Registers<Width>& layout, const Decoding& decoding, int tag) {
  __shared__ int16_t chunk[kChunk];
  const Staged& staged = decoding.staged;
  const int num_tags = staged.num_tags, positions = kChunk / num_tags;
  Counted* const list = staged.list_of(layout.b);
  for (int last = staged.sequences[layout.b].count - 1; last >= 0; last -= positions) {
    const int first = max(0, last + 1 - positions);
    const float* pointers = decoding.pointers_of(layout.b) + staged.cell(first, 0);
    __syncthreads();
#pragma unroll 8
    for (int i = threadIdx.x; i < (last + 1 - first) * num_tags; i += blockDim.x) {
      chunk[i] = static_cast<int16_t>(pointers[i]);
    }
    __syncthreads();
    if (threadIdx.x != 0) continue;
#pragma unroll 4
    for (int n = last; n >= first; --n) {
      list[n].tag = tag;
      tag = chunk[(n - first) * num_tags + tag];
    }
  }
}

// Here a row of pointers takes longer to bring in than the one that is needed.
SEQLABEL_DEVICE void backtrace(const Spread& layout, const Decoding& decoding, int tag) {
  const Staged& staged = decoding.staged;
#pragma unroll 1
  for (int n = staged.sequences[layout.b].count - 1; n >= 0 && layout.j == 0; --n) {
    staged.list_of(layout.b)[n].tag = tag;
    tag = static_cast<int>(decoding.pointers_of(layout.b)[staged.cell(n, tag)]);
  }
}

template <class Layout>
__global__ void __launch_bounds__(Layout::kThreads, Layout::kResident)
    viterbi_kernel(const __grid_constant__ Decoding decoding) {
  const Staged& staged = decoding.staged;
  Layout layout(staged, decoding.grid);
  layout.each_sequence([&] {
    float score;
    layout.fitted([&](auto& fitted) { score = forward(decoding, fitted); });
    const float top = layout.fold(score, Max());
    const float tag = layout.fold(float(score == top ? layout.j : staged.num_tags - 1), Min());
    if (!layout.leads()) return;
    const Extent extent = staged.survey(layout.b, layout.team());
    if (!extent.undefined) backtrace(layout, decoding, static_cast<int>(tag));
    finish(decoding, layout.b, extent, layout.team());
  });
}

template <int Rank>
View<Rank + 1> with_leading_axis(const View<Rank>& view) {
  View<Rank + 1> wider = {view.data, view.dtype, {1}, {0}};
  std::copy_n(view.shape, Rank, wider.shape + 1);
  std::copy_n(view.strides, Rank, wider.strides + 1);
  return wider;
}

}  // namespace

void crf_viterbi(const CrfViterbi& call, Context& context) {
  if (call.chain.is_float64() || !fits_a_layout(call.chain.num_tags(), context)) {
    const CrfTopk best = {call.chain, with_leading_axis(call.tags), with_leading_axis(call.scores)};
    return best_paths(best, 0, context);
  }
  Workspace workspace;
  Decoding decoding = {Staged(call.chain), call.tags, call.scores};
  Staged& staged = decoding.staged;
  staged.reserve(Needs::narrow_scores, workspace);
  workspace.reserve(staged.emissions, staged.batch_size, staged.length, staged.num_tags);
  reserve_grid(decoding.grid, staged, context, workspace);
  workspace.allocate(context);

  staged.fill(context);
  launch_in_layout(context, staged, decoding.grid, SEQLABEL_FOR_LAYOUT(viterbi_kernel), decoding);
}

}  // namespace seqlabel::cuda
