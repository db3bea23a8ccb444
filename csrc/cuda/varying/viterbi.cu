// Viterbi over transitions for each position. It stores scores, and finds each predecessor again.
#include "../chain/best.cuh"
#include "../kernels.cuh"
#include "sweep.cuh"

namespace seqlabel::cuda {
namespace {

// By one warp. Gives the path's score.
SEQLABEL_DEVICE double trace_back(const Varying& chain, int64_t b, Extent extent, double* table,
                                  const View<2>& tags) {
  const Staged& staged = chain.staged;
  double total = 0;
  int after = -1, tag = 0;
  const auto onward = [&](int i) {
    return after < 0 ? staged.parameter(staged.end_row(), i) : chain.score(b, after, i, tag);
  };
  for (int t = extent.last; t >= 0; after = t, t = staged.position_before(b, t)) {
    Best<double> best = {-kInfinity, 0};
#pragma unroll 1
    for (int i = threadIdx.x; i < staged.num_tags; i += kWarp) {
      best.offer(chain.row(table, b, t)[i] + onward(i), i);
    }
    const int found = best.across({kWarp}).index;
    total += onward(found) + staged.emission(b, t, found);
    tag = found;
    if (threadIdx.x == 0) tags.at<int64_t>(b, t) = tag;
  }
  return total + staged.parameter(staged.start_row(), tag);
}

__global__ void __launch_bounds__(kSweepThreads, 1)
    varying_viterbi_kernel(const __grid_constant__ Varying chain, double* table, const View<2> tags,
                           const View<1> scores) {
  const Staged& staged = chain.staged;
  for (int64_t b = blockIdx.x; b < staged.batch_size; b += gridDim.x) {
    const Extent extent = staged.survey(b, whole_block());
    double score = extent.empty() ? 0 : chain.sweep<false>(b, extent, true, table);
    const bool exists = !extent.empty() && score > -kInfinity;
    for (int t = threadIdx.x; t < staged.length; t += blockDim.x) {
      const bool dropped = staged.positions_of(b)[t].tag == kDropped;
      if (dropped || !exists) tags.at<int64_t>(b, t) = dropped ? kIgnoredTag : 0;
    }
    if (exists && threadIdx.x < kWarp) score = trace_back(chain, b, extent, table, tags);
    if (scores && threadIdx.x == 0) store(score, scores, b);
  }
}

}  // namespace

void varying_viterbi(const VaryingViterbi& call, Context& context) {
  Varying chain(call.viterbi.chain, call.transitions);
  double* table = chain.stage_with_table(context);
  launch(context, varying_viterbi_kernel, blocks_for(chain.staged.batch_size), chain.threads(),
         chain, table, call.viterbi.tags, call.viterbi.scores);
}

}  // namespace seqlabel::cuda
