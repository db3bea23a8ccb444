// The arguments of each operation, shared by every backend. The bindings have checked devices,
// dtypes and shapes before a backend sees them.
//
// B is the batch size, T the padded length (either may be 0) and K >= 1 the number of tags.
// Inputs have any strides, and "float" inputs any of the four floating dtypes, mixed. "real" is
// float64 if a float input is, else float32. Outputs arrive uninitialised, never overlap, have a
// contiguous last axis unless noted, and are written in full. A scalar is viewed with shape (1).
#pragma once

#include <cmath>

#include "view.h"

namespace seqlabel {

// The tag that drops a position on the way in, and fills a dropped position on the way out.
constexpr int64_t kIgnoredTag = -100;

enum class Reduction : int32_t { none, sum, mean, token_mean };

// A batch of linear chains. Each sequence is its counted positions, closed up: what sits in a
// dropped position has no effect and gets a zero gradient. A sequence is
//   empty       with no counted position: it has one path, of score 0;
//   undefined   if NaN or +inf is among the scores that it uses (the allowed transitions only
//               from two positions on): its values and gradients are NaN;
//   impossible  if every path scores -inf: its gradients are zero.
struct Chain {
  View<3> emissions;    // (B, T, K) float
  View<2> transitions;  // (K, K) float, from row to column
  View<1> start;        // (K) float, optional
  View<1> end;          // (K) float, optional
  // (K + 1, K + 1) boolean, optional. Row K holds the starts and column K the ends. Where it is
  // false, the parameter counts as -inf whatever its value.
  View<2> allowed;
  View<2> mask;  // (B, T) boolean, optional

