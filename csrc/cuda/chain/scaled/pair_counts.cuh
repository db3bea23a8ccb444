// The parameters' gradients after the float32 recursions, for the sequences that they accepted:
//
//   transitions[i][j] = table[i][j] * (sum over t of before[t][i] * after[t][j]) - gold count
//
// with up to three such products, or with the terms of split.cuh. A block takes a 32 by 32 tile of
// the table, and every so many slabs, a slab being 32 counted positions of one sequence. A slab is
// summed in float32, and the slabs in float64.
#pragma once

#include "../scratch.cuh"
#include "scaled.cuh"

namespace seqlabel::cuda {

constexpr int kTile = kWarp;  // a lane takes a column of the tile, and a position of the slab
constexpr int kTileWarps = 4;
constexpr int kRowsPerWarp = kTile / kTileWarps;
constexpr int kBlocksWanted = 1024;  // fills the largest cards
constexpr int kMostPartials = 512;   // more take longer to add up than they save

SEQLABEL_INLINE int tiles_across(const Staged& staged) { return (staged.num_tags - 1) / kTile + 1; }
SEQLABEL_INLINE int tiles_of(const Staged& staged) {
  return tiles_across(staged) * tiles_across(staged);
}

class Tile {
 public:
  SEQLABEL_DEVICE Tile(const Scaled& scaled, const Pairs& pairs, int index)
      : scaled_(scaled),
        pairs_(pairs),
        staged_(scaled.staged),
        top_(index / tiles_across(staged_) * kTile),
        first_row_(top_ + warp_ * kRowsPerWarp),
        column_(index % tiles_across(staged_) * kTile + lane_) {}

  SEQLABEL_DEVICE void add_slab(int64_t b, int first) {
    const Verdict verdict = staged_.verdicts[b];
    const Sequence& sequence = staged_.sequences[b];
    if (verdict.route == Route::exact || first >= verdict.count) return;
    if (owns_edge() && first == 0) {
      const int t = warp_ == 0 ? sequence.first : sequence.last;
      edge_total_ += staged_.gradient.at<float>(b, t, column_);
    }
    // The starts have the step into the first position.
    const Slab slab = {b, staged_.list_of(b) + first, first == 0,
                       min(kTile, verdict.count - first)};
    const bool is_step = slab.has(lane_) && staged_.tags;
    const int tag = is_step ? slab.list[lane_].tag : kDropped;
    const int previous = is_step ? slab.list[lane_ - 1].tag : kDropped;

    float expected[kRowsPerWarp] = {};
    if (verdict.route == Route::split) {
      add_split_terms(slab, expected);
    } else {
#pragma unroll 1
      for (int i = 0; i < pairs_.count; ++i) multiply(pairs_.products[i], slab, expected);
    }
    const unsigned gold_here = lanes_with_my_column(tag);
#pragma unroll
    for (int n = 0; n < kRowsPerWarp; ++n) {
      const unsigned gold_before = __ballot_sync(kAllLanes, previous == first_row_ + n);
      totals_[n] += verdict.upstream * (expected[n] - count_gold(gold_here & gold_before, slab));
    }
  }

  SEQLABEL_DEVICE void write(double* sums) const {
#pragma unroll
    for (int n = 0; n < kRowsPerWarp; ++n) {
      if (owns(n)) sums[staged_.cell(first_row_ + n, column_)] = totals_[n];
    }
    if (owns_edge()) sums[staged_.cell(staged_.start_row() + warp_, column_)] = edge_total_;
  }

 private:
  struct Slab {
    int64_t b;
    const Counted* list;
    int begin, end;  // of its steps

    SEQLABEL_DEVICE bool has(int n) const { return n >= begin && n < end; }
  };

  SEQLABEL_DEVICE int64_t row_of(const Slab& slab, int n) const {
    return staged_.emissions_of(slab.b) + staged_.cell(slab.list[n].t, 0);
  }

  SEQLABEL_DEVICE bool owns(int n) const {
    return first_row_ + n < staged_.num_tags && column_ < staged_.num_tags;
  }

  // In the top row of tiles, warp 0 also sums the starts and warp 1 the ends.
  SEQLABEL_DEVICE bool owns_edge() const {
    return top_ == 0 && warp_ < 2 && column_ < staged_.num_tags;
  }

  // The lanes whose tag is this lane's column, matched a bit at a time.
  SEQLABEL_DEVICE unsigned lanes_with_my_column(int tag) const {
    unsigned lanes = __ballot_sync(kAllLanes, tag / kTile == column_ / kTile);
#pragma unroll
    for (int bit = 1; bit < kTile; bit *= 2) {
      const unsigned set = __ballot_sync(kAllLanes, tag & bit);
      lanes &= lane_ & bit ? set : ~set;
    }
    return lanes;
  }

