// Given the emissions the tags form a Markov chain, so a span's probability is the marginal of its
// first tag times the conditionals of the others. Its gradient has a part for each: an expectation
// with a gain at that first tag, and the conditionals' own.
#include "../kernels.h"
#include "conditionals.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

constexpr double kLogOfZero = -746;  // its exponential is 0 even in float64

// What lies before a counted position, or before the end. A span is the difference of two.
struct Prefix {
  double log;      // the sum of the conditionals
  int64_t nevers;  // those of probability zero, apart, since they would swamp every later sum
  double weight;   // how much the spans' weight on the conditionals changes here
  int64_t opened;  // and how much their number does
};

class SpanReader final : public ConditionalsReader {
 public:
  // `gains` is zero, and like the emission gradient.
  SpanReader(const CrfSpans& call, const View<3>& gains, Context& context)
      : ConditionalsReader(/*wants_marginals=*/true),
        call_(call),
        gains_(gains),
        span_(call.chain.padded_length() + 1),
        firsts_(context.allocate<int64_t>(call.chain.batch_size())),
        nexts_(context.allocate<int64_t>(call.spans.shape[0])),
        ranks_(context.allocate<int32_t>(call.chain.batch_size(), span_)),
        prefixes_(context.allocate<Prefix>(call.chain.batch_size(), span_)) {
    const int64_t B = call.chain.batch_size();
    for (int64_t b = 0; b < B; ++b) firsts_[b] = -1;
    for (int64_t n = 0; n < call.spans.shape[0]; ++n) {
      const int64_t b = field(n, 0), start = field(n, 1), stop = field(n, 2);
      if (b < 0 || b >= B || start < 0 || start > stop || stop >= span_) {
        throw_bad_span(b, start, stop, call.chain);
      }
      nexts_[n] = firsts_[b], firsts_[b] = n;
      if (call.result) write_number(1, call.result, n);
    }
  }

  bool read(const Sequence& sequence, const ConditionalRows& rows) const override {
    const int32_t* ranks = rank_positions(sequence);
    Prefix* prefixes = add_up(sequence, rows.logs);
    for (int64_t t = 0; gains_ && t < sequence.length; ++t) write_gain(sequence, t, 0);
    for (int64_t n = firsts_[sequence.index]; n >= 0; n = nexts_[n]) {
      const int64_t first = ranks[field(n, 1)], stop = ranks[field(n, 2)];
      if (first == stop) continue;
      Prefix &from = prefixes[first + 1], &to = prefixes[stop];
      const double steps = from.nevers == to.nevers ? __builtin_exp(to.log - from.log) : 0;
      const double marginal = rows.marginals[first];
      if (call_.result) write_number(lesser(marginal * steps, 1.0), call_.result, n);
      if (!gains_) continue;
      const double gain = read_number(call_.upstream, n) * steps;
      write_gain(sequence, first, read_gain(sequence, first) + gain);
      from.weight -= gain * marginal, to.weight += gain * marginal;
      ++from.opened, --to.opened;
    }
    double weight = 0;
    for (int64_t t = 0, open = 0; gains_ && t < sequence.length; ++t) {
      open += prefixes[t].opened;
      rows.weights[t] = weight = open ? weight + prefixes[t].weight : 0;
    }
    return true;
  }

 private:
  int64_t field(int64_t n, int column) const { return call_.spans.at<int64_t>(n, column); }

  double read_gain(const Sequence& sequence, int64_t t) const {
    return read_number(gains_, sequence.index, sequence.positions[t], sequence.tags[t]);
  }
  void write_gain(const Sequence& sequence, int64_t t, double gain) const {
    write_number(gain, gains_, sequence.index, sequence.positions[t], sequence.tags[t]);
  }

  // How many counted positions come before each position, and before T.
  const int32_t* rank_positions(const Sequence& sequence) const {
    int32_t* ranks = ranks_ + sequence.index * span_;
    for (int32_t position = 0, t = 0; position < span_; ++position) {
      ranks[position] = t;
      t += t < sequence.length && sequence.positions[t] == position;
    }
    return ranks;
  }

