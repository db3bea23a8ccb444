// The loss and log Z: one run of the recursion, whose backward pass writes the marginals.
#include "recursion.h"
#include "scaled.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

// What the tasks of one call share.
struct Job {
  const CrfLoss& loss;
  const Factors& factors;
  const double* scales;
  double* values;
};

class Worker {
 public:
  Worker(const Job& job, const Sequences& share, TaskGradients& gradients, Context& context)
      : job_(job),
        gradients_(gradients),
        recursion_(job.factors, share, /*keeps_all_rows=*/false, context),
        counts_(job.factors.steps, job.factors.width, gradients, context) {}

  void run(const Sequences& share) {
    recursion_.each_group(share, job_.values, gradients_,
                          [&](const Sequences& group) { run_group(group); });
    counts_.flush();
  }

 private:
  void run_group(const Sequences& group) {
    Lane* lanes = recursion_.lanes;
    for (int64_t r = 0; r < group.count; ++r) load_sequence(group[r], lanes[r]);
    recursion_.forward(group);
    if (gradients_.wants_emissions() || !job_.factors.cannot_underflow(longest(group))) {
      recursion_.backward(group, gradients_.emissions().strides[1]);
    }
    for (int64_t r = 0; r < group.count; ++r) {
      const double value = Recursion::value_of(group[r], lanes[r]);
      job_.values[group[r].index] = group[r].tags && value <= 0 ? 0 : value;
      if (!__builtin_isnan(value) && gradients_.wants_emissions())
        add_gradients(group[r], lanes[r]);
    }
  }

  // The gold score comes from the same rounded numbers as E, so that their errors cancel.
  void load_sequence(const Sequence& sequence, Lane& lane) const {
    const int64_t pitch = job_.factors.width.pitch(), length = sequence.length;
    lane.offset = recursion_.read(job_.loss.chain, job_.loss.candidates, sequence, lane);
    if (sequence.tags && !__builtin_isnan(lane.offset)) {
      double gold = job_.factors.scores.centred_score(sequence.tags, length);
      for (int64_t t = 0; t < length; ++t) gold += lane.factors[t * pitch + sequence.tags[t]];
      lane.offset = -gold;
    }
    recursion_.exponentiate(sequence, lane);
    const View<3>& out = gradients_.emissions();
    lane.gradient = out ? &out.at<float>(sequence.index) : nullptr;
    lane.positions = sequence.positions;
    lane.scale = job_.scales[sequence.index];
  }

  void add_gradients(const Sequence& sequence, const Lane& lane) {
    const double exact = job_.scales[sequence.index];
    counts_.add(lane.alpha, lane.ahead, sequence.length, exact);
    if (gradients_.keeps_each()) counts_.flush();
    if (const int32_t* tags = sequence.tags) {
      const int64_t out_stride = gradients_.emissions().strides[1];
      const float scale = lane.scale;
      for (int64_t t = 0; t < sequence.length; ++t) {
        lane.gradient[sequence.positions[t] * out_stride + tags[t]] -= scale;
      }
      for (int64_t t = 1; gradients_.wants_parameters() && t < sequence.length; ++t) {
        gradients_.from(tags[t - 1])[tags[t]] -= exact;
      }
    }
    gradients_.finish(sequence);
  }

  const Job& job_;
  TaskGradients& gradients_;
  const Recursion recursion_;
  PairCounts counts_;
};

}  // namespace

void scaled_loss(const CrfLoss& loss, Sequences sequences, const double* scales, double* values,
                 Gradients& gradients, Context& context) {
  Factors factors(loss.chain, context);
  const double cost =
      cycles_per_position<float>(loss.chain.num_tags(), loss.gradients.emissions ? 3 : 1);
  const Schedule schedule = deal(sequences, cost, context);
  if (loss.gradients.emissions || !factors.cannot_underflow(longest(schedule.shares[0]))) {
    factors.fill_steps_back(context);
  }
  run_job<Worker>(Job{loss, factors, scales, values}, schedule, gradients, context);
}

}  // namespace seqlabel::SEQLABEL_ISA
