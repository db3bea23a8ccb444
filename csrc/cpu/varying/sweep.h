// Forward-backward over transitions for each position.
//
// The forward step's weights, over their column's total, are p(y_{t-1} = i | y_t = j, x). So the
// way back needs no exponential: it multiplies them by the marginals at t, which gives each move's
// probability, and adds those up to the marginals at t - 1. Where the gradient has a matrix for
// each move, the weights wait in it, or their logarithms. Otherwise they are computed again.
#pragma once

#include "../chain/gradients.h"
#include "../chain/tasks.h"
#include "steps.h"

namespace seqlabel::SEQLABEL_ISA {

// One task's passes, and its gradient of the transitions.
template <class Real>
class Sweep {
 public:
  // `moves` is that gradient. With `wants_logs`, each step also leaves its weights' logarithms.
  Sweep(const Chain& chain, const View<4>& transitions, const View<4>& moves, bool wants_logs,
        TaskGradients& gradients, int64_t longest, Context& context)
      : steps(chain, transitions, context),
        width(steps.width),
        gradients(gradients),
        marginals(context.allocate<double>(width.padded())),
        wants_logs(wants_logs),
        moves_(moves),
        owns_moves_(moves.shape[0] == chain.batch_size()),
        shares_time_(moves && moves.shape[1] < chain.padded_length() - 1),
        keeps_weights_(moves && !shares_time_ && owns_moves_),
        rows_(context.allocate<double>(longest, width.padded())),
        peaks_(context.allocate<double>(width.padded())),
        totals_(context.allocate<Real>(keeps_weights_ ? longest : 1, width.padded())),
        scratch_{context.allocate<Real>(width.num_tags, width.padded()),
                 wants_logs ? width.num_tags : width.padded()},
        logs_{wants_logs ? context.allocate<Real>(width.num_tags, width.padded()) : nullptr,
              width.padded()},
        sums_(shares_time_ ? context.allocate<double>(width.num_tags, width.padded()) : nullptr) {}

  void open() {
    gradients.open();
    if (!owns_moves_) fill_moves(0, 0, moves_.shape[1], 0);
  }

  // The emissions, and from `forward` on log alpha.
  double* row(int64_t t) const { return rows_ + t * width.padded(); }
  Real* totals(int64_t t) const { return totals_ + (keeps_weights_ ? t * width.padded() : 0); }
  Square<Real> weights(const Sequence& sequence, int64_t t) const {
    return keeps_weights_ && !wants_logs ? moves(sequence, t) : scratch_;
  }
  Square<Real> logs(const Sequence& sequence, int64_t t) const {
    return keeps_weights_ && wants_logs ? moves(sequence, t) : logs_;
  }

  // Once the emissions are in the rows: returns their log Z, and calls weighed(t) at each move. It
  // leaves the last position's marginals, up to a factor.
  template <class Weighed>
  double forward(const Sequence& sequence, const Weighed& weighed) {
    const int64_t last = sequence.length - 1;
    bool is_defined = true;
    double log_partition = steps.add_and_centre(row(0), steps.start);
    for (int64_t t = 1; t <= last; ++t) {
      is_defined &= weigh(sequence, t);
      steps.add_logs(peaks_, totals(t), peaks_);
      log_partition += steps.add_and_centre(row(t), peaks_);
      weighed(t);
    }
    log_partition += steps.add_and_centre(row(last), steps.end);
    if (!is_defined || !(log_partition < kInfinity)) return kNan;
    if (log_partition == -kInfinity) return log_partition;
    each_double([&](int64_t j) { store(marginals + j, exp(load(row(last) + j))); });
    return log_partition + __builtin_log(sum(marginals));
  }

