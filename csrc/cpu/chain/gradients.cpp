#include "gradients.h"

#include <new>

namespace seqlabel::SEQLABEL_ISA {

TaskGradients::TaskGradients(const ChainGradients& out, Context& context)
    : out_(&out),
      width_(greater<int64_t>(out.emissions.shape[2], 1)),
      pitch_(Width<float>(width_.num_tags).padded()),
      sums_(out.start ? context.allocate<double>(width_.num_tags + 2, pitch_) : nullptr) {}

void TaskGradients::open() {
  if (sums_ && !open_) clear(sums_, (width_.num_tags + 2) * pitch_);
  open_ = true;
}

void TaskGradients::write(const Sequence& sequence, int64_t t, const double* row) const {
  write_row(row, width_, emissions(), emissions().offset(sequence.index, sequence.positions[t]));
}

void TaskGradients::finish(const Sequence& sequence) const {
  if (!wants_emissions()) return;
  fill_rows(sequence, sequence.length, emissions().shape[1], 0);
  if (sums_ && sequence.length > 0) add_edges(sequence);
  if (!keeps_each()) return;
  for (int64_t i = 0; i < width_.num_tags + 2; ++i) {
    write_row(from(i), width_, out_->each, out_->each.offset(sequence.index, i));
  }
  clear(sums_, (width_.num_tags + 2) * pitch_);
}

void TaskGradients::add_edges(const Sequence& sequence) const {
  with_dense_rows<double>(emissions(), [&](auto rows) {
    const auto add = [&](int64_t t, double* sums) {
      const auto row = rows + emissions().offset(sequence.index, sequence.positions[t]);
      width_.each_part([&](int64_t j, const auto& part) {
        store(sums + j, load(sums + j) + row.read(j, part));
      });
    };
    add(0, from(width_.num_tags));
    add(sequence.length - 1, from(width_.num_tags + 1));
  });
}

void TaskGradients::fill(const Sequence& sequence, double value) const {
  if (!wants_emissions()) return;
  fill_rows(sequence, 0, sequence.length, value);
  if (sums_ && value != 0 && sequence.length > 1) {
    for (int64_t n = 0; n < width_.num_tags * pitch_; ++n) sums_[n] = value;
  }
  finish(sequence);
}

void TaskGradients::fill_rows(const Sequence& sequence, int64_t first, int64_t last,
                              double value) const {
  const View<3> out = emissions();
  const int32_t* positions = sequence.positions;
  const auto fill_as = [&](auto real) {
    using Real = decltype(real);
    const DenseRow<Real, Native<Real>> rows{static_cast<Real*>(out.data) +
                                            out.offset(sequence.index)};
    const Vec<Real> values = splat(real);
    with_width<Real>(out.shape[2], [&](const auto width) {
      for (int64_t t = first; t < last; ++t) {
        const auto row = rows + positions[t] * out.strides[1];
        width.each_part([&](int64_t j, const auto& part) { row.write(j, part, values); });
      }
    });
  };
  if (first == last) return;
  out.dtype == Dtype::float32 ? fill_as(static_cast<float>(value)) : fill_as(value);
}

Gradients::Gradients(const ChainGradients& out, Context& context)
    : out_(out), context_(context), tasks_(context.allocate<TaskGradients>(context.threads())) {}

TaskGradients& Gradients::for_task(int task) {
  if (task == count_) new (tasks_ + count_++) TaskGradients(out_, context_);
  return tasks_[task];
}

void Gradients::write_parameters() {
  if (!out_.start || out_.each) return;
  const TaskGradients& total = tasks_[0];
  const int64_t K = total.width_.num_tags;
  const int tasks = count_tasks(0.5 * K * K * count_, K, context_);
  context_.parallel(tasks, [&](int task) {
    for (int64_t i = (K + 2) * task / tasks; i < (K + 2) * (task + 1) / tasks; ++i) {
      double* row = total.from(i);
      for (int other = 1; other < count_; ++other) {
        const double* more = tasks_[other].from(i);
        total.width_.each([&](int64_t j) { store(row + j, load(row + j) + load(more + j)); });
      }
      if (i < K && out_.transitions)
        write_row(row, total.width_, out_.transitions, out_.transitions.offset(i));
      if (i >= K) write_row(row, total.width_, i == K ? out_.start : out_.end, 0);
    }
  });
}

}  // namespace seqlabel::SEQLABEL_ISA
