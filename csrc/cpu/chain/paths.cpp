// The scores of given paths, and their gradients, for either form of transitions.
#include "../kernels.h"
#include "gradients.h"
#include "scores.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

// A sum for each kind of term, so that none waits for another.
double score_path(const Chain& chain, const View<4>& transitions, const Sequence& sequence) {
  if (sequence.length == 0) return 0;
  const int32_t *tags = sequence.tags, *positions = sequence.positions;
  const int64_t K = chain.num_tags(), b = sequence.index, last = sequence.length - 1;
  const auto edge = [&](const View<1>& scores, int64_t tag, int64_t from, int64_t to) {
    return !is_allowed(chain, from, to) ? -kInfinity : scores ? read_number(scores, tag) : 0;
  };
  double emitted = 0;
  double moved =
      edge(chain.start, tags[0], K, tags[0]) + edge(chain.end, tags[last], tags[last], K);
  for (int64_t t = 0; t <= last; ++t) {
    emitted += read_number(chain.emissions, b, positions[t], tags[t]);
    if (t == 0) continue;
    const double move = read_number(transitions, b, positions[t] - 1, tags[t - 1], tags[t]);
    moved += is_allowed(chain, tags[t - 1], tags[t]) ? move : -kInfinity;
  }
  return emitted + moved < kInfinity ? emitted + moved : kNan;
}

// Calls add_move(b, t, from, to, scale) for each move, where t is the position that it leads to.
template <class Real, class AddMove>
void add_path(const CrfPathsBackward& call, int64_t rank, int64_t b, const TaskGradients& sums,
              const AddMove& add_move) {
  const double score = read_number(call.scores, rank, b);
  if (score == -kInfinity) return;
  const double scale = __builtin_isnan(score) ? kNan : read_number(call.upstream, rank, b);
  const View<3> out = sums.emissions(), tags = call.tags;
  const int64_t K = out.shape[2];
  int64_t previous = K;  // the row of the starts
  for (int64_t t = 0; t < out.shape[1]; ++t) {
    const int64_t tag = tags.at<int64_t>(rank, b, t);
    if (tag < 0 || tag >= K) continue;
    out.at<Real>(b, t, tag) += scale;
    if (!sums.wants_parameters()) continue;
    if (previous == K) sums.from(K)[tag] += scale;
    if (previous != K) add_move(b, t, previous, tag, scale);
    previous = tag;
  }
  if (previous != K) sums.from(K + 1)[previous] += scale;
}

template <class Real, class AddMove>
void add_paths(const CrfPathsBackward& call, const TaskGradients& sums, const AddMove& add_move) {
  const View<3>& out = sums.emissions();
  const int64_t T = out.shape[1], K = out.shape[2];
  const int64_t rows = out.strides[1] == K ? T : 1;  // that lie together
  for (int64_t b = 0; b < out.shape[0]; ++b) {
    for (int64_t t = 0; t < T; t += rows) clear(&out.at<Real>(b, t), rows * K);
    for (int64_t rank = 0; rank < call.tags.shape[0]; ++rank) {
      add_path<Real>(call, rank, b, sums, add_move);
    }
  }
}

template <class Real>
void paths_backward(const CrfPathsBackward& call, const View<4>& moves, Context& context) {
  Gradients gradients(call.gradients, context);
  TaskGradients& sums = gradients.for_task(0);
  sums.open();
  const auto add_to = [&](auto* cells) {
    add_paths<Real>(call, sums, [&](int64_t b, int64_t t, int64_t i, int64_t j, double scale) {
      cells[moves.offset(b, t - 1, i, j)] += scale;
    });
  };
  const auto [B, T, K] = sums.emissions().shape;
  const int64_t size = moves.shape[0] * moves.shape[1] * K * K;
  Real* out = static_cast<Real*>(moves.data);
  if (size == 0) {
    add_paths<Real>(call, sums, [&](int64_t, int64_t, int64_t i, int64_t j, double scale) {
      sums.from(i)[j] += scale;
    });
  } else if (size == B * (T - 1) * K * K) {
    clear(out, size);
    add_to(out);
  } else {  // a shared matrix adds up many terms
    double* cells = context.allocate<double>(size);
    clear(cells, size);
    add_to(cells);
    for (int64_t n = 0; n < size; ++n) out[n] = static_cast<Real>(cells[n]);
  }
  gradients.write_parameters();
}

}  // namespace

void crf_score(const CrfScore& call, Context& context) {
  const Chain& chain = call.chain;
  const View<2>& shared = chain.transitions;
  const View<4> transitions =
      call.transitions
          ? call.transitions
          : View<4>{shared.data, shared.dtype, {}, {0, 0, shared.strides[0], shared.strides[1]}};
  for (const Sequence& sequence : close_up(chain, call.tags, context)) {
    write_number(score_path(chain, transitions, sequence), call.result, sequence.index);
    if (!call.path || chain.padded_length() == 0) continue;
    write_path(sequence, sequence.tags, 0, &call.path.at<int64_t>(sequence.index),
               chain.padded_length());
  }
}

void varying_paths_backward(const VaryingPathsBackward& call, Context& context) {
  const bool is_float64 = call.backward.gradients.emissions.dtype == Dtype::float64;
  (is_float64 ? paths_backward<double> : paths_backward<float>)(call.backward, call.gradient,
                                                                context);
}

void crf_paths_backward(const CrfPathsBackward& call, Context& context) {
  varying_paths_backward({call, {}}, context);
}

}  // namespace seqlabel::SEQLABEL_ISA
