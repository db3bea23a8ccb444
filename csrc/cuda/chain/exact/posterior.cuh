// The exact core, in float64 with a block per sequence. One backward pass in the log domain,
//
//   ahead[t] = x[t] + log b[t] - its highest entry
//   log b[t-1][i] = log of the sum over j of exp(A[i][j] + ahead[t][j])
//
// turns the CRF into a Markov chain, whose step from tag i (or from the start row) to tag j is
//
//   Q[t][i][j] = exp(A[i][j] + ahead[t][j] - log b[t-1][i]).
//
// The sums are products with the staged factors, and only a row whose sum comes out tiny is redone
// term by term. Everything else is a pass through Q, in which underflow is harmless.
#pragma once

#include "../scratch.cuh"
#include "../totals.cuh"

namespace seqlabel::cuda {

// Two blocks of this size leave a thread 168 registers, which is enough not to spill.
constexpr int kLogDomainThreads = 192;

// The workspace of a kernel that is built on Posterior.
struct LogDomain {
  static constexpr int kVectors = 11;  // Posterior's four, and seven for its user

  LogDomain(const Staged& staged, int slots, Workspace& workspace)
      : slots(slots), threads(threads_for(staged.num_tags, kLogDomainThreads)) {
    workspace.reserve(vectors, slots, kVectors, staged.num_tags + 1);
  }

  // A slot has every so many sequences, and a partial sum. Of the blocks that share one, no more
  // than one works in the log domain.
  SEQLABEL_DEVICE int slot() const { return blockIdx.x % slots; }

  int slots, threads;
  double* vectors = nullptr;  // (slots, kVectors, K + 1), for those too long for shared memory
  // Each sequence's own rows of the workspace, which the float32 kernels have no more use for. They
  // begin with its history, (T, K + 1): log b[t], then what re-centred ahead[t].
  double* rows = nullptr;
};

// Whether the float32 kernels have left a sequence to the log domain, or have not run.
SEQLABEL_DEVICE bool is_left(const Staged& staged, int64_t b) {
  return !staged.verdicts || staged.verdicts[b].route == Route::exact;
}

// One step of a sequence: into the counted position t, from the one before it.
struct Step {
  int t, before;           // `before` is -1 at the first position
  int first_row, end_row;  // of Q: every tag, or the start row alone
  int previous, tag;       // the gold path's row and column
};

// All threads of the block call every method that holds a barrier, which is all but the lookups.
class Posterior {
 public:
  SEQLABEL_DEVICE Posterior(const Staged& staged, const LogDomain& domain)
      : staged(staged),
        num_tags(staged.num_tags),
        domain_(domain),
        ahead_(new_vector()),
        factor_(new_vector()),
        behind_(new_vector()),
        inverse_(new_vector()) {}

  const Staged& staged;
  const int num_tags;
  Scratch scratch;
  int64_t b = 0;
  Extent extent = {};
  double log_partition = 0;

  // Calls body(b) for each sequence of the block's slot that is left.
  template <class Body>
  SEQLABEL_DEVICE void each_sequence(Body body) const {
    for (int64_t next = slot(); next < staged.batch_size; next += domain_.slots) {
      if (is_left(staged, next)) body(next);
    }
  }

  SEQLABEL_DEVICE int slot() const { return domain_.slot(); }

  // The open sequence's workspace past its history.
  SEQLABEL_DEVICE double* spare() const { return history(staged.length); }

  // K + 1 numbers, private to the block.
  SEQLABEL_DEVICE double* new_vector() {
    const int64_t index = int64_t{slot()} * LogDomain::kVectors + vectors_taken_++;
    return scratch.take(num_tags + 1, domain_.vectors + index * (num_tags + 1));
  }

  // Whether the sequence has a position and a path of finite score, and so has a Q.
  SEQLABEL_DEVICE bool regular() const { return !extent.empty() && isfinite(log_partition); }