  SEQLABEL_INLINE int64_t batch_size() const { return emissions.shape[0]; }
  SEQLABEL_INLINE int64_t padded_length() const { return emissions.shape[1]; }
  SEQLABEL_INLINE int64_t num_tags() const { return emissions.shape[2]; }
  SEQLABEL_INLINE bool is_float64() const {
    return emissions.dtype == Dtype::float64 || transitions.dtype == Dtype::float64 ||
           start.dtype == Dtype::float64 || end.dtype == Dtype::float64;
  }
};

// Real outputs. Without `emissions` no gradient is wanted; the others come all or none.
struct ChainGradients {
  View<3> emissions;    // (B, T, K)
  View<2> transitions;  // (K, K)
  View<1> start;        // (K): the sum of the emission gradients at each first position
  View<1> end;          // (K): the same at each last position
  // (B, K + 2, K) float64 and contiguous, optional, for CrfLoss alone. It takes the place of those
  // three, and holds them in that order for each sequence apart.
  View<3> each;
};

// Forward-backward. A sequence's value is
//   with tags:             log Z - score(tags), never below 0; +inf with zero gradient if the
//                          tags score -inf;
//   with tags and weight:  the sum of weight[y_t] * -log p(y_t | y_{t-1}, x), and again +inf with
//                          zero gradient if the tags score -inf;
//   without tags:          log Z over the paths inside `candidates`; its emission gradient is
//                          the marginals.
// `result` is `sign` times the reduced values. `mean` divides by B, and `token_mean` by the number
// of counted positions, or the sum of their weights; a divisor of zero counts as one.
// The gradients are those of sum(upstream * result).
//
// Here and in CrfConditionals, a counted tag outside 0..K-1 throws std::out_of_range on the CPU,
// and makes its sequence undefined on CUDA.
struct CrfLoss {
  Chain chain;
  View<2> tags;        // (B, T) int64, optional; kIgnoredTag drops a position
  View<1> weight;      // (K) float, optional; only with tags
  View<3> candidates;  // (B, T, K) boolean, optional; only without tags. False counts as -inf
  Reduction reduction;
  double sign;
  View<1> upstream;  // float, shaped like the result, optional: ones by default
  View<1> result;    // (B) for `none`, else (1); float32 or float64, whatever the inputs; optional
  ChainGradients gradients;
  // Each (B), on the tensors' device, optional, and only without tags. One call writes `values` for
  // its candidates. Given those as `inside`, the next has the value of reported_value.
  double* values = nullptr;
  const double* inside = nullptr;
};

// With `inside`, -log of the share of Z that is inside: +inf, with zero gradient, if none is.
SEQLABEL_INLINE double reported_value(const double* values, const double* inside, int64_t b) {
  if (!inside) return values[b];
  if (values[b] == inside[b]) return inside[b] == -HUGE_VAL ? -inside[b] : 0;
  return values[b] < inside[b] ? 0 : values[b] - inside[b];
}

// log p(y_t | y_{t-1}, x) at each counted position (log p(y_0 | x) at the first), 0 at the others.
// An entry of -inf has no gradient. The gradients are those of sum(upstream * result).
struct CrfConditionals {
  Chain chain;
  View<2> tags;      // (B, T) int64; kIgnoredTag drops a position
  View<2> upstream;  // (B, T) float; given with the gradients
  View<2> result;    // (B, T) float64, optional
  ChainGradients gradients;
};

// The joint probability of the tags at the counted positions of each span, or 1 if it has none. The
// gradients are those of sum(upstream * result). A span that does not fit throws std::out_of_range.
struct CrfSpans {
  Chain chain;
  View<2> tags;      // (B, T) int64; kIgnoredTag drops a position
  View<2> spans;     // (N, 3) int64: the sequence, the first position, and the one after the last
  View<1> upstream;  // (N) float; given with the gradients
  View<1> result;    // (N) real, optional
  ChainGradients gradients;
};

// The expected gain of each sequence's path, 0 if it is impossible. A path gains gains[b, t, y_t]
// at each counted position and pair_gains[y_{t-1}, y_t] at each move. What has probability zero
// adds nothing, whatever its gain. The gradients are those of sum(upstream * result) by the chain's
// scores: the covariance between each feature's count and the gain, which is the Hessian of log Z
// times the gains.
struct CrfExpectation {
  Chain chain;
  View<3> gains;       // (B, T, K) float, optional
  View<2> pair_gains;  // (K, K) float, optional
  View<1> upstream;    // (B) float, optional: ones by default
  View<1> result;      // (B) float64, optional
  ChainGradients gradients;
};

// The entropy of each sequence's paths, 0 if it is impossible. The gradients are those of
// sum(upstream * result): the covariance between each feature's count and -log p(path).
struct CrfEntropy {
  Chain chain;
  View<1> upstream;  // (B) float; given with the gradients
  View<1> result;    // (B) real, optional
  ChainGradients gradients;
};

// The best path. Ties go to the lowest last tag, then to the lowest predecessor. An undefined or
// impossible sequence gets tag 0 throughout, and a score of NaN or -inf. Without `scores`, the CPU
// writes -1 in place of that 0.
struct CrfViterbi {
  Chain chain;
  View<2> tags;    // (B, T) int64; kIgnoredTag where dropped
  View<1> scores;  // (B) real, optional: the path's score, summed in float64
};

// The k best paths, best first and all distinct; ties as in CrfViterbi. Past the last path of
// finite score come kIgnoredTag and -inf. An undefined sequence gets tag 0 and NaN at every rank.
struct CrfTopk {
  Chain chain;
  View<3> tags;    // (k, B, T) int64
  View<2> scores;  // (k, B) real
};

// The gradients of sum(upstream * scores) for paths from CrfViterbi, CrfTopk or CrfScore, which
// count where their tag is in 0..K-1. A path whose score is -inf has none; a NaN score gives NaN
// along its path.
struct CrfPathsBackward {
  View<3> tags;      // (k, B, T) int64
  View<2> scores;    // (k, B) float
  View<2> upstream;  // (k, B) float
  ChainGradients gradients;
};

// Exact draws, first position first: y_t is the lowest tag at which the running sum of
// p(y_t | y_{t-1}, x) exceeds the uniform number at its position, and never a tag of probability
// zero. An impossible or undefined sequence gets kIgnoredTag throughout.
struct CrfSample {
  Chain chain;
  View<3> uniforms;  // (n, B, T) float64 in [0, 1)
  View<3> tags;      // (n, B, T) int64; kIgnoredTag where dropped
};

// The operations above with transitions for each position. Entry [b, t - 1] scores the move into
// position t from the counted position before it; those of no move are never read. Either of the
// first two axes may have size 1, and then stride 0. The chain's own transitions give only their
// dtype, and `gradient` takes the place of `gradients.transitions`.
struct VaryingLoss {
  CrfLoss loss;         // without `weight` and `gradients.each`
  View<4> transitions;  // (B, T - 1, K, K) float
  View<4> gradient;     // of that shape, real and contiguous; given with `gradients.start`
};

struct VaryingExpectation {
  CrfExpectation expectation;  // without its own `pair_gains`
  View<4> transitions;
  View<4> pair_gains;  // (B, T - 1, K, K) float, optional; it too may share either axis
  View<4> gradient;
};

struct VaryingEntropy {
  CrfEntropy entropy;
  View<4> transitions, gradient;
};

struct VaryingViterbi {
  CrfViterbi viterbi;
  View<4> transitions;
};

struct VaryingTopk {
  CrfTopk topk;
  View<4> transitions;
};

struct VaryingPathsBackward {
  CrfPathsBackward backward;
  View<4> gradient;
};

struct VaryingSample {
  CrfSample sample;
  View<4> transitions;
};

// The score of the given tags, summed in float64. It reads only what the path uses, so it is NaN
// only if NaN or +inf is on the path, and else -inf if the path is forbidden. A tag out of range is
// treated as in CrfLoss. Its backward is CrfPathsBackward on `path`.
struct CrfScore {
  Chain chain;
  View<4> transitions;  // optional: for each position, as above
  View<2> tags;         // (B, T) int64; kIgnoredTag drops a position
  View<1> result;       // (B) real
  View<2> path;         // (B, T) int64, optional: the tags, with kIgnoredTag where dropped
};

// Copies from the device to the host, once the work that is queued has written there.
struct Download {
  void* to;
  const void* from;
  int64_t bytes;
};

// Multiplies contiguous real arrays by one number, in place. Zeros stay zero even if the factor is
// not finite, as the gradient of a dropped position must.
struct Rescale {
  View<1> factor;     // (1) float
  View<1> arrays[4];  // as many as one launch takes; each optional, all of one dtype
};

// Completes gradients that have `each`, as those of sum(factors * result): scales each sequence's
// emission gradient in place, and writes the parameters'. Zeros stay zero here too.
struct RescaleSequences {
  View<1> factors;  // (B) float
  ChainGradients gradients;
};

// The rows of a cross-entropy. A row counts unless masked or tagged `ignore_index`; the logits of
// the others are never used. With smoothing e, a row's loss is
//   (1 - e) * weight[y] * -log p[y] + e / K * sum over k of weight[k] * -log p[k].
// `mean` divides by the sum of the counted weight[y]; so does `token_mean`, but it gives 0 and a
// zero gradient where that sum is 0. A counted tag outside 0..K-1 throws std::out_of_range on the
// CPU, and makes its row's loss and gradient NaN on CUDA.
struct Rows {
  View<3> logits;  // (B, T, K) float, which alone decides what is real; (N, K) has B = 1
  View<2> tags;    // (B, T) int64
  View<2> mask;    // (B, T) boolean, optional
  View<1> weight;  // (K) float, optional
  int64_t ignore_index;
  double label_smoothing;
  Reduction reduction;

