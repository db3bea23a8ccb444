// The table of CUDA kernels, and the one operation that launches none.
#include "kernels.cuh"
#include "launch.cuh"

namespace seqlabel::cuda {

void download(const Download& call, Context& context) {
  const DeviceGuard guard(context.device());
  const auto stream = static_cast<cudaStream_t>(context.stream());
  check(cudaMemcpyAsync(call.to, call.from, call.bytes, cudaMemcpyDeviceToHost, stream),
        "copy a result to the host");
  check(cudaStreamSynchronize(stream), "wait for a result");
}

const Backend backend = {
    "cuda",
    cross_entropy,
    cross_entropy_backward,
    crf_loss,
    crf_conditionals,
    crf_expectation,
    crf_entropy,
    crf_viterbi,
    crf_topk,
    crf_paths_backward,
    crf_sample,
    rescale,
    varying_loss,
    varying_viterbi,
    download,
    rescale_sequences,
    crf_score,
    varying_expectation,
    varying_entropy,
    varying_topk,
    varying_paths_backward,
    varying_sample,
};

}  // namespace seqlabel::cuda
