// Given the emissions the tags form a Markov chain, with steps Q[t]. The probability of a span
// [s, e) is the mass that is left of the marginals before it, after steps that each keep only the
// pairs of tags which fit the span:
//
//   into s             the pairs that open a span of its type
//   into s + 1 to e-1  those that lie in one span
//   into e             those that do not
#include "../kernels.h"
#include "posterior.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

class SpanFinder {
 public:
  SpanFinder(const CrfEntities& call, const Posterior& posterior, Context& context)
      : call_(call),
        num_tags_(call.chain.num_tags()),
        posterior_(posterior),
        mass_(posterior.allocate_states(context)),
        next_(posterior.allocate_states(context)),
        steps_(posterior.allocate_states(context)) {}

  void operator()(const Sequence& sequence) {
    const int32_t* tags = sequence.tags;
    bool is_solved = false;  // most sentences have no span, and need not be
    for (int64_t start = 0, stop; start < sequence.length; start = stop) {
      stop = start + 1;
      if (call_.rules.types[tags[start]] < 0) continue;
      while (stop < sequence.length && joins(tags[stop - 1], tags[stop])) ++stop;
      if (!is_solved) is_solved = __builtin_isfinite(posterior_.solve(sequence));
      const double probability = !is_solved    ? kNan
                                 : call_.exact ? of_entity(sequence, start, stop)
                                               : of_tags(sequence, start, stop);
      call_.sizes.at<int64_t>(sequence.index, sequence.positions[start]) = stop - start;
      call_.probabilities.at<float>(sequence.index, sequence.positions[start]) = probability;
    }
  }

 private:
  // The state before the first position is the extra tag K, which joins nothing.
  bool joins(int64_t i, int64_t j) const {
    return i < num_tags_ && call_.rules.joins[i * num_tags_ + j];
  }

  double marginal(const Sequence& sequence, int64_t t, int64_t tag) const {
    return call_.marginals.at<float>(sequence.index, sequence.positions[t], tag);
  }

  double of_tags(const Sequence& sequence, int64_t start, int64_t stop) const {
    double log = 0;
    for (int64_t t = start + 1; t < stop; ++t) log += posterior_.conditional(sequence.tags, t);
    return marginal(sequence, start, sequence.tags[start]) * __builtin_exp(log);
  }

  double of_entity(const Sequence& sequence, int64_t start, int64_t stop) {
    const int32_t *types = call_.rules.types, type = types[sequence.tags[start]];
    for (int64_t i = 0; start > 0 && i < num_tags_; ++i)
      mass_[i] = marginal(sequence, start - 1, i);
    mass_[num_tags_] = 1;
    push(start, [&](int64_t i, int64_t j) { return types[j] == type && !joins(i, j); });
    for (int64_t t = start + 1; t < stop; ++t) {
      push(t, [&](int64_t i, int64_t j) { return joins(i, j); });
    }
    if (stop < sequence.length) push(stop, [&](int64_t i, int64_t j) { return !joins(i, j); });
    double total = 0;
    for (int64_t i = 0; i < num_tags_; ++i) total += mass_[i];
    return total;
  }

  // mass = mass @ Q[t], over the pairs that fit.
  template <class Fits>
  void push(int64_t t, const Fits& fits) {
    posterior_.move_to(t);
    clear(next_, num_tags_);
    for (int64_t i = posterior_.first_state(); i < posterior_.last_state(); ++i) {
      if (mass_[i] == 0) continue;
      clear(steps_, num_tags_);
      posterior_.step(i, [&](int64_t j, Doubles step) SEQLABEL_LAMBDA { store(steps_ + j, step); });
      for (int64_t j = 0; j < num_tags_; ++j) next_[j] += fits(i, j) ? mass_[i] * steps_[j] : 0;
    }
    for (int64_t j = 0; j < num_tags_; ++j) mass_[j] = next_[j];
  }

  const CrfEntities& call_;
  int64_t num_tags_;
  Posterior posterior_;
  double *mass_, *next_, *steps_;
};

}  // namespace

void crf_entities(const CrfEntities& call, Context& context) {
  Gradients none({}, context);
  for_each_posterior(call.chain, close_up(call.chain, call.tags, context), none, context,
                     [&](const Posterior& posterior, TaskGradients&, int64_t) {
                       return SpanFinder(call, posterior, context);
                     });
}

}  // namespace seqlabel::SEQLABEL_ISA
