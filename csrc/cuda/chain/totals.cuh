// The last launch of a CRF operation: sums over the batch, in a fixed order and without atomics.
#pragma once

#include "stage.cuh"

namespace seqlabel::cuda {

// The gradients of the parameters, as partial sums that blocks add to in private.
struct Partials {
  ChainGradients gradients;
  int count = 0;           // 0 if no gradient of the parameters is wanted
  int64_t size = 0;        // (K + 2) * K
  double* sums = nullptr;  // (count, K + 2, K), laid out like the staged parameters

  // With `gradients.each`, that is the sums: one for each sequence, whatever is wanted.
  Partials(const ChainGradients& gradients, int wanted, Workspace& workspace);
  SEQLABEL_DEVICE double* of(int index) const { return count ? sums + index * size : nullptr; }
};

// How many blocks should each take whole sequences, given that each may need a partial sum.
int blocks_for_sequences(int64_t batch_size, int64_t num_tags);

// Turns the sequences' values into the result of a CrfLoss, or of an entropy.
struct Reducer {
  Reducer() = default;
  Reducer(const CrfLoss& loss, const Staged& staged, double* values)
      : reduction(loss.reduction),
        sign(loss.sign),
        upstream(loss.upstream),
        result(loss.result),
        batch_size(staged.batch_size),
        values(loss.values ? loss.values : values),
        inside(loss.inside),
        tokens(staged.tokens),
        token_parts(staged.list_blocks) {}

  Reduction reduction = Reduction::none;
  double sign = 1;
  View<1> upstream, result;
  int64_t batch_size = 0;
  double* values = nullptr;        // (B)
  const double* inside = nullptr;  // as in CrfLoss
  const double* tokens = nullptr;
  int token_parts = 0;

  // The result's derivative by any one value. Whole warps must call it.
  SEQLABEL_DEVICE double factor() const {
    double divisor = reduction == Reduction::mean ? static_cast<double>(batch_size) : 0;
    if (reduction == Reduction::token_mean) {
#pragma unroll 4
      for (int i = threadIdx.x % kWarp; i < token_parts; i += kWarp) divisor += tokens[i];
      divisor = Team{kWarp}.reduce(divisor, Sum());
    }
    return divisor == 0 ? sign : sign / divisor;
  }

  SEQLABEL_DEVICE double upstream_of(int64_t b) const {
    if (inside && inside[b] == -kInfinity) return 0;
    return load_or(1.0, upstream, reduction == Reduction::none ? b : 0);
  }
};

// Writes whichever of the parameters' gradients and the result are wanted.
void write_totals(const Partials& partials, const Reducer& reducer, Context& context);

}  // namespace seqlabel::cuda
