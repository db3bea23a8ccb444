// A block's pass along one sequence whose transitions differ from position to position.
//
// It stays in the log domain, since each move's score is met once. Scores are added in float64, and
// only their distance from the largest is exponentiated in the precision of the inputs.
#pragma once

#include "../chain/stage.cuh"

namespace seqlabel::cuda {

constexpr int kSweepThreads = 512;

struct Varying {
  // The staged table is left with the constraints alone: 0 or -inf for each move.
  Varying(const Chain& chain, const View<4>& transitions)
      : staged(chain), transitions(transitions), is_float64(chain.is_float64()) {
    staged.chain.transitions = {};
  }

  int threads() const { return threads_for(int64_t{staged.num_tags} * team.size, kSweepThreads); }

  // Of the move into position t.
  SEQLABEL_DEVICE double score(int64_t b, int t, int from, int to) const {
    if (!permits(staged.chain.allowed, from, to)) return -kInfinity;
    return load(transitions, b, t - 1, from, to);
  }
  SEQLABEL_DEVICE double exponential(double x) const { return is_float64 ? exp(x) : expf(x); }
  SEQLABEL_DEVICE double logarithm(double x) const { return is_float64 ? log(x) : logf(x); }
  SEQLABEL_DEVICE double* row(double* table, int64_t b, int t) const {
    return table + staged.emissions_of(b) + staged.cell(t, 0);
  }

  // The largest of term(0) to term(count - 1), or their logsumexp, for every member of a team.
  template <bool Sums, class Term>
  SEQLABEL_DEVICE double combine(Team members, int count, Term term) const {
    double peak = -kInfinity;
#pragma unroll 2
    for (int i = members.rank(); i < count; i += members.size) peak = max(peak, term(i));
    peak = members.reduce(peak, Max());
    if constexpr (Sums) {
      double total = 0;
#pragma unroll 1
      for (int i = members.rank(); i < count; i += members.size) {
        total += exponential(term(i) - shift_for(peak));
      }
      peak += logarithm(members.reduce(total, Sum()));
    }
    return peak;
  }

  // Fills each counted row of a (B, T, K) table with the combined scores of the paths from one end
  // of the sequence up to there, that position's centred emission included. Gives those of whole
  // paths, or NaN if the sequence is undefined.
  template <bool Sums>
  SEQLABEL_DEVICE double sweep(int64_t b, Extent extent, bool forwards, double* table) const {
    const int K = staged.num_tags, step = forwards ? 1 : -1;
    const int near_edge = forwards ? staged.start_row() : staged.end_row();
    const int far_edge = forwards ? staged.end_row() : staged.start_row();
    int before = forwards ? extent.first : extent.last, undefined = extent.undefined;
    for (int j = threadIdx.x; j < K; j += blockDim.x) {
      row(table, b, before)[j] =
          staged.parameter(near_edge, j) + staged.centred_emission(b, before, j);
    }
    // The steps are counted down. Given `t >= first && t <= last` and a constant step of 1, nvcc
    // 12.4 to 13.2 drop the loop after its first turn.
    for (int t = before + step, left = extent.last - extent.first; left > 0; t += step, --left) {
      if (staged.positions_of(b)[t].tag == kDropped) continue;
      __syncthreads();
      const double* known = row(table, b, before);
      for (int first = 0; first < K; first += team.per_block()) {
        const int j = first + team.index_in_block();
        const double emission = j < K ? staged.centred_emission(b, t, j) : 0;
        const double combined = combine<Sums>(team, j < K ? K : 0, [&](int i) {
          const double move = forwards ? score(b, t, i, j) : score(b, before, j, i);
          undefined |= !(move < kInfinity);
          return known[i] + move;
        });
        if (j < K && team.rank() == 0) row(table, b, t)[j] = combined + emission;
      }
      before = t;
    }
    __syncthreads();
    const double* known = row(table, b, before);
    const double whole = combine<Sums>(
        whole_block(), K, [&](int j) { return known[j] + staged.parameter(far_edge, j); });
    return whole_block().reduce(undefined, Max()) || !(whole < kInfinity) ? kNan : whole;
  }

  Staged staged;
  View<4> transitions;
  bool is_float64;
  Team team = lanes_for(staged.num_tags, 4);  // for each tag
};

}  // namespace seqlabel::cuda