  SEQLABEL_DEVICE float count_gold(unsigned steps, const Slab& slab) const {
    if (!scaled_.weights) return static_cast<float>(__popc(steps));
    float total = 0;
#pragma unroll 1
    for (; steps != 0; steps &= steps - 1) {
      total += scaled_.weights[slab.b * staged_.length + slab.list[__ffs(steps) - 1].t];
    }
    return total;
  }

  SEQLABEL_DEVICE void multiply(const Pairs::Product& product, const Slab& slab,
                                float (&expected)[kRowsPerWarp]) const {
    struct Halves {
      Quad before[kTile][kTile / 4];
      float after[kTile][kTile];
    };
    auto& [before, after] = Scratch::borrow<Halves>();
    // Steps and tags that do not exist load those that do, so that all loads fly together.
    const int last = staged_.num_tags - 1, row = min(top_ + lane_, last), tag = min(column_, last);
    float befores[kRowsPerWarp], afters[kRowsPerWarp], factors[kRowsPerWarp];
#pragma unroll
    for (int n = 0; n < kRowsPerWarp; ++n) {
      const int64_t here = row_of(slab, min(warp_ * kRowsPerWarp + n, slab.end - 1));
      befores[n] = product.before[here + row], afters[n] = product.after[here + tag];
      factors[n] = product.table[staged_.cell(min(first_row_ + n, last), tag)];
    }
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kRowsPerWarp; ++n) {
      const int t = warp_ * kRowsPerWarp + n;
      before[t][lane_ / 4].at[lane_ % 4] = slab.has(t) ? befores[n] : 0;
      after[t][lane_] = slab.has(t) ? afters[n] : 0;
    }
    __syncthreads();
    if (!owns(0)) return;
    float sums[kRowsPerWarp] = {};
#pragma unroll 8
    for (int t = 0; t < kTile; ++t) {
      const float mine = after[t][lane_];
#pragma unroll
      for (int q = 0; q < kRowsPerWarp / 4; ++q) {
        const Quad quad = before[t][warp_ * kRowsPerWarp / 4 + q];
        for (int n = 0; n < 4; ++n) sums[4 * q + n] += quad.at[n] * mine;
      }
    }
    if (slab.begin == slab.end) return;  // a lone position does not use the table, which may be NaN
#pragma unroll
    for (int n = 0; n < kRowsPerWarp; ++n) expected[n] += factors[n] * sums[n];
  }

  // No product, since a term's two halves may each be out of float32's range.
  SEQLABEL_DEVICE void add_split_terms(const Slab& slab, float (&expected)[kRowsPerWarp]) const {
    if (!owns(0)) return;
#pragma unroll 1
    for (int step = slab.begin; step < slab.end; ++step) {
      const int64_t here = row_of(slab, step);
      const float after = scaled_.after()[here + column_];
      const float whole = scaled_.wholes.after[here + column_];
#pragma unroll
      for (int n = 0; n < kRowsPerWarp; ++n) {
        const int row = min(first_row_ + n, staged_.num_tags - 1);
        const float score = staged_.scores.by_row[staged_.cell(row, column_)];
        expected[n] += scaled_.before[here + row] * after *
                       __expf((whole - scaled_.wholes.before[here + row]) + score);
      }
    }
  }

  const Scaled& scaled_;
  const Pairs& pairs_;
  const Staged& staged_;
  const int lane_ = threadIdx.x % kWarp, warp_ = threadIdx.x / kWarp;
  const int top_, first_row_, column_;
  double totals_[kRowsPerWarp] = {}, edge_total_ = 0;
};

// The launch has a block for each tile of each partial sum.
SEQLABEL_DEVICE void count_pairs(const Scaled& scaled, const Pairs& pairs,
                                 const Partials& partials) {
  const Staged& staged = scaled.staged;
  const int partial = blockIdx.x % partials.count;
  Tile tile(scaled, pairs, blockIdx.x / partials.count);
  // With as many partial sums as sequences, each gets just one sequence's slabs.
  const int64_t slabs = staged.batch_size * divide_up(staged.length, kTile);
  for (int64_t slab = partial; slab < slabs; slab += partials.count) {
    tile.add_slab(slab % staged.batch_size, int(slab / staged.batch_size) * kTile);
  }
  tile.write(partials.of(partial));
}

inline int partials_for_pairs(const Staged& staged) {
  const int64_t slabs = staged.batch_size * divide_up(staged.length, kTile);
  return blocks_for(std::min<int64_t>(slabs, kBlocksWanted / tiles_of(staged)), kMostPartials);
}

}  // namespace seqlabel::cuda