  SEQLABEL_INLINE int64_t count() const { return logits.shape[0] * logits.shape[1]; }
  SEQLABEL_INLINE int64_t num_tags() const { return logits.shape[2]; }
  // Whether one tag's logits in successive rows are adjacent, as in PyTorch's (N, K, T).
  SEQLABEL_INLINE bool is_planar() const {
    return logits.shape[1] > 1 && logits.strides[1] == 1 && logits.strides[2] != 1;
  }
  // `statistics` holds each row's largest logit and its sum of exp(logit - largest), side by side,
  // then the factor that the reduction applied. Unlike their logsumexp, the pair stays exact for
  // logits of any size.
  SEQLABEL_INLINE int64_t statistics_size() const { return 2 * count() + 1; }
};

struct CrossEntropy {
  Rows rows;
  View<1> result;      // real: (B * T) for `none`, else (1)
  View<1> statistics;  // real; zeros for an ignored row
  // Optional, on CUDA, for reduced float32 or bfloat16 logits: the gradient for the upstream
  // `guess`.
  View<3> early_gradient;
  View<1> guess;  // (1) float32
};

struct CrossEntropyBackward {
  Rows rows;
  View<1> statistics;
  View<1> upstream;  // float, shaped like the result
  // (B, T, K), in the dtype of the logits, and without gaps. It is contiguous or, only if the
  // logits are planar, may be planar too: the transpose of a contiguous (B, K, T).
  View<3> gradient;
  View<1> guess;  // optional: it holds the early gradient for this upstream, which then leaves it
};

// Both of the above in one visit to the logits, for an upstream gradient of 1. The logits are
// float32 or float64, and the reduction is not `none`.
struct CrossEntropyWithGradient {
  Rows rows;
  View<1> result;    // (1) real
  View<3> gradient;  // as above
};

enum class Cell : int32_t { lstm, gru, tanh, relu };

// One direction's parameters or their gradients, as PyTorch lays them out. G is 4H, 3H or H.
struct RecurrentWeights {
  View<2> input;                    // (G, I)
  View<2> hidden;                   // (G, H)
  View<1> input_bias, hidden_bias;  // (G), optional
};

// One layer of H >= 1 units on I >= 1 features, in D directions, all in float32. Each sequence is
// its counted positions, closed up: the input at a dropped position is never read, and its output
// and gradient are zero. A sequence with none keeps its initial states.
struct RecurrentLayer {
  Cell cell;
  int directions;
  int64_t batch_size;
  RecurrentWeights weights[2];  // the second reads each sequence from its end
  View<3> input;                // (T, B, I), or (1, N, I) if it is packed
  View<3> hidden, cell_state;  // (D, B, H), optional: zeros by default. Only an LSTM has the second
  View<2> mask;                // (T, B) boolean, optional
  // int64, for packed input, as in a PackedSequence: how many sequences reach each step, and
  // optionally the index in the states of each. The kernel checks their values.
  View<1> batch_sizes, order;

