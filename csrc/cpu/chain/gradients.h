// Collects a chain's gradients. Emission rows go straight to the output. Each task adds up the
// parameters' in float64, and the tasks' sums are added in order, so that results repeat.
#pragma once

#include "../sequences.h"
#include "../vectors/rows.h"

namespace seqlabel::SEQLABEL_ISA {

class TaskGradients {
 public:
  TaskGradients(const ChainGradients& out, Context& context);

  // Before anything else, on the task's own thread.
  void open();

  SEQLABEL_INLINE bool wants_emissions() const { return bool(out_->emissions); }
  SEQLABEL_INLINE bool wants_parameters() const { return sums_ != nullptr; }
  // Whether `finish` hands the sums over as that sequence's own.
  SEQLABEL_INLINE bool keeps_each() const { return bool(out_->each); }
  SEQLABEL_INLINE const View<3>& emissions() const { return out_->emissions; }
  // The sums for the transitions from a tag, padded to whole vectors of float.
  SEQLABEL_INLINE double* from(int64_t tag) const { return sums_ + tag * pitch_; }

  void write(const Sequence& sequence, int64_t t, const double* row) const;

  // Once its counted rows are written: zeroes the others, and adds its start and end gradients.
  void finish(const Sequence& sequence) const;

  // The whole gradient of a sequence that is impossible (0) or undefined (NaN).
  void fill(const Sequence& sequence, double value) const;

 private:
  friend class Gradients;
  void add_edges(const Sequence& sequence) const;
  void fill_rows(const Sequence& sequence, int64_t first, int64_t last, double value) const;

  const ChainGradients* out_;
  Width<double> width_;
  int64_t pitch_;
  double* sums_;  // K rows of transitions, then the starts, then the ends
  bool open_ = false;
};

class Gradients {
 public:
  Gradients(const ChainGradients& out, Context& context);

  // On the calling thread, in order of task. A second schedule gets the same ones again.
  TaskGradients& for_task(int task);

  SEQLABEL_INLINE bool wants_emissions() const { return bool(out_.emissions); }

  void write_parameters();

 private:
  const ChainGradients& out_;
  Context& context_;
  TaskGradients* tasks_;
  int count_ = 0;
};

}  // namespace seqlabel::SEQLABEL_ISA
