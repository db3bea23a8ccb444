// Exact draws. The kernel here works in the log domain, on what scaled/draws.cu leaves: a thread
// takes a draw, and at each step inverts the running sum of its row of Q.
#include "../kernels.cuh"
#include "sums.cuh"

namespace seqlabel::cuda {
namespace {

// If rounding leaves the whole sum below `uniform`, the last possible tag is drawn.
SEQLABEL_DEVICE int draw(const Posterior& posterior, int row, double uniform) {
  double running = 0;
  int tag = 0;
#pragma unroll 1
  for (int j = 0; j < posterior.num_tags; ++j) {
    const double q = posterior.probability(row, j);
    if (q == 0) continue;
    tag = j;
    running += q;
    if (running > uniform) break;
  }
  return tag;
}

SEQLABEL_DEVICE void fill_undrawn(const Posterior& posterior, const View<3>& tags) {
  const Staged& staged = posterior.staged;
  for (int64_t i = threadIdx.x; i < tags.shape[0] * staged.length; i += blockDim.x) {
    const int64_t n = i / staged.length, t = i - n * staged.length;
    const bool dropped = staged.positions_of(posterior.b)[t].tag == kDropped;
    if (!dropped && posterior.regular()) continue;
    tags.at<int64_t>(n, posterior.b, t) = kIgnoredTag;
  }
}

__global__ void __launch_bounds__(kLogDomainThreads, 1)
    sample_kernel(const __grid_constant__ Leftovers leftovers, const View<3> uniforms,
                  const View<3> tags) {
  if (!leftovers.begin()) return;
  const Staged& staged = leftovers.scaled.staged;
  Posterior posterior(staged, leftovers.domain);
  posterior.each_sequence([&](int64_t b) {
    posterior.open(b);
    fill_undrawn(posterior, tags);
    if (!posterior.regular()) return;
    posterior.walk(true, [&](const Step& step) {
      for (int64_t n = threadIdx.x; n < tags.shape[0]; n += blockDim.x) {
        const int64_t row = step.before < 0 ? step.first_row : tags.at<int64_t>(n, b, step.before);
        const double uniform = uniforms.at<const double>(n, b, step.t);
        tags.at<int64_t>(n, b, step.t) = draw(posterior, static_cast<int>(row), uniform);
      }
    });
  });
}

}  // namespace

void crf_sample(const CrfSample& call, Context& context) {
  SumCall sums(call.chain, ChainGradients(), context);
  sums.stage();
  if (sums.in_float32) {
    look_ahead(sums.scaled, Reading(), context);
    draw_paths(sums.scaled, call, context);
  }
  sums.domain.threads =
      threads_for(std::max(call.chain.num_tags(), call.tags.shape[0]), kLogDomainThreads);
  sums.finish(sample_kernel, Pairs(), call.uniforms, call.tags);
}

}  // namespace seqlabel::cuda
