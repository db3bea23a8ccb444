// The loss and log Z over transitions for each position: one sweep.
#include "../chain/reduction.h"
#include "../kernels.h"
#include "sweep.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

template <class Real>
class Summer {
 public:
  Summer(const VaryingLoss& call, const Reducer& reducer, const View<4>& moves,
         TaskGradients& gradients, int64_t longest, Context& context)
      : sweep(call.loss.chain, call.transitions, moves, /*wants_logs=*/false, gradients, longest,
              context),
        loss_(call.loss),
        reducer_(reducer),
        gradient_(context.allocate<double>(sweep.width.padded())) {}

  void run(const Sequence& sequence) {
    const double value = reducer_.values[sequence.index] = sequence.length ? forward(sequence) : 0;
    const double scale = reducer_.scales[sequence.index];
    sweep.backward(sequence, value, [&](int64_t t) { step_back(sequence, t, scale); });
  }

  Sweep<Real> sweep;

 private:
  double forward(const Sequence& sequence) {
    const int32_t* tags = sequence.tags;
    const double offset = sweep.steps.read_emissions(sequence, loss_.candidates, sweep.row(0));
    double gold = tags ? sweep.steps.score_without_emissions(sequence, tags) : 0;
    for (int64_t t = 0; tags && t < sequence.length; ++t) gold += sweep.row(t)[tags[t]];
    const double log_partition = sweep.forward(sequence, [](int64_t) {});
    if (__builtin_isnan(offset) || __builtin_isnan(log_partition)) return kNan;
    if (log_partition == -kInfinity) return tags ? kInfinity : -kInfinity;
    return tags ? greater(log_partition - gold, 0.0) : log_partition + offset;
  }

  // Takes the marginals from t to t - 1, and gives each move's probability to its gradient.
  void step_back(const Sequence& sequence, int64_t t, double scale) {
    const int32_t* tags = sequence.tags;
    double *marginals = sweep.marginals, *gradient = gradient_;
    // Dividing by the total keeps roundings from adding up along the way.
    const double unit = 1 / sweep.sum(marginals);
    sweep.each_double(
        [&](int64_t j) { store(gradient + j, load(marginals + j) * (unit * scale)); });
    if (tags) gradient[tags[t]] -= scale;
    sweep.gradients.write(sequence, t, gradient);
    if (t == 0) return;
    Real* factors = sweep.totals(t);
    sweep.width.each([&](int64_t j) SEQLABEL_LAMBDA {
      store(factors + j,
            Wide<Real>(marginals + j).rounded() * static_cast<Real>(unit) / load(factors + j));
    });
    sweep.pass_back(sequence, t, {marginals}, static_cast<Real>(scale),
                    [=](int64_t, int64_t j, const auto&, Vec<Real> weights, Vec<Real>* pairs)
                        SEQLABEL_LAMBDA { *pairs = weights * load(factors + j); });
    if (tags) sweep.subtract(sequence, t, tags[t - 1], tags[t], scale);
  }

  const CrfLoss& loss_;
  const Reducer& reducer_;
  double* gradient_;  // one row of the emissions'
};

template <class Real>
void sum_all(const VaryingLoss& call, Context& context) {
  const CrfLoss& loss = call.loss;
  const Sequences sequences = close_up(loss.chain, loss.tags, context);
  const Reducer reducer(loss, sequences, context);
  sweep_all<Real>(sequences, loss.chain.num_tags(), loss.gradients, call.gradient, context,
                  [&](const View<4>& moves, TaskGradients& gradients, int64_t longest) {
                    return Summer<Real>(call, reducer, moves, gradients, longest, context);
                  });
  reducer.write_result();
}

}  // namespace

void varying_loss(const VaryingLoss& call, Context& context) {
  call.loss.chain.is_float64() ? sum_all<double>(call, context) : sum_all<float>(call, context);
}

}  // namespace seqlabel::SEQLABEL_ISA