  // The backward pass. `visit(step)` may look up log_probability at each step.
  template <class Visit>
  SEQLABEL_DEVICE void open(int64_t sequence, Visit visit) {
    b = sequence;
    extent = staged.survey(b, whole_block());
    log_partition = extent.undefined ? kNan : 0;
    __syncthreads();
    if (!regular()) return;
    each_tag([&](int j) { behind_[j] = staged.parameter(staged.end_row(), j); });
    for (int t = extent.last; t >= 0;) {
      const Step step = step_into(t);
      if (!look_ahead(t)) return;
      each_row(step, [&](int i) { behind_[i] = log_sum(i); });
      __syncthreads();
      visit(step);
      __syncthreads();
      t = step.before;
    }
    log_start_ = behind_[staged.start_row()];
    log_partition += log_start_;
  }

  SEQLABEL_DEVICE void open(int64_t sequence) {
    open(sequence, [](const Step&) {});
  }

  // Calls visit(step) for each step of a regular sequence, with Q at that step ready to look up.
  template <class Visit>
  SEQLABEL_DEVICE void walk(bool forwards, Visit visit) {
#pragma unroll 1
    for (int n = 0; n <= extent.last - extent.first; ++n) {
      const int t = forwards ? extent.first + n : extent.last - n;
      if (staged.positions_of(b)[t].tag == kDropped) continue;
      const Step step = step_into(t);
      __syncthreads();
      recall(step);
      __syncthreads();
      visit(step);
    }
    __syncthreads();
  }

  SEQLABEL_DEVICE double ahead(int j) const { return ahead_[j]; }

  SEQLABEL_DEVICE double log_probability(int i, int j) const {
    const double score = staged.parameter(i, j) + ahead_[j];
    return score == -kInfinity ? score : min(score - behind_[i], 0.0);
  }

  // Q[i][j]. With `by_column`, neighbouring threads should differ in i and not in j.
  SEQLABEL_DEVICE double probability(int i, int j, bool by_column = false) const {
    if (inverse_[i] < 0) return exp(log_probability(i, j));
    const double factor = by_column ? staged.factors.by_column[staged.transposed_cell(i, j)]
                                    : staged.factors.by_row[staged.cell(i, j)];
    return factor * factor_[j] * inverse_[i];
  }

  // Every tag and row belongs to one thread throughout.
  template <class Body>
  SEQLABEL_DEVICE void each_tag(Body body) const {
#pragma unroll 1
    for (int j = threadIdx.x; j < num_tags; j += blockDim.x) body(j);
  }

  template <class Body>
  SEQLABEL_DEVICE void each_row(const Step& step, Body body) const {
#pragma unroll 1
    for (int i = step.first_row + threadIdx.x; i < step.end_row; i += blockDim.x) body(i);
  }

 private:
  // A sum above exp(-460), or 1e-200, has lost nothing that matters to underflow near 1e-308.
  static constexpr double kLogTiny = -460;

  SEQLABEL_DEVICE double* history(int t) const {
    return domain_.rows + staged.emissions_of(b) / 2 + int64_t{t} * (num_tags + 1);
  }

  SEQLABEL_DEVICE Step step_into(int t) const {
    const Position* positions = staged.positions_of(b);
    const int before = t == extent.first ? -1 : staged.position_before(b, t);
    const int start = staged.start_row();
    if (before < 0) return {t, before, start, start + 1, start, positions[t].tag};
    return {t, before, 0, num_tags, positions[before].tag, positions[t].tag};
  }

  SEQLABEL_DEVICE void set_ahead(int j, double value) {
    ahead_[j] = value;
    factor_[j] = exp(value);
  }

  // From log b[t] in `behind_`. False if no path goes through this position.
  SEQLABEL_DEVICE bool look_ahead(int t) {
    double top = -kInfinity;
    each_tag([&](int j) {
      history(t)[j] = behind_[j];
      ahead_[j] = staged.centred_emission(b, t, j) + behind_[j];
      top = max(top, ahead_[j]);
    });
    top = whole_block().reduce(top, Max());
    log_partition += top + staged.positions_of(b)[t].shift;
    if (threadIdx.x == 0) history(t)[num_tags] = top;
    each_tag([&](int j) { set_ahead(j, ahead_[j] - top); });
    __syncthreads();
    return top != -kInfinity;
  }

