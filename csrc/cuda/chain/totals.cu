// Adds up the partial sums of the parameters' gradients, and reduces the sequences' values.
#include "../kernels.cuh"
#include "totals.cuh"

namespace seqlabel::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
constexpr int kMostPartials = 1024;             // a few blocks for each multiprocessor
constexpr int64_t kMostPartialCells = 1 << 23;  // 64 MB, unless a single table is larger

SEQLABEL_DEVICE void write_gradient(const ChainGradients& gradients, int64_t cell, double value) {
  const int64_t num_tags = gradients.start.shape[0], row = cell / num_tags, tag = cell % num_tags;
  if (row < num_tags) {
    if (gradients.transitions) store(value, gradients.transitions, row, tag);
  } else {
    store(value, row == num_tags ? gradients.start : gradients.end, tag);
  }
}

// A lane takes a cell, and the warps share out the partial sums, each of which counts as
// term(its index, its value).
template <class Term>
SEQLABEL_DEVICE void add_partials(const Partials& partials, int64_t first_cell, Term term) {
  __shared__ double of_warp[kWarps][kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64_t cell = first_cell + lane;
  const int count = cell < partials.size ? partials.count : 0;
  double sum = 0;
#pragma unroll 8
  for (int i = warp; i < count; i += kWarps) {
    sum += term(i, partials.sums[i * partials.size + cell]);
  }
  __syncthreads();
  of_warp[warp][lane] = sum;
  __syncthreads();
  if (warp != 0 || cell >= partials.size) return;
  for (int other = 1; other < kWarps; ++other) sum += of_warp[other][lane];
  write_gradient(partials.gradients, cell, sum);
}

SEQLABEL_DEVICE void write_result(const Reducer& reducer) {
  const double factor = reducer.factor();
  double total = 0;
  for (int64_t b = threadIdx.x; b < reducer.batch_size; b += kThreads) {
    const double value = reported_value(reducer.values, reducer.inside, b);
    total += value;
    if (reducer.reduction == Reduction::none) store(factor * value, reducer.result, b);
  }
  if (reducer.reduction == Reduction::none) return;
  total = whole_block().reduce(total, Sum());
  if (threadIdx.x == 0) store(factor * total, reducer.result, 0);
}

// The last block takes the result, and the others the gradients.
__global__ void __launch_bounds__(kThreads) totals_kernel(const __grid_constant__ Partials partials,
                                                          const __grid_constant__ Reducer reducer) {
  const int blocks = gridDim.x - 1, block = blockIdx.x;
  if (block < blocks) {
    for (int64_t cell = block * kWarp; cell < partials.size; cell += blocks * kWarp) {
      add_partials(partials, cell, [](int, double value) { return value; });
    }
  } else if (reducer.result) {
    write_result(reducer);
  }
}

template <class Real>
SEQLABEL_DEVICE void rescale_row(const View<3>& gradient, int64_t row, const View<1>& factors,
                                 Team team) {
  const int64_t b = row / gradient.shape[1];
  const Real factor = load<Real>(factors, b);
  Real* values = &gradient.at<Real>(b, row - b * gradient.shape[1]);
#pragma unroll 1
  for (int64_t tag = team.rank(); tag < gradient.shape[2] && factor != 1; tag += team.size) {
    if (values[tag] != 0) values[tag] *= factor;
  }
}

// The first `cell_blocks` take the parameters, and the others the emissions.
__global__ void __launch_bounds__(kThreads)
    rescale_sequences_kernel(const __grid_constant__ Partials partials,
                             const __grid_constant__ View<1> factors, int cell_blocks, Team team) {
  const int block = blockIdx.x;
  if (block < cell_blocks) {
    for (int64_t cell = block * kWarp; cell < partials.size; cell += cell_blocks * kWarp) {
      add_partials(partials, cell,
                   [&](int b, double value) { return value == 0 ? 0 : value * load(factors, b); });
    }
    return;
  }
  const View<3>& gradient = partials.gradients.emissions;
#pragma unroll 1
  for (int64_t row = (block - cell_blocks) * team.per_block() + team.index_in_block();
       row < gradient.shape[0] * gradient.shape[1];
       row += (gridDim.x - cell_blocks) * team.per_block()) {
    gradient.dtype == Dtype::float32 ? rescale_row<float>(gradient, row, factors, team)
                                     : rescale_row<double>(gradient, row, factors, team);
  }
}

}  // namespace

Partials::Partials(const ChainGradients& gradients, int wanted, Workspace& workspace)
    : gradients(gradients) {
  if (!gradients.start) return;
  const int64_t num_tags = gradients.start.shape[0];
  if (gradients.each) {
    count = at_most(gradients.each.shape[0], kLargestIndex, "sequences");
    sums = static_cast<double*>(gradients.each.data);
  } else {
    count = wanted;
    workspace.reserve(sums, count, num_tags + 2, num_tags);
  }
  size = (num_tags + 2) * num_tags;
}

int blocks_for_sequences(int64_t batch_size, int64_t num_tags) {
  const int64_t affordable = kMostPartialCells / num_tags / (num_tags + 2);
  return blocks_for(std::min(batch_size, affordable), kMostPartials);
}

void write_totals(const Partials& partials, const Reducer& reducer, Context& context) {
  const bool adds = partials.count && !partials.gradients.each;
  if (!adds && !reducer.result) return;
  const int blocks = adds ? blocks_for(divide_up(partials.size, kWarp)) : 0;
  launch(context, totals_kernel, blocks + 1, kThreads, partials, reducer);
}

void rescale_sequences(const RescaleSequences& call, Context& context) {
  Workspace unused;
  const Partials partials(call.gradients, 0, unused);
  const auto [batch_size, length, num_tags] = call.gradients.emissions.shape;
  const Team team = lanes_for(num_tags, 1);
  const int cell_blocks = blocks_for(divide_up(partials.size, kWarp));
  const int row_blocks = blocks_for(divide_up(batch_size * length, kThreads / team.size));
  launch(context, rescale_sequences_kernel, cell_blocks + row_blocks, kThreads, partials,
         call.factors, cell_blocks, team);
}

}  // namespace seqlabel::cuda
