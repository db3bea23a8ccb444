#include "../kernels.h"
#include "flow.h"
#include "scaled/scaled.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

void read_exactly(const ConditionalsReader& reader, const Sequence& sequence,
                  const ConditionalRows& rows, Flow& flow) {
  if (sequence.length == 0) return flow.gradients.finish(sequence);
  const double log_partition = flow.posterior.solve(sequence);
  const bool is_possible = __builtin_isfinite(log_partition);
  const double otherwise = __builtin_isnan(log_partition) ? kNan : 0;
  for (int64_t t = 0; t < sequence.length; ++t) {
    rows.logs[t] = is_possible ? flow.posterior.conditional(sequence.tags, t) : log_partition;
    if (rows.marginals) rows.marginals[t] = otherwise;
  }
  if (rows.marginals && is_possible) flow.find_marginals(sequence, rows.marginals);
  if (!reader.read(sequence, rows) || !is_possible) return flow.gradients.fill(sequence, otherwise);
  flow.add_gradients(sequence,
                     [&](int64_t t) { return rows.logs[t] == -kInfinity ? 0 : rows.weights[t]; });
}

class PlainConditionals final : public ConditionalsReader {
 public:
  explicit PlainConditionals(const CrfConditionals& call) : call_(call) {
    for (int64_t b = 0; b < call.result.shape[0] && call.result.shape[1] > 0; ++b) {
      clear(&call.result.at<double>(b), call.result.shape[1]);
    }
  }

  bool read(const Sequence& sequence, const ConditionalRows& rows) const override {
    for (int64_t t = 0; t < sequence.length; ++t) {
      const int64_t b = sequence.index, position = sequence.positions[t];
      if (call_.result) call_.result.at<double>(b, position) = rows.logs[t];
      if (rows.weights) rows.weights[t] = -read_number(call_.upstream, b, position);
    }
    return true;
  }

 private:
  const CrfConditionals& call_;
};

}  // namespace

void read_conditionals(const Chain& chain, bool is_float64, const ConditionalsReader& reader,
                       Sequences sequences, Gradients& gradients, Context& context) {
  if (!is_float64) {
    double* verdicts = context.allocate<double>(chain.batch_size());
    scaled_conditionals(chain, reader, sequences, verdicts, gradients, context);
    sequences = keep_rejected(sequences, verdicts);
    if (sequences.count == 0) return;
  }
  for_each_posterior(
      chain, sequences, gradients, context,
      [&](const Posterior& posterior, TaskGradients& own, int64_t longest) {
        const ConditionalRows rows(longest, reader.wants_marginals, own.wants_emissions(), context);
        return [&reader, rows,
                flow = Flow(posterior, own, context)](const Sequence& sequence) mutable {
          read_exactly(reader, sequence, rows, flow);
        };
      });
}

void crf_conditionals(const CrfConditionals& call, Context& context) {
  Gradients gradients(call.gradients, context);
  read_conditionals(call.chain, call.chain.is_float64(), PlainConditionals(call),
                    close_up(call.chain, call.tags, context), gradients, context);
  gradients.write_parameters();
}

}  // namespace seqlabel::SEQLABEL_ISA
