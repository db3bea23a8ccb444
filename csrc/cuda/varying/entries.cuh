// Fills the gradient of transitions for each position. An entry is the sum of a term for each move
// that shares it. It belongs to one team, so none needs an atomic.
#pragma once

#include "../collectives.cuh"
#include "../launch.cuh"

namespace seqlabel::cuda {

struct Entries {
  static constexpr int kThreads = 256;
  static constexpr int kTermsPerThread = 8;  // enough to outweigh a team's reduction

  Entries(const View<4>& out, int64_t batch_size, int64_t length)
      : out(out),
        count(out.shape[0] * out.shape[1] * out.shape[2] * out.shape[3]),
        moves(out.shape[1] == 1 ? std::max<int64_t>(length - 1, 0) : 1),
        terms(moves * (out.shape[0] == 1 ? batch_size : 1)) {
    while (team.size < kThreads && team.size * kTermsPerThread < terms) team.size *= 2;
  }

  int blocks() const { return blocks_for(divide_up(count, kThreads / team.size)); }

  // term(b, t, i, j) is that of the move from tag i to tag j at position t.
  template <class Term>
  SEQLABEL_DEVICE void fill(Term term) const {
    const int64_t num_tags = out.shape[2];
    for (int64_t first = blockIdx.x * team.per_block(); first < count;
         first += gridDim.x * team.per_block()) {
      const int64_t entry = first + team.index_in_block(), matrix = entry / (num_tags * num_tags);
      const int64_t row = matrix / out.shape[1];
      const int move = matrix % out.shape[1], i = entry / num_tags % num_tags, j = entry % num_tags;
      double total = 0;
#pragma unroll 1
      for (int64_t n = team.rank(); n < terms && entry < count; n += team.size) {
        total += term(row + n / moves, move + int(n % moves) + 1, i, j);
      }
      total = team.reduce(total, Sum());
      if (entry < count && team.rank() == 0) store(total, out, row, move, i, j);
    }
  }

  View<4> out;
  int64_t count, moves, terms;  // of entries, and of an entry's moves in one sequence and in all
  Team team = {1};
};

}  // namespace seqlabel::cuda