  SEQLABEL_DEVICE double log_sum(int i) const {
    double sum = 0;
#pragma unroll 8
    for (int j = 0; j < num_tags; ++j) {
      sum += staged.factors.by_column[staged.transposed_cell(i, j)] * factor_[j];
    }
    const double relative = log(sum);
    if (relative >= kLogTiny) return staged.ranges[i].high + relative;
    double top = -kInfinity;
#pragma unroll 1
    for (int j = 0; j < num_tags; ++j) top = max(top, staged.parameter(i, j) + ahead_[j]);
    if (top == -kInfinity) return top;
    sum = 0;
#pragma unroll 1
    for (int j = 0; j < num_tags; ++j) sum += exp(staged.parameter(i, j) + ahead_[j] - top);
    return top + log(sum);
  }

  // Brings back the vectors as they were at this step of the backward pass.
  SEQLABEL_DEVICE void recall(const Step& step) {
    const double* saved = history(step.t);
    each_tag([&](int j) {
      set_ahead(j, staged.centred_emission(b, step.t, j) + saved[j] - saved[num_tags]);
    });
    each_row(step, [&](int i) {
      behind_[i] = step.before < 0 ? log_start_ : history(step.before)[i];
      const double relative = behind_[i] - staged.ranges[i].high;
      inverse_[i] = behind_[i] == -kInfinity ? 0 : relative >= kLogTiny ? exp(-relative) : -1;
    });
  }

  const LogDomain& domain_;
  int vectors_taken_ = 0;
  double* const ahead_;
  double* const factor_;   // exp(ahead)
  double* const behind_;   // log b[t-1]
  double* const inverse_;  // 1 / the row's sum; 0 with no way on, and -1 if the sum is tiny
  double log_start_ = 0;
};

// Gathers the gradients of a block's sequences from the gradients of their steps' scores.
class Gradients {
 public:
  // Takes what shared memory is left, so it comes after the last new_vector. The block's partial
  // sum already holds what the float32 kernels have counted, if they ran.
  SEQLABEL_DEVICE Gradients(Posterior& posterior, const Partials& partials)
      : posterior_(posterior),
        staged_(posterior.staged),
        partial_(partials.of(posterior.slot())),
        sums_(partial_ ? posterior.scratch.take(partials.size, partial_) : nullptr) {
    each_cell([&](int64_t cell) { sums_[cell] = staged_.verdicts ? partial_[cell] : 0; });
  }

  // For a sequence that has no gradient to push: NaN if it is undefined, and zeros otherwise.
  SEQLABEL_DEVICE void give_up() const {
    const double value = posterior_.extent.undefined ? kNan : 0;
#pragma unroll 1
    for (int t = 0; t < staged_.length; ++t) {
      if (staged_.positions_of(posterior_.b)[t].tag == kDropped) continue;
      posterior_.each_tag([&](int j) { store(value, staged_.gradient, posterior_.b, t, j); });
    }
    if (posterior_.extent.undefined) each_cell([&](int64_t cell) { sums_[cell] = kNan; });
  }

  // Adds pair(i), the gradient of the step from row i to this thread's tag j, wherever it belongs,
  // and gives its sum over the rows.
  template <class Pair>
  SEQLABEL_DEVICE double add_column(const Step& step, int j, Pair pair) const {
    double total = 0;
#pragma unroll 2
    for (int i = step.first_row; i < step.end_row; ++i) {
      const double value = pair(i);
      total += value;
      if (sums_) sums_[staged_.cell(i, j)] += value;
    }
    store(total, staged_.gradient, posterior_.b, step.t, j);
    if (sums_ && step.t == posterior_.extent.last) {
      sums_[staged_.cell(staged_.end_row(), j)] += total;
    }
    return total;
  }

  SEQLABEL_DEVICE void finish() const {
    if (sums_ != partial_) each_cell([&](int64_t cell) { partial_[cell] = sums_[cell]; });
  }

 private:
  // A thread touches only the columns of its own tags, so the sums need no barrier.
  template <class Body>
  SEQLABEL_DEVICE void each_cell(Body body) const {
#pragma unroll 1
    for (int row = 0; row < staged_.table_rows() && sums_; ++row) {
      posterior_.each_tag([&](int j) { body(staged_.cell(row, j)); });
    }
  }

  const Posterior& posterior_;
  const Staged& staged_;
  double* const partial_;
  double* const sums_;
};

}  // namespace seqlabel::cuda