  // Writes the sequence's gradients. Unless `value` is finite they are zeros or NaN; else it calls
  // step(t) from the last position to the first, with the weights at hand.
  template <class Step>
  void backward(const Sequence& sequence, double value, const Step& step) {
    if (!gradients.wants_emissions()) return;
    const bool has_gradient = sequence.length && __builtin_isfinite(value);
    if (owns_moves_) clear_moves(sequence, has_gradient && !shares_time_);
    if (!has_gradient) {
      gradients.fill(sequence, __builtin_isnan(value) ? kNan : 0);
      for (int64_t t = 1; moves_ && __builtin_isnan(value) && t < sequence.length; ++t) {
        fill_moves(sequence.index, sequence.positions[t] - 1, 1, kNan);
      }
      return;
    }
    const int64_t K = width.num_tags, size = width.padded();
    if (sums_) clear(sums_, K * size);
    for (int64_t t = sequence.length - 1; t >= 0; --t) {
      if (t > 0 && !keeps_weights_) weigh(sequence, t);
      if (t > 0 && keeps_weights_ && wants_logs) recover_weights(sequence, t);
      step(t);
    }
    for (int64_t i = 0; sums_ && i < K; ++i) {
      Real* out = &moves_.template at<Real>(sequence.index, 0, i);
      for (int64_t j = 0; j < K; ++j) out[j] += static_cast<Real>(sums_[i * size + j]);
    }
    gradients.finish(sequence);
  }

  // Calls terms(i, j, part, weights, vectors) for the weights of each vector of moves into t. That
  // fills N vectors, which are summed over j into outs[n][i]. The last, times `scale`, goes to the
  // gradient.
  template <int N, class Terms>
  SEQLABEL_INLINE void pass_back(const Sequence& sequence, int64_t t, double* const (&outs)[N],
                                 Real scale, const Terms terms) const {
    const Width<Real> row = width;
    const Square<Real> given = weights(sequence, t);
    const auto pass = [&](const auto& give) SEQLABEL_LAMBDA {
      in_groups<4>(row.num_tags, [&](int64_t i, auto count) SEQLABEL_LAMBDA {
        RowSum<Real> leaving[count()][N];
        Vec<Real> sums[count()], vectors[count()][N];
        const auto take = [&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
          unrolled<count()>([&](int r) SEQLABEL_LAMBDA {
            terms(i + r, j, part, given[i + r].read(j, part), vectors[r]);
            unrolled<N>([&](int n) SEQLABEL_LAMBDA { leaving[r][n].add(j, vectors[r][n]); });
          });
          unrolled<count()>(
              [&](int r) SEQLABEL_LAMBDA { give(i + r, j, part, vectors[r][N - 1] * scale); });
        };
        // The tail first: its load reaches into the next row, and would wait for a store there.
        const int64_t last = row.padded() - row.lanes;
        take(last, row.tail);
        for (int64_t j = 0; j < last; j += row.lanes) take(j, Whole{});
        unrolled<N>([&](int n) SEQLABEL_LAMBDA {
          unrolled<count()>([&](int r) SEQLABEL_LAMBDA { sums[r] = leaving[r][n].lanes(); });
          reduce_each(sums, Add{});
          unrolled<count()>([&](int r) SEQLABEL_LAMBDA { outs[n][i + r] = sums[r][0]; });
        });
      });
    };
    if (!moves_) return pass([](auto...) SEQLABEL_LAMBDA {});
    if (double* sums = sums_) {
      return pass([&](int64_t i, int64_t j, const auto&, Vec<Real> pairs) SEQLABEL_LAMBDA {
        const Wide<Real> wide(pairs);
        double* sum = sums + i * row.padded() + j;
        wide.each([&](int n, int lane)
                      SEQLABEL_LAMBDA { store(sum + lane, load(sum + lane) + wide.part[n]); });
      });
    }
    const Square<Real> out = moves(sequence, t);
    const bool adds = !owns_moves_;
    pass([&](int64_t i, int64_t j, const auto& part, Vec<Real> pairs) SEQLABEL_LAMBDA {
      out[i].write(j, part, adds ? out[i].read(j, part) + pairs : pairs);
    });
  }

  // After `pass_back`: takes `scale` from the gradient of one move into t.
  void subtract(const Sequence& sequence, int64_t t, int64_t from, int64_t to, double scale) const {
    if (sums_) {
      sums_[from * width.padded() + to] -= scale;
    } else if (moves_) {
      moves(sequence, t)[from].data[to] -= static_cast<Real>(scale);
    }
  }

  // body(j) for each vector of a row of double.
  template <class Body>
  SEQLABEL_INLINE void each_double(const Body& body) const {
    for (int64_t j = 0, size = width.padded(); j < size; j += kLanes<double>) body(j);
  }

