// The gradients of given paths' scores: each path adds its upstream gradient to what it uses.
// A block takes a sequence, and a thread all that leads into its own tags, so no two add to one
// place.
#include "../kernels.cuh"
#include "../varying/entries.cuh"
#include "totals.cuh"

namespace seqlabel::cuda {
namespace {

constexpr int kMostThreads = 256;

SEQLABEL_DEVICE double upstream_of(const CrfPathsBackward& call, int64_t rank, int64_t b) {
  const double score = load(call.scores, rank, b);
  return score == -kInfinity ? 0 : isnan(score) ? score : load(call.upstream, rank, b);
}

SEQLABEL_DEVICE void add_path(const CrfPathsBackward& call, int64_t rank, int64_t b, double* sums) {
  const View<3>& gradient = call.gradients.emissions;
  const int64_t num_tags = gradient.shape[2];
  const double upstream = upstream_of(call, rank, b);
  int64_t row = num_tags;  // of the starts
  bool mine = false;
#pragma unroll 1
  for (int64_t t = 0; t < gradient.shape[1]; ++t) {
    const int64_t tag = call.tags.at<const int64_t>(rank, b, t);
    if (tag < 0 || tag >= num_tags) continue;
    mine = static_cast<unsigned>(tag) % blockDim.x == threadIdx.x;
    if (mine) store(load(gradient, b, t, tag) + upstream, gradient, b, t, tag);
    if (mine && sums) sums[row * num_tags + tag] += upstream;
    row = tag;
  }
  if (mine && sums) sums[(num_tags + 1) * num_tags + row] += upstream;
}

__global__ void __launch_bounds__(kMostThreads, 1)
    paths_backward_kernel(const __grid_constant__ CrfPathsBackward call,
                          const __grid_constant__ Partials partials) {
  const View<3>& gradient = call.gradients.emissions;
  double* sums = partials.of(blockIdx.x);
  for (int64_t cell = threadIdx.x; cell < partials.size; cell += blockDim.x) sums[cell] = 0;
  for (int64_t b = blockIdx.x; b < gradient.shape[0]; b += gridDim.x) {
    for (int64_t t = 0; t < gradient.shape[1]; ++t) {
#pragma unroll 1
      for (int64_t j = threadIdx.x; j < gradient.shape[2]; j += blockDim.x) {
        store(0, gradient, b, t, j);
      }
    }
    __syncthreads();
    for (int64_t rank = 0; rank < call.tags.shape[0]; ++rank) add_path(call, rank, b, sums);
  }
}

// Whether a path has this move into position t.
SEQLABEL_DEVICE bool has_move(const View<3>& tags, int64_t rank, int64_t b, int64_t t, int64_t from,
                              int64_t to, int64_t num_tags) {
  if (tags.at<const int64_t>(rank, b, t) != to) return false;
#pragma unroll 1
  while (t > 0) {
    const int64_t tag = tags.at<const int64_t>(rank, b, --t);
    if (tag >= 0 && tag < num_tags) return tag == from;
  }
  return false;
}

__global__ void __launch_bounds__(kMostThreads, 1)
    varying_paths_backward_kernel(const __grid_constant__ CrfPathsBackward call,
                                  const __grid_constant__ Entries entries) {
  entries.fill([&](int64_t b, int t, int i, int j) {
    double total = 0;
#pragma unroll 1
    for (int64_t rank = 0; rank < call.tags.shape[0]; ++rank) {
      if (!has_move(call.tags, rank, b, t, i, j, entries.out.shape[2])) continue;
      total += upstream_of(call, rank, b);
    }
    return total;
  });
}

}  // namespace

void crf_paths_backward(const CrfPathsBackward& call, Context& context) {
  if (!call.gradients.emissions) return;
  const int64_t* shape = call.gradients.emissions.shape;
  const int blocks = blocks_for_sequences(shape[0], shape[2]);
  Workspace workspace;
  Partials partials(call.gradients, blocks, workspace);
  workspace.allocate(context);
  launch(context, paths_backward_kernel, blocks, threads_for(shape[2], kMostThreads), call,
         partials);
  write_totals(partials, Reducer(), context);
}

void varying_paths_backward(const VaryingPathsBackward& call, Context& context) {
  crf_paths_backward(call.backward, context);
  if (!call.gradient) return;
  const Entries entries(call.gradient, call.backward.tags.shape[1], call.backward.tags.shape[2]);
  launch(context, varying_paths_backward_kernel, entries.blocks(), Entries::kThreads, call.backward,
         entries);
}

}  // namespace seqlabel::cuda
