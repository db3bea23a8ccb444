// Draws paths, first position first, from any source of the steps' probabilities.
#pragma once

#include "../sequences.h"
#include "../vectors/arithmetic.h"

namespace seqlabel::SEQLABEL_ISA {

// All n paths walk together, and those that have the same tag share the running sums of its step.
template <class Real>
class Walkers {
 public:
  Walkers(const CrfSample& call, Context& context)
      : call_(call),
        num_tags_(call.chain.num_tags()),
        pitch_((num_tags_ + kLanes<Real> - 1) / kLanes<Real> * kLanes<Real>),
        weights_(context.allocate<Real>(pitch_)),
        sums_(context.allocate<double>(lesser(count(), num_tags_), pitch_)),
        rows_(context.allocate<int32_t>(num_tags_ + 1)),
        states_(context.allocate<int32_t>(count())),
        distinct_(context.allocate<int32_t>(count())) {
    for (int64_t state = 0; state <= num_tags_; ++state) rows_[state] = -1;
  }

  // It calls move_to(t), then weigh(state, out), which writes a padded row in proportion to
  // p(tag | state). The state before the first position is K.
  template <class MoveTo, class Weigh>
  void walk(const Sequence& sequence, bool is_possible, const MoveTo& move_to, const Weigh& weigh) {
    const View<3> tags = call_.tags, uniforms = call_.uniforms;
    const int64_t b = sequence.index, drawn = is_possible ? sequence.length : 0, paths = count();
    for (int64_t n = 0; n < paths; ++n) states_[n] = static_cast<int32_t>(num_tags_);
    for (int64_t t = 0; t < drawn; ++t) {
      move_to(t);
      const int32_t distinct = number_states();
      for (int32_t row = 0; row < distinct; ++row) {
        weigh(distinct_[row], weights_);
        accumulate(sums_ + row * pitch_);
      }
      const int64_t position = sequence.positions[t];
      for (int64_t n = 0; n < paths; ++n) {
        states_[n] = draw(sums_ + rows_[states_[n]] * pitch_, uniforms.at<double>(n, b, position));
        tags.at<int64_t>(n, b, position) = states_[n];
      }
      for (int32_t row = 0; row < distinct; ++row) rows_[distinct_[row]] = -1;
    }
    for (int64_t t = drawn; t < call_.chain.padded_length(); ++t) {
      for (int64_t n = 0; n < paths; ++n)
        tags.at<int64_t>(n, b, sequence.positions[t]) = kIgnoredTag;
    }
  }

 private:
  int64_t count() const { return call_.tags.shape[0]; }

  // Gives a row to each state that a path is in, and returns how many they are.
  int32_t number_states() const {
    int32_t distinct = 0;
    for (int64_t n = 0, paths = count(); n < paths; ++n) {
      const int32_t state = states_[n], row = rows_[state], is_new = row >> 31;  // -1 or 0
      distinct_[distinct] = state;
      rows_[state] = row + ((distinct + 1) & is_new);  // a branch would be taken at random
      distinct -= is_new;
    }
    return distinct;
  }

  // The padding becomes infinite.
  void accumulate(double* sums) const {
    store(sums + (num_tags_ - 1) / kLanes<double> * kLanes<double>, splat(kInfinity));
    double total = 0;
    for (int64_t j = 0; j < num_tags_; ++j) sums[j] = total += weights_[j];
  }

  // The lowest tag at which the running sum exceeds `uniform` of the whole, or else reaches it.
  int32_t draw(const double* sums, double uniform) const {
    const Doubles target = splat(sums[num_tags_ - 1] * lesser(1 - 0x1p-53, uniform));
    Mask<double> passed{};
    for (int64_t j = 0; j < num_tags_; j += kLanes<double>) passed -= load(sums + j) <= target;
    return static_cast<int32_t>(lesser<int64_t>(reduce(passed, Add{})[0], num_tags_ - 1));
  }

  const CrfSample& call_;
  const int64_t num_tags_, pitch_;
  Real* weights_;
  double* sums_;
  int32_t* rows_;  // for each state, its row of the sums, or -1
  int32_t *states_, *distinct_;
};

}  // namespace seqlabel::SEQLABEL_ISA
