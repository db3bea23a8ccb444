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

  // Stages the batch, and gives a (B, T, K) table for one sweep.
  double* stage_with_table(Context& context) {
    Workspace workspace;
    double* table = nullptr;
    staged.reserve(Needs::nothing, workspace);
    workspace.reserve(table, staged.batch_size, staged.length, staged.num_tags);
    workspace.allocate(context);
    staged.fill(context);
    return table;
  }

  // Of the move into position t.
  SEQLABEL_DEVICE double score(int64_t b, int t, int from, int to) const {
    if (!permits(staged.chain.allowed, from, to)) return -kInfinity;
    return load(transitions, b, t - 1, from, to);
  }

  // The gains of an expectation. The entropy is log Z plus that of minus the scores.
  SEQLABEL_DEVICE double tag_gain(int64_t b, int t, int tag) const {
    const auto& given = staged.given_gains;
    return given.is_entropy ? -staged.centred_emission(b, t, tag)
                            : load_or(0.0, given.tags, b, t, tag);
  }
  SEQLABEL_DEVICE double move_gain(int64_t b, int t, int from, int to) const {
    if (staged.given_gains.is_entropy) return -score(b, t, from, to);
    return load_or(0.0, pair_gains, b, t - 1, from, to);
  }
  SEQLABEL_DEVICE double edge_gain(int edge, int tag) const {
    return staged.given_gains.is_entropy ? -staged.parameter(edge, tag) : 0;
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

  // The mean of gain(i) under exp(term(i) - log_total). It divides by the shares' own sum, so that
  // their roundings do not multiply what the gains have in common.
  template <class Term, class Gain>
  SEQLABEL_DEVICE double mean(Team members, int count, Term term, double log_total,
                              Gain gain) const {
    double shares = 0, total = 0;
#pragma unroll 1
    for (int i = members.rank(); i < count; i += members.size) {
      const double share = exponential(term(i) - shift_for(log_total));
      shares += share, total += share == 0 ? 0 : share * gain(i);
    }
    shares = members.reduce(shares, Sum()), total = members.reduce(total, Sum());
    return shares == 0 ? 0 : total / shares;
  }

  // Fills each counted row of a (B, T, K) table with the combined scores of the paths from one end
  // of the sequence up to there, that position's centred emission included. Gives those of whole
  // paths, or NaN if the sequence is undefined. A table of `means` gets the same paths' expected
  // gains, and `expected` that of whole paths.
  template <bool Sums>
  SEQLABEL_DEVICE double sweep(int64_t b, Extent extent, bool forwards, double* table,
                               double* means = nullptr, double* expected = nullptr) const {
    const int K = staged.num_tags, step = forwards ? 1 : -1;
    const int near_edge = forwards ? staged.start_row() : staged.end_row();
    const int far_edge = forwards ? staged.end_row() : staged.start_row();
    int before = forwards ? extent.first : extent.last, undefined = extent.undefined;
    for (int j = threadIdx.x; j < K; j += blockDim.x) {
      row(table, b, before)[j] =
          staged.parameter(near_edge, j) + staged.centred_emission(b, before, j);
      if (means) row(means, b, before)[j] = edge_gain(near_edge, j) + tag_gain(b, before, j);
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
        const auto term = [&](int i) {
          const double move = forwards ? score(b, t, i, j) : score(b, before, j, i);
          undefined |= !(move < kInfinity);
          return known[i] + move;
        };
        const double combined = combine<Sums>(team, j < K ? K : 0, term);
        if (j < K && team.rank() == 0) row(table, b, t)[j] = combined + emission;
        if (!means) continue;
        const double gain = mean(team, j < K ? K : 0, term, combined, [&](int i) {
          return row(means, b, before)[i] +
                 (forwards ? move_gain(b, t, i, j) : move_gain(b, before, j, i));
        });
        if (j < K && team.rank() == 0) row(means, b, t)[j] = gain + tag_gain(b, t, j);
      }
      before = t;
    }
    __syncthreads();
    const double* known = row(table, b, before);
    const auto term = [&](int j) { return known[j] + staged.parameter(far_edge, j); };
    const double whole = combine<Sums>(whole_block(), K, term);
    if (means) {
      *expected = mean(whole_block(), K, term, whole,
                       [&](int j) { return row(means, b, before)[j] + edge_gain(far_edge, j); });
    }
    return whole_block().reduce(undefined, Max()) || !(whole < kInfinity) ? kNan : whole;
  }

  Staged staged;
  View<4> transitions, pair_gains;
  bool is_float64;
  Team team = lanes_for(staged.num_tags, 4);  // for each tag
};

}  // namespace seqlabel::cuda
