// The course of a sum over paths: in float32 first, if it can be, and then in float64 for the
// sequences that are left. Those are rare, so they share the launch that counts the others' pairs.
#pragma once

#include <array>

#include "exact/posterior.cuh"
#include "scaled/markov.cuh"
#include "scaled/pair_counts.cuh"

namespace seqlabel::cuda {

// The first argument of that launch.
struct Leftovers {
  Scaled scaled;
  Partials partials;
  LogDomain domain;
  Pairs pairs;

  SEQLABEL_INLINE bool counts_pairs() const { return scaled.staged.verdicts && partials.count; }

  // Counts this block's pairs. Gives whether it is to go on, with the sequences of its slot.
  SEQLABEL_DEVICE bool begin() const {
    const Staged& staged = scaled.staged;
    if (!staged.verdicts) return true;
    int left = 0;
#pragma unroll 1
    for (int64_t b = domain.slot() + int64_t{threadIdx.x} * domain.slots; b < staged.batch_size;
         b += int64_t{blockDim.x} * domain.slots) {
      left |= is_left(staged, b);
    }
    if (counts_pairs()) count_pairs(scaled, pairs, partials);
    if (!__syncthreads_or(left)) return false;
    return !counts_pairs() ||
           arrives_last(staged.sequences[domain.slot()].paired, tiles_of(staged));
  }
};

// The host side. It must not move, as its workspace points into it.
class SumCall {
 public:
  // `wide` asks for float64 even if the chain is not.
  SumCall(const Chain& chain, const ChainGradients& gradients, Context& context, bool wide = false)
      : in_float32(!wide && !chain.is_float64() && fits_a_layout(chain.num_tags(), context)),
        scaled{Staged(chain)},
        partials(gradients, in_float32 ? partials_for_pairs(staged) : exact_slots(), workspace),
        domain(staged, partials.count ? partials.count : exact_slots(), workspace),
        context_(context) {
    staged.gradient = gradients.emissions;
    staged.reserve(in_float32 ? Needs::narrow_factors : Needs::factors, workspace);
    if (in_float32) workspace.reserve(staged.verdicts, staged.batch_size);
    reserve_rows(staged.emissions);
  }
  SumCall(const SumCall&) = delete;

  // A (B, T, K) array for the float32 kernels, if they are to run.
  void reserve_rows(float*& array) {
    if (in_float32) arrays_.at(array_count_++) = &array;
  }

  // The arrays lie together sequence by sequence, so that the log domain can take over those of a
  // sequence. It gets `spare` numbers a position beside its history.
  void stage(int spare = 0) {
    if (in_float32) reserve_grid(scaled.grid, staged, context_, workspace);
    const int64_t num_tags = staged.num_tags;
    const int64_t doubles = std::max(divide_up(array_count_ * num_tags, 2), num_tags + 1 + spare);
    workspace.reserve(domain.rows, staged.batch_size, staged.length, doubles);
    workspace.allocate(context_);
    staged.pitch = 2 * doubles * staged.length;
    for (int i = 0; i < array_count_; ++i) {
      *arrays_[i] = reinterpret_cast<float*>(domain.rows) + i * num_tags * staged.length;
    }
    staged.fill(context_);
  }

  template <class Kernel, class... Arguments>
  void finish(Kernel kernel, const Pairs& pairs, const Arguments&... arguments) const {
    const Leftovers leftovers = {scaled, partials, domain, pairs};
    const bool counts = leftovers.counts_pairs();
    launch(context_, kernel, domain.slots * (counts ? tiles_of(staged) : 1),
           counts ? kTileWarps * kWarp : domain.threads, leftovers, arguments...);
  }

  const bool in_float32;
  Workspace workspace;
  Scaled scaled;
  Staged& staged = scaled.staged;
  Partials partials;
  LogDomain domain;

 private:
  int exact_slots() const { return blocks_for_sequences(staged.batch_size, staged.num_tags); }

  Context& context_;
  std::array<float**, 6> arrays_;
  int array_count_ = 0;
};

}  // namespace seqlabel::cuda