  SEQLABEL_INLINE int64_t hidden_size() const { return weights[0].hidden.shape[1]; }
  SEQLABEL_INLINE int64_t gates_size() const { return weights[0].hidden.shape[0]; }
  SEQLABEL_INLINE int64_t saved_size() const {
    return hidden_size() * (cell == Cell::lstm ? 6 : cell == Cell::gru ? 5 : 1);
  }
};

struct Recurrence {
  RecurrentLayer layer;
  // Optional, in place of the input's values: position (t, b) reads row indices[t, b] of the table,
  // so that a word that recurs is projected once. Only tagging sets them, to rows that it made.
  View<2> table;               // (W, I)
  View<2> indices;             // (T, B) int64
  View<3> output;              // like the input, with D * H features
  View<3> hidden, cell_state;  // (D, B, H): the final states
  // (D, R, saved_size), optional: what the backward pass needs of each counted position. R is at
  // least their number, and any further rows are zeros.
  View<3> saved;
};

struct RecurrenceBackward {
  RecurrentLayer layer;
  View<3> saved;
  View<3> upstream, upstream_hidden, upstream_cell;  // of the three results, each optional
  struct {                                           // each optional
    View<3> input, hidden, cell_state;
    RecurrentWeights weights[2];
  } gradients;
};

}  // namespace seqlabel
