// Draws from the chain Q of markov.cuh. A team of lanes takes one draw of one sequence.
#include "../draw.cuh"
#include "markov.cuh"

namespace seqlabel::cuda {
namespace {

constexpr int kThreads = 64;  // few, so that a few draws still get several multiprocessors
constexpr int kTagsPerLane = 8;

// A team with no draw, or with a rejected sequence, comes along to the shuffles.
SEQLABEL_DEVICE void draw_path(const Scaled& scaled, const CrfSample& call, Team team, int64_t n,
                               int64_t b, bool wanted) {
  const Staged& staged = scaled.staged;
  const float* row = nullptr;  // of F. The first `ahead` has the start factors in it
  const int count = wanted ? staged.sequences[b].count : 0;
  const int steps = Team{kWarp}.reduce(count, Max());
#pragma unroll 1
  for (int t = team.rank(); wanted && t < staged.length; t += team.size) {
    if (staged.positions_of(b)[t].tag == kDropped) call.tags.at<int64_t>(n, b, t) = kIgnoredTag;
  }
  int next = count > 0 ? staged.list_of(b)[0].t : 0;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const bool counted = step < count;
    const int t = next;
    if (step + 1 < count) next = staged.list_of(b)[step + 1].t;
    const float uniform = static_cast<float>(call.uniforms.at<const double>(n, b, t));
    const float* ahead = scaled.after() + staged.emissions_of(b) + staged.cell(t, 0);
    const int tag = draw(team, counted ? staged.num_tags : 0, uniform,
                         [&](int j) { return row ? row[j] * ahead[j] : ahead[j]; });
    if (counted) row = staged.narrow.by_row + staged.cell(tag, 0);
    if (counted && team.rank() == 0) call.tags.at<int64_t>(n, b, t) = tag;
  }
}

__global__ void __launch_bounds__(kThreads)
    draws_kernel(const __grid_constant__ Scaled scaled, const __grid_constant__ CrfSample call,
                 Team team) {
  const int64_t draws = call.tags.shape[0], count = draws * scaled.staged.batch_size;
  for (int64_t first = blockIdx.x * team.per_block(); first < count;
       first += gridDim.x * team.per_block()) {
    const int64_t mine = first + team.index_in_block(), index = min(mine, count - 1);
    const int64_t b = index / draws;
    const bool wanted = mine < count && scaled.staged.verdicts[b].route == Route::scaled;
    draw_path(scaled, call, team, index - b * draws, b, wanted);
  }
}

}  // namespace

void draw_paths(const Scaled& scaled, const CrfSample& call, Context& context) {
  const Team team = lanes_for(scaled.staged.num_tags, kTagsPerLane);
  const int64_t count = call.tags.shape[0] * scaled.staged.batch_size;
  launch(context, draws_kernel, blocks_for(divide_up(count, kThreads / team.size)), kThreads,
         scaled, call, team);
}

}  // namespace seqlabel::cuda
