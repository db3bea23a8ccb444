// The parameters of the scaled recursion: their exponentials, and the guard's limits.
#pragma once

#include "../scores.h"

namespace seqlabel::SEQLABEL_ISA {

// Shared by all tasks.
class Factors {
 public:
  Factors(const Chain& chain, Context& context)
      : scores(chain, context),
        width(scores.width),
        steps(width, context),
        steps_back(width, context),
        start(context.allocate<float>(width.padded())),
        end(context.allocate<float>(width.padded())) {
    const int64_t K = width.num_tags;
    const int tasks = count_tasks(3.0 * K * K, K, context);
    context.parallel(tasks, [&](int task) {
      for (int64_t i = K * task / tasks; i < K * (task + 1) / tasks; ++i) {
        exponentiate(scores.transitions, i, [&](int64_t j) { return steps.at(i, j); });
      }
    });
    if (scores.may_be_banded()) steps.skip_zeros(width, context);
    exponentiate(scores.start, 0, [&](int64_t j) { return start + j; });
    exponentiate(scores.end, 0, [&](int64_t j) { return end + j; });
  }

  // For a backward pass.
  void fill_steps_back(Context& context) {
    transpose(steps, width, 0.0f, steps_back);
    if (scores.may_be_banded()) steps_back.skip_zeros(width, context);
  }

  float floor(int64_t length) const { return 0x1p-24 / guard_size(length); }
  double risk_limit(int64_t length) const { return 0x1p99 / guard_size(length); }

  // If no factor is below exp(-spread), then neither is any c, and b stays below exp(spread). A
  // call that wants no gradient can then do without the backward pass.
  bool cannot_underflow(int64_t length) const {
    const double spread =
        greater(scores.transitions.spread, greater(scores.start.spread, scores.end.spread));
    return 2.0 * (length + 1) * width.padded() * __builtin_exp(2 * spread) <= risk_limit(length);
  }

  Parameters<float> scores;
  Width<float> width;
  Panels<float> steps, steps_back;  // M, and room for its transpose
  float *start, *end;

 private:
  double guard_size(int64_t length) const { return length + 2.0 * width.num_tags + 4; }

  // In float64, since the same rounding error would come back at every position.
  template <class Target>
  void exponentiate(const Table<float>& table, int64_t row, const Target& target) const {
    const FlushDenormals flushing;
    const auto source = wide_row(table.values + row * width.padded());
    for (int64_t j = 0; j < width.padded(); j += kLanes<double>) {
      wide_row(target(j)).write(0, Whole{}, exp(source.read(j, Whole{}) - table.peak));
    }
  }
};

}  // namespace seqlabel::SEQLABEL_ISA
