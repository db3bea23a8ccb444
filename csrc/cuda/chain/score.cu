// The score of given tags, straight from the inputs: a block a sequence, and a thread a position.
#include "../kernels.cuh"
#include "stage.cuh"

namespace seqlabel::cuda {
namespace {

constexpr int kMostThreads = 256;

// Of the step into the counted position t.
SEQLABEL_DEVICE double step_score(const Staged& staged, const View<4>& transitions, int64_t b,
                                  int t, int tag) {
  int before = t, row = kDropped;
  while (row == kDropped && before > 0) row = tag_at(staged, b, --before);
  if (tag == kBadTag || row == kBadTag) return kNan;
  double move = read_parameter(staged, row == kDropped ? staged.start_row() : row, tag);
  if (transitions && row != kDropped && move == 0) move = load(transitions, b, t - 1, row, tag);
  return nan_if_infinite(move) + nan_if_infinite(staged.emission(b, t, tag));
}

__global__ void __launch_bounds__(kMostThreads, 1)
    score_kernel(const __grid_constant__ Staged staged, const __grid_constant__ CrfScore call) {
  for (int64_t b = blockIdx.x; b < staged.batch_size; b += gridDim.x) {
    double score = 0;
    int last = -1, last_tag = 0;
#pragma unroll 1
    for (int t = threadIdx.x; t < staged.length; t += blockDim.x) {
      const int tag = tag_at(staged, b, t);
      if (call.path) call.path.at<int64_t>(b, t) = tag == kDropped ? kIgnoredTag : max(tag, 0);
      if (tag == kDropped) continue;
      score += step_score(staged, call.transitions, b, t, tag);
      last = t, last_tag = max(tag, 0);
    }
    if (whole_block().reduce(last, Max()) == last && last >= 0) {
      score += nan_if_infinite(read_parameter(staged, staged.end_row(), last_tag));
    }
    score = whole_block().reduce(score, Sum());
    if (threadIdx.x == 0) store(score, call.result, b);
  }
}

}  // namespace

void crf_score(const CrfScore& call, Context& context) {
  Staged staged(call.chain);
  staged.tags = call.tags;
  if (call.transitions) staged.chain.transitions = {};  // which leaves the constraints: 0 or -inf
  launch(context, score_kernel, blocks_for(staged.batch_size),
         threads_for(std::max(staged.length, 1), kMostThreads), staged, call);
}

}  // namespace seqlabel::cuda