  Prefix* add_up(const Sequence& sequence, const double* logs) const {
    Prefix *prefixes = prefixes_ + sequence.index * span_, sum{};
    for (int64_t t = 0; t < sequence.length; ++t) {
      const bool is_never = logs[t] <= kLogOfZero;
      sum.log += is_never ? 0 : logs[t], sum.nevers += is_never;
      prefixes[t + 1] = sum;
    }
    prefixes[0] = {};
    return prefixes;
  }

  const CrfSpans& call_;
  const View<3>& gains_;
  const int64_t span_;
  int64_t *firsts_, *nexts_;  // a list of each sequence's spans, ended by -1
  int32_t* ranks_;
  Prefix* prefixes_;
};

// The counted positions, which the tags too have a say in.
View<2> mask_of(const Sequences& sequences, int64_t T, Context& context) {
  const View<2> mask{
      context.allocate<uint8_t>(sequences.count, T), Dtype::boolean, {sequences.count, T}, {T, 1}};
  for (const Sequence& sequence : sequences) {
    for (int64_t t = 0; t < T; ++t)
      mask.at<uint8_t>(sequence.index, sequence.positions[t]) = t < sequence.length;
  }
  return mask;
}

// Contiguous scratch of an output's shape, if that is given.
template <class Real, int Rank>
View<Rank> scratch_like(View<Rank> view, Context& context) {
  int64_t size = 1;
  for (int axis = Rank - 1; axis >= 0; size *= view.shape[axis--]) view.strides[axis] = size;
  if (view) view.data = context.allocate<Real>(size);
  return view;
}

template <class Real>
SEQLABEL_INLINE void add_row(Real* more, const Width<Real>& width, Real* out) {
  const DenseRow<Real, Native<Real>> row{out}, other{more};
  width.each_part([&](int64_t j, const auto& part) SEQLABEL_LAMBDA {
    row.write(j, part, row.read(j, part) + other.read(j, part));
  });
}

template <class Real>
void find_spans(const CrfSpans& call, Context& context) {
  const ChainGradients& out = call.gradients;
  const auto [B, T, K] = out.emissions.shape;
  const View<3> gains = scratch_like<Real>(out.emissions, context);
  if (gains) clear(static_cast<Real*>(gains.data), B * T * K);
  const Sequences sequences = close_up(call.chain, call.tags, context);
  Chain closed = call.chain;
  if (gains) closed.mask = mask_of(sequences, T, context);
  Gradients gradients(out, context);
  read_conditionals(call.chain, call.chain.is_float64(), SpanReader(call, gains, context),
                    sequences, gradients, context);
  gradients.write_parameters();
  if (!gains) return;

  const ChainGradients more{
      scratch_like<Real>(out.emissions, context), scratch_like<Real>(out.transitions, context),
      scratch_like<Real>(out.start, context), scratch_like<Real>(out.end, context)};
  crf_expectation({closed, gains, {}, {}, {}, more}, context);
  const Width<Real> width(K);
  for (int64_t b = 0; b < B; ++b) {
    for (int64_t t = 0; t < T; ++t)
      add_row(&more.emissions.at<Real>(b, t), width, &out.emissions.at<Real>(b, t));
  }
  if (!out.start) return;
  for (int64_t i = 0; i < K; ++i)
    add_row(&more.transitions.at<Real>(i), width, &out.transitions.at<Real>(i));
  add_row(&more.start.at<Real>(0), width, &out.start.at<Real>(0));
  add_row(&more.end.at<Real>(0), width, &out.end.at<Real>(0));
}

}  // namespace

void crf_spans(const CrfSpans& call, Context& context) {
  (call.chain.is_float64() ? find_spans<double> : find_spans<float>)(call, context);
}

}  // namespace seqlabel::SEQLABEL_ISA
