// Exact draws over transitions for each position. The forward step, on the transposed moves, is a
// backward pass:
//
//   ahead[t-1][i] = emissions[t-1][i] + logsumexp over j of score(t, i, j) + ahead[t][j]
//
// Then p(j | i) is in proportion to exp(score(t, i, j) + ahead[t][j]).
#include "../chain/draw.h"
#include "../chain/tasks.h"
#include "../kernels.h"
#include "steps.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

template <class Real>
class Sampler {
 public:
  Sampler(const VaryingSample& call, int64_t longest, Context& context)
      : steps_(call.sample.chain, call.transitions, context),
        walkers_(call.sample, context),
        rows_(context.allocate<double>(longest, steps_.padded())),
        peaks_(context.allocate<double>(longest, steps_.padded())),
        sums_(context.allocate<double>(steps_.padded())),
        totals_(context.allocate<Real>(steps_.padded())),
        reversed_(context.allocate<Real>(steps_.width.num_tags, steps_.padded())),
        weights_{context.allocate<Real>(steps_.width.num_tags, steps_.padded()), steps_.padded()} {}

  void run(const Sequence& sequence) {
    const Width<Real> width = steps_.width;
    Square<Real> scores{};
    int64_t t = 0;
    const auto move_to = [&](int64_t next) {
      if ((t = next) > 0) scores = steps_.move_into(sequence, t);
    };
    const auto weigh = [&](int64_t state, Real* out) {
      const double *row = ahead(t), peak = t ? peaks(t)[state] : 0;
      width.each_part([&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
        Wide<Real> wide(t ? scores[state].read(j, part) : Vec<Real>{});
        wide.each([&](int n, int lane) SEQLABEL_LAMBDA {
          wide.part[n] = wide.part[n] + load(row + j + lane) - peak;
        });
        store(out + j, exp(wide.rounded()));
      });
    };
    walkers_.walk(sequence, sequence.length > 0 && look_ahead(sequence), move_to, weigh);
  }

 private:
  double* ahead(int64_t t) const { return rows_ + t * steps_.padded(); }
  double* peaks(int64_t t) const { return peaks_ + t * steps_.padded(); }

  // The first row takes in the start. Returns whether there is a path to draw.
  bool look_ahead(const Sequence& sequence) {
    bool is_defined = !__builtin_isnan(steps_.read_emissions(sequence, {}, rows_));
    steps_.add_and_centre(ahead(sequence.length - 1), steps_.end);
    for (int64_t t = sequence.length - 1; t > 0; --t) {
      steps_.move_into(sequence, t);
      steps_.reverse(reversed_);
      is_defined &= steps_.weigh(ahead(t), peaks(t), weights_, totals_);
      steps_.add_logs(peaks(t), totals_, sums_);
      steps_.add_and_centre(ahead(t - 1), sums_);
    }
    return __builtin_isfinite(steps_.add_and_centre(ahead(0), steps_.start)) && is_defined;
  }

  Steps<Real> steps_;
  Walkers<Real> walkers_;
  double *rows_, *peaks_, *sums_;
  Real *totals_, *reversed_;
  Square<Real> weights_;
};

template <class Real>
void sample_all(const VaryingSample& call, Context& context) {
  const Chain& chain = call.sample.chain;
  const double cost = cycles_per_step<Real>(chain.num_tags(), 40);
  run_workers(
      deal(close_up(chain, {}, context), cost, context), context,
      [&](int, const Sequences& share) { return Sampler<Real>(call, longest(share), context); },
      [](Sampler<Real>& sampler, const Sequences& share) {
        for (const Sequence& sequence : share) sampler.run(sequence);
      });
}

}  // namespace

void varying_sample(const VaryingSample& call, Context& context) {
  (call.sample.chain.is_float64() ? sample_all<double> : sample_all<float>)(call, context);
}

}  // namespace seqlabel::SEQLABEL_ISA
