// With M, S, F and E[t] the exponentials of the transitions, start, end and emissions, each less
// its largest entry:
//
//   forward    u = (a[t-1] @ M) * E[t], with S for the product at t = 0;  a[t] = u / c[t],
//              c[t] = sum(u);  c[L] = sum(a[L-1] * F);  log Z = sum of log c
//   backward   b[L-1] = F / c[L];  g = (b[t] + floor) / c[t];  w[t] = E[t] * g;  b[t-1] = M @ w[t]
//   gradients  marginals a[t] * b[t];  expected transitions M * sum of outer(a[t-1], w[t])
//
// The guard. Underflow only ever removes mass, at most 2^-125 at a time. The floor makes up for
// what a backward step can lose, so b bounds the exact vector from above, and the share of Z that
// the forward pass lost is at most N 2^-125 times the sum of all g: the risk. docs/numerics.md has
// more.
//
// Layout. A group of sequences, longest first, takes each step together, as the rows of one matrix
// product. Each keeps its rows of a, E and w contiguous in the task's scratch.
#pragma once

#include "../gradients.h"
#include "../tasks.h"
#include "factors.h"

namespace seqlabel::SEQLABEL_ISA {

// Between two corrections of a vector, its rounding errors stay below 1e-6.
constexpr int64_t kStepsPerCorrection = 4;

// The scratch of one sequence of a group.
struct Lane {
  float* alpha;     // a
  float* factors;   // centred emissions, then E
  float* ahead;     // w, which takes the place of E unless all rows are kept
  float* beta;      // b, or null unless all rows are kept
  float* inverses;  // 1 / c
  float* gradient;  // where to write the marginals times `scale`: its first row, or null
  const int32_t* positions;
  Floats risk;
  float floor, scale;
  double risk_limit;
  double offset;  // added to the sum of log c to give the value
};

class Recursion {
 public:
  Recursion(const Factors& factors, const Sequences& share, bool keeps_all_rows, Context& context);

  // Scratch for all rows of all lanes, `span` apart.
  float* allocate_rows(Context& context) const { return context.allocate<float>(size, span); }

  // Calls run(group) for each group of the share. An empty sequence has the value 0.
  template <class Run>
  void each_group(const Sequences& share, double* values, TaskGradients& gradients,
                  const Run& run) const {
    gradients.open();
    const int64_t filled = reaching(share, 0, share.count);
    for (const Sequence& empty : share.slice(filled, share.count)) {
      values[empty.index] = 0;
      gradients.finish(empty);
    }
    for (int64_t first = 0; first < filled; first += size) {
      run(share.slice(first, lesser(size, filled - first)));
    }
  }

  // Puts the centred emissions in the lane. Returns what centring them and the parameters takes
  // from every path, or NaN if the sequence is undefined.
  double read(const Chain& chain, const View<3>& candidates, const Sequence& sequence,
              Lane& lane) const;

  // Makes them E. The guard will allow `strictness` times less error than a loss needs.
  void exponentiate(const Sequence& sequence, Lane& lane, double strictness = 1) const;

  void forward(const Sequences& group) const;
  void backward(const Sequences& group, int64_t out_stride = 0) const;

  // The lane's offset plus the sum of log c; NaN unless that is finite and the guard accepts it.
  static double value_of(const Sequence& sequence, const Lane& lane);

  const Factors& factors;
  const int64_t size, span;  // lanes in a group, and the distance between their rows
  Lane* const lanes;
  float* const scratch;  // a row for each lane

 private:
  template <class Width>
  void forward(Width width, const Sequences& group) const;
  template <class Width>
  void backward(Width width, const Sequences& group, int64_t out_stride) const;
};

// Adds sums of outer products, times a table, to the transitions' gradient.
class PairCounts {
 public:
  // It does nothing unless the parameters' gradients are wanted.
  PairCounts(const Panels<float>& table, const Width<float>& width, TaskGradients& gradients,
             Context& context);

  // `scale` times the sum of outer(before[t-1], after[t]) over a sequence's moves.
  void add(const float* before, const float* after, int64_t length, double scale);

  // Hands over what has gathered.
  void flush();

 private:
  const Panels<float>& table_;
  const Width<float>& width_;
  TaskGradients& gradients_;
  float* counts_ = nullptr;  // (K, padded)
  float* scaled_ = nullptr;  // some rows of `before`
  double unit_ = 1;          // divided out of the counts, so that no scale overflows them
  int64_t pending_ = 0;      // products in the counts
};

// Gives each task a Worker(job, share, its gradients, context), and calls its run(share).
template <class Worker, class Job>
void run_job(const Job& job, const Schedule& schedule, Gradients& gradients, Context& context) {
  run_workers(
      schedule, context,
      [&](int task, const Sequences& share) {
        return Worker(job, share, gradients.for_task(task), context);
      },
      [](Worker& worker, const Sequences& share) { worker.run(share); });
}

}  // namespace seqlabel::SEQLABEL_ISA