  double sum(const double* values) const {
    Doubles total{};
    each_double([&](int64_t j) { total += load(values + j); });
    return reduce(total, Add{})[0];
  }

  Steps<Real> steps;
  const Width<Real> width;
  TaskGradients& gradients;
  double* const marginals;
  const bool wants_logs;

 private:
  Square<Real> moves(const Sequence& sequence, int64_t t) const {
    return {&moves_.template at<Real>(sequence.index, sequence.positions[t] - 1), width.num_tags};
  }

  void fill_moves(int64_t b, int64_t first, int64_t count, Real value) const {
    if (!moves_ || count == 0) return;
    Real* values = &moves_.template at<Real>(b, first);
    const int64_t size = count * width.num_tags * width.num_tags;
    if (value == 0) return clear(values, size);
    for (int64_t n = 0; n < size; ++n) values[n] = value;
  }

  void clear_moves(const Sequence& sequence, bool spares_those_taken) const {
    if (!spares_those_taken) return fill_moves(sequence.index, 0, moves_.shape[1], 0);
    int64_t next = 0;
    for (int64_t t = 1; t <= sequence.length; ++t) {
      const int64_t taken = t < sequence.length ? sequence.positions[t] - 1 : moves_.shape[1];
      fill_moves(sequence.index, next, taken - next, 0);
      next = taken + 1;
    }
  }

  bool weigh(const Sequence& sequence, int64_t t) {
    steps.move_into(sequence, t);
    return steps.weigh(row(t - 1), peaks_, weights(sequence, t), totals(t), logs(sequence, t));
  }

  // From their logarithms. Neither matrix has padding, so it is one run of vectors.
  void recover_weights(const Sequence& sequence, int64_t t) const {
    const Width<Real> all(width.num_tags * width.num_tags);
    const auto from = logs(sequence, t)[0], to = scratch_[0];
    in_groups<4>(all.padded() / all.lanes - 1, [&](int64_t first, auto count) SEQLABEL_LAMBDA {
      Vec<Real> values[count()];
      unrolled<count()>(
          [&](int n) SEQLABEL_LAMBDA { values[n] = from.read((first + n) * all.lanes, Whole{}); });
      exp_each(values);
      unrolled<count()>(
          [&](int n) SEQLABEL_LAMBDA { to.write((first + n) * all.lanes, Whole{}, values[n]); });
    });
    const int64_t last = all.padded() - all.lanes;
    to.write(last, all.tail, exp(from.read(last, all.tail)));
  }

  const View<4> moves_;
  const bool owns_moves_, shares_time_, keeps_weights_;
  double *rows_, *peaks_;
  Real* totals_;
  Square<Real> scratch_, logs_;
  double* sums_;  // of a sequence's moves, where all share one matrix
};

// Calls worker.run(sequence) for every sequence, where worker is make(moves, gradients, longest)
// and has a `sweep`. Then it completes the parameters' gradients.
template <class Real, class Make>
void sweep_all(const Sequences& sequences, int64_t num_tags, const ChainGradients& out,
               const View<4>& gradient, Context& context, const Make& make) {
  Gradients gradients(out, context);
  // Where the sequences share a gradient, each task but the first adds up a copy of its own.
  const Schedule schedule = deal(sequences, cycles_per_step<Real>(num_tags, 40), context);
  const bool is_shared = gradient && gradient.shape[0] < sequences.count;
  const int64_t size = is_shared ? gradient.shape[1] * num_tags * num_tags : 0;
  Real* copies = context.allocate<Real>(schedule.tasks - 1, size);
  run_workers(
      schedule, context,
      [&](int task, const Sequences& share) {
        View<4> moves = gradient;
        if (is_shared && task > 0) moves.data = copies + (task - 1) * size;
        return make(moves, gradients.for_task(task), longest(share));
      },
      [](auto& worker, const Sequences& share) {
        worker.sweep.open();
        for (const Sequence& sequence : share) worker.run(sequence);
      });
  Real* total = static_cast<Real*>(gradient.data);
  for (int task = 1; task < schedule.tasks; ++task, copies += size) {
    for (int64_t n = 0; n < size; ++n) total[n] += copies[n];
  }
  gradients.write_parameters();
}

}  // namespace seqlabel::SEQLABEL_ISA
