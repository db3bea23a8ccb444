// Exact draws over transitions for each position: a backward sweep, and then a team for each draw.
#include "../chain/draw.cuh"
#include "../kernels.cuh"
#include "sweep.cuh"

namespace seqlabel::cuda {
namespace {

// A team past the last draw comes along to the shuffles.
SEQLABEL_DEVICE void draw_path(const Varying& chain, const CrfSample& call, double* table,
                               int64_t b, int64_t n) {
  const Staged& staged = chain.staged;
  const bool exists = n < call.tags.shape[0];
  const int count = exists ? staged.num_tags : 0;
  int tag = 0;
#pragma unroll 1
  for (int step = 0; step < staged.sequences[b].count; ++step) {
    const int t = staged.list_of(b)[step].t;
    const auto paths = [&](int j) {
      const double into =
          step == 0 ? staged.parameter(staged.start_row(), j) : chain.score(b, t, tag, j);
      return into + chain.row(table, b, t)[j];
    };
    const double peak = chain.combine<false>(chain.team, count, paths);
    const double uniform = exists ? call.uniforms.at<const double>(n, b, t) : 0;
    tag =
        draw(chain.team, count, uniform, [&](int j) { return chain.exponential(paths(j) - peak); });
    if (exists && chain.team.rank() == 0) call.tags.at<int64_t>(n, b, t) = tag;
  }
}

__global__ void __launch_bounds__(kSweepThreads, 1)
    varying_sample_kernel(const __grid_constant__ Varying chain,
                          const __grid_constant__ CrfSample call, double* table) {
  const Staged& staged = chain.staged;
  const int64_t draws = call.tags.shape[0];
  for (int64_t b = blockIdx.x; b < staged.batch_size; b += gridDim.x) {
    const Extent extent = staged.survey(b, whole_block());
    const bool exists = !extent.empty() && isfinite(chain.sweep<true>(b, extent, false, table));
    for (int64_t i = threadIdx.x; i < draws * staged.length; i += blockDim.x) {
      const int64_t n = i / staged.length, t = i - n * staged.length;
      if (exists && staged.positions_of(b)[t].tag != kDropped) continue;
      call.tags.at<int64_t>(n, b, t) = kIgnoredTag;
    }
    for (int64_t first = 0; first < draws && exists; first += chain.team.per_block()) {
      draw_path(chain, call, table, b, first + chain.team.index_in_block());
    }
  }
}

}  // namespace

void varying_sample(const VaryingSample& call, Context& context) {
  Varying chain(call.sample.chain, call.transitions);
  double* table = chain.stage_with_table(context);
  const int64_t teams = std::max<int64_t>(chain.staged.num_tags, call.sample.tags.shape[0]);
  launch(context, varying_sample_kernel, blocks_for(chain.staged.batch_size),
         threads_for(teams * chain.team.size, kSweepThreads), chain, call.sample, table);
}

}  // namespace seqlabel::cuda
