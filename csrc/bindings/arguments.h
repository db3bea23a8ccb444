// Builds each operation's arguments from Python objects, and runs it. Everything that
// ../operations.h promises a kernel is checked here, whoever the caller is.
#pragma once

#include <cmath>
#include <limits>
#include <string_view>

#include "call.h"

namespace seqlabel::bindings {

using py::handle;

// Kernels keep tags and positions in 32 bits.
constexpr int64_t kLongestAxis = std::numeric_limits<int32_t>::max() - 1024;

inline handle item(const py::tuple& items, py::ssize_t index) {
  PyObject* found = PyTuple_GetItem(items.ptr(), index);
  if (!found) throw py::error_already_set();
  return found;
}

inline Reduction reduction_of(std::string_view name) {
  if (name == "none") return Reduction::none;
  if (name == "sum") return Reduction::sum;
  if (name == "mean") return Reduction::mean;
  if (name == "token_mean") return Reduction::token_mean;
  throw py::value_error("invalid reduction: " + std::string(name));
}

inline View<3> scores_of(Call& call, handle object, const char* name) {
  const View<3> scores = call.input<3>(object, name, kFloat, {kAnySize, kAnySize, kAnySize});
  if (scores.shape[2] < 1) throw py::value_error(std::string(name) + " must have at least one tag");
  for (const int64_t size : scores.shape) {
    if (size > kLongestAxis) {
      throw py::value_error(std::string(name) + " may have at most " +
                            std::to_string(kLongestAxis) + " entries along an axis, got " +
                            std::to_string(size));
    }
  }
  return scores;
}

// A matrix for each step, where either of the first two axes may be shared.
inline View<4> varying_of(Call& call, handle object, const char* name, Kind kind,
                          const Chain& chain) {
  const int64_t K = chain.num_tags(), steps = std::max<int64_t>(chain.padded_length() - 1, 0);
  const View<4> given = call.input<4>(object, name, kind, {kAnySize, kAnySize, K, K});
  const int64_t rows = given.shape[0], columns = given.shape[1];
  View<4> view = call.input<4>(
      object, name, kind, {rows == 1 ? 1 : chain.batch_size(), columns == 1 ? 1 : steps, K, K});
  if (rows == 1) view.strides[0] = 0;
  if (columns == 1) view.strides[1] = 0;
  return view;
}

// A call on a chain, which is the first six items of a tuple. Transitions for each position go to
// `varying`, if the kernel takes them.
struct ChainCall {
  ChainCall(const Kernels& kernels, const py::tuple& items, View<4>* varying = nullptr)
      : call(kernels) {
    chain.emissions = scores_of(call, item(items, 0), "emissions");
    B = chain.batch_size(), T = chain.padded_length(), K = chain.num_tags();
    if (varying && call.rank(item(items, 1), "transitions", kFloat) == 4) {
      *varying = varying_of(call, item(items, 1), "transitions", kFloat, chain);
      chain.transitions.dtype = varying->dtype;
    } else {
      chain.transitions = call.input<2>(item(items, 1), "transitions", kFloat, {K, K});
    }
    chain.start = call.optional<1>(item(items, 2), "start_transitions", kFloat, {K});
    chain.end = call.optional<1>(item(items, 3), "end_transitions", kFloat, {K});
    chain.allowed = call.optional<2>(item(items, 4), "allowed", kFlag, {K + 1, K + 1});
    chain.mask = call.optional<2>(item(items, 5), "mask", kFlag, {B, T});
    real = chain.is_float64() ? kFloat64 : kFloat32;
  }

  Call call;
  Chain chain;
  int64_t B, T, K;
  Kind real;
};

// None, a tuple of the emission gradient alone, or of all four, or of those and `each`.
inline ChainGradients gradients_of(Call& call, handle object, Kind real, const Shape<3>& shape,
                                   bool has_matrix = true) {
  ChainGradients gradients;
  if (object.is_none()) return gradients;
  const auto items = object.cast<py::tuple>();
  gradients.emissions = call.output<3>(item(items, 0), "the emission gradient", real, shape);
  call.expect_writes(gradients.emissions);
  if (items.size() == 1) return gradients;
  const int64_t K = gradients.emissions.shape[2];
  real = gradients.emissions.dtype == Dtype::float64 ? kFloat64 : kFloat32;
  if (has_matrix) {
    gradients.transitions = call.output<2>(item(items, 1), "the transition gradient", real, {K, K});
  }
  gradients.start = call.output<1>(item(items, 2), "the start gradient", real, {K});
  gradients.end = call.output<1>(item(items, 3), "the end gradient", real, {K});
  if (items.size() == 4) return gradients;
  const int64_t B = gradients.emissions.shape[0], size = (K + 2) * K;
  void* each = call.flat(item(items, 4), "each sequence's gradients", kFloat64, B * size).data;
  gradients.each = {each, Dtype::float64, {B, K + 2, K}, {size, K, 1}};
  return gradients;
}

inline View<4> varying_gradient(Call& call, handle object, Kind real, const View<4>& transitions) {
  const auto [B, steps, K, same] = transitions.shape;
  const char* name = "the transition gradient";
  View<4> gradient = call.output<4>(object, name, real, {B, steps, K, same});
  const int64_t strides[] = {B == 1 ? 0 : steps * K * K, steps == 1 ? 0 : K * K, K, 1};
  for (int axis = 0; axis < 4; ++axis) {
    if (gradient.shape[axis] > 1 && B * steps > 0 && gradient.strides[axis] != strides[axis]) {
      throw py::value_error(std::string(name) + " must be contiguous");
    }
    gradient.strides[axis] = strides[axis];
  }
  call.expect_writes({gradient.data, gradient.dtype, {B, steps, K * K}});
  return gradient;
}

// The gradients of a chain in either form. Those of transitions for each position are `steps`.
struct EitherGradients {
  EitherGradients(Call& call, handle object, Kind real, const Shape<3>& shape,
                  const View<4>& varying, bool takes_each = false)
      : chain(gradients_of(call, object, real, shape, !varying)) {
    if (chain.each && !takes_each) {
      throw py::value_error("only a loss on (K, K) transitions keeps each sequence's gradients");
    }
    if (!varying || !chain.start) return;
    real = chain.start.dtype == Dtype::float64 ? kFloat64 : kFloat32;
    steps = varying_gradient(call, item(object.cast<py::tuple>(), 1), real, varying);
  }

  ChainGradients chain;
  View<4> steps;
};

inline void run_viterbi(Call& call, const CrfViterbi& viterbi, const View<4>& varying) {
  if (varying) return call.run(&Backend::varying_viterbi, {viterbi, varying});
  call.run(&Backend::crf_viterbi, viterbi);
}

// Adds the gradients to `loss`, and runs it.
inline void run_loss(Call& call, CrfLoss loss, const View<4>& varying, handle gradients) {
  const auto [B, T, K] = loss.chain.emissions.shape;
  const bool wide = loss.chain.is_float64() || loss.weight.dtype == Dtype::float64;
  const auto [out, steps] =
      EitherGradients(call, gradients, wide ? kFloat64 : kFloat32, {B, T, K}, varying, !varying);
  loss.gradients = out;
  if (!varying) return call.run(&Backend::crf_loss, loss);
  if (loss.weight) throw py::value_error("weight needs transitions of shape (K, K)");
  call.run(&Backend::varying_loss, {loss, varying, steps});
}

inline CrfLoss loss_of(Call& call, const Chain& chain, std::string_view reduction, double sign,
                       handle upstream, handle result) {
  CrfLoss loss{chain};
  loss.reduction = reduction_of(reduction);
  loss.sign = sign;
  const int64_t size = loss.reduction == Reduction::none ? chain.batch_size() : 1;
  loss.upstream = call.optional<1>(upstream, "upstream", kFloat, {size});
  if (!result.is_none()) loss.result = call.output<1>(result, "result", kReal, {size});
  return loss;
}

inline void crf_loss(const Kernels& kernels, const py::tuple& items, handle tags, handle weight,
                     std::string_view reduction, double sign, handle upstream, handle result,
                     handle gradients) {
  View<4> varying;
  auto [call, chain, B, T, K, real] = ChainCall(kernels, items, &varying);
  if (tags.is_none() && !weight.is_none()) throw py::value_error("weight goes with tags");
  CrfLoss loss = loss_of(call, chain, reduction, sign, upstream, result);
  loss.tags = call.optional<2>(tags, "tags", kIndex, {B, T});
  loss.weight = call.optional<1>(weight, "weight", kFloat, {K});
  run_loss(call, loss, varying, gradients);
}

// Its gradients are `gradients` less `inner_gradients`, those of log Z inside the candidates.
inline void crf_partial_loss(const Kernels& kernels, const py::tuple& items, handle candidates,
                             std::string_view reduction, handle upstream, handle result,
                             handle gradients, handle inner_gradients) {
  View<4> varying;
  auto [call, chain, B, T, K, real] = ChainCall(kernels, items, &varying);
  CrfLoss all = loss_of(call, chain, reduction, 1, upstream, result), inner = all;
  inner.candidates = call.input<3>(candidates, "candidates", kFlag, {B, T, K});
  inner.result = {};
  all.inside = inner.values = call.allocate<double>(B);
  run_loss(call, inner, varying, inner_gradients);
  run_loss(call, all, varying, gradients);
}

// For an operation that Python composes, before any of PyTorch's kernels reads an argument.
inline void check_chain(const Kernels& kernels, const py::tuple& items) {
  View<4> varying;
  ChainCall(kernels, items, &varying);
}

// Whether each column of a (T, B) mask, or of tags, counts its first position and has no hole. In
// Python this look would take half as long as a short decode. It reads the host's memory alone.
inline bool is_right_padded(const Kernels& kernels, handle object) {
  if (kernels.device_type != kDLCPU) throw py::value_error("only the CPU's kernels can look");
  const Kind kind{kFlag.dtypes | kIndex.dtypes, "bool, uint8 or int64"};
  const View<2> values = Call(kernels).input<2>(object, "mask", kind, {kAnySize, kAnySize});
  const int64_t T = values.shape[0], B = values.shape[1];
  for (int64_t b = 0; b < B; ++b) {
    const auto counts = [&](int64_t t) {
      return values.dtype == Dtype::int64 ? values.at<int64_t>(t, b) != kIgnoredTag
                                          : values.at<uint8_t>(t, b) != 0;
    };
    int64_t t = 0;
    while (t < T && counts(t)) ++t;
    if (t == 0) return false;
    for (; t < T; ++t) {
      if (counts(t)) return false;
    }
  }
  return true;
}

inline void crf_conditionals(const Kernels& kernels, const py::tuple& items, handle tags,
                             handle upstream, handle result, handle gradients) {
  auto [call, chain, B, T, K, real] = ChainCall(kernels, items);
  CrfConditionals conditionals{chain, call.input<2>(tags, "tags", kIndex, {B, T})};
  if (!result.is_none()) conditionals.result = call.output<2>(result, "result", kFloat64, {B, T});
  if (!gradients.is_none()) {
    conditionals.upstream = call.input<2>(upstream, "upstream", kFloat, {B, T});
  }
  conditionals.gradients = EitherGradients(call, gradients, real, {B, T, K}, {}).chain;
  call.run(&Backend::crf_conditionals, conditionals);
}

inline void crf_spans(const Kernels& kernels, const py::tuple& items, handle tags, handle spans,
                      handle upstream, handle result, handle gradients) {
  auto [call, chain, B, T, K, real] = ChainCall(kernels, items);
  CrfSpans query{chain, call.input<2>(tags, "tags", kIndex, {B, T}),
                 call.input<2>(spans, "spans", kIndex, {kAnySize, 3})};
  const int64_t N = query.spans.shape[0];
  if (!result.is_none()) query.result = call.output<1>(result, "result", real, {N});
  if (!gradients.is_none()) query.upstream = call.input<1>(upstream, "upstream", kFloat, {N});
  query.gradients = EitherGradients(call, gradients, real, {B, T, K}, {}).chain;
  call.run(&Backend::crf_spans, query);
}

// If the transitions or the pairs' gains have a matrix for each step, both are viewed as such.
inline void crf_expectation(const Kernels& kernels, const py::tuple& items, handle gains,
                            handle pair_gains, handle upstream, handle result, handle gradients) {
  View<4> varying, varying_gains;
  auto [call, chain, B, T, K, real] = ChainCall(kernels, items, &varying);
  CrfExpectation expectation{chain, call.optional<3>(gains, "gains", kFloat, {B, T, K})};
  if (!pair_gains.is_none() && (varying || call.rank(pair_gains, "pair_gains", kFloat) == 4)) {
    varying = varying_of(call, item(items, 1), "transitions", kFloat, chain);
    varying_gains = varying_of(call, pair_gains, "pair_gains", kFloat, chain);
  } else {
    expectation.pair_gains = call.optional<2>(pair_gains, "pair_gains", kFloat, {K, K});
  }
  expectation.upstream = call.optional<1>(upstream, "upstream", kFloat, {B});
  if (!result.is_none()) expectation.result = call.output<1>(result, "result", kFloat64, {B});
  const auto [out, steps] = EitherGradients(call, gradients, real, {B, T, K}, varying);
  expectation.gradients = out;
  if (!varying) return call.run(&Backend::crf_expectation, expectation);
  call.run(&Backend::varying_expectation, {expectation, varying, varying_gains, steps});
}

inline void crf_entropy(const Kernels& kernels, const py::tuple& items, handle upstream,
                        handle result, handle gradients) {
  View<4> varying;
  auto [call, chain, B, T, K, real] = ChainCall(kernels, items, &varying);
  CrfEntropy entropy{chain};
  if (!result.is_none()) entropy.result = call.output<1>(result, "result", real, {B});
  if (!gradients.is_none()) entropy.upstream = call.input<1>(upstream, "upstream", kFloat, {B});
  const auto [out, steps] = EitherGradients(call, gradients, real, {B, T, K}, varying);
  entropy.gradients = out;
  if (varying) return call.run(&Backend::varying_entropy, {entropy, varying, steps});
  call.run(&Backend::crf_entropy, entropy);
}

inline void crf_score(const Kernels& kernels, const py::tuple& items, handle tags, handle result,
                      handle path) {
  View<4> varying;
  auto [call, chain, B, T, K, real] = ChainCall(kernels, items, &varying);
  CrfScore score{chain, varying, call.input<2>(tags, "tags", kIndex, {B, T}),
                 call.output<1>(result, "result", real, {B})};
  if (!path.is_none()) score.path = call.output<2>(path, "path", kIndex, {B, T});
  call.run(&Backend::crf_score, score);
}

inline void crf_viterbi(const Kernels& kernels, const py::tuple& items, handle tags,
                        handle scores) {
  View<4> varying;
  auto [call, chain, B, T, K, real] = ChainCall(kernels, items, &varying);
  run_viterbi(call,
              {chain, call.output<2>(tags, "tags", kIndex, {B, T}),
               call.output<1>(scores, "scores", real, {B})},
              varying);
}

// Viterbi straight to lists, or None if a sequence has no best path. A device shows that in its
// scores, which lie behind the tags and so share their one download. On the CPU scores would cost
// time, and its kernels write -1 for tags instead.
inline py::object crf_decode(const Kernels& kernels, const py::tuple& items) {
  View<4> varying;
  auto [call, chain, B, T, K, real] = ChainCall(kernels, items, &varying);
  int64_t* tags = call.allocate<int64_t>(B, T + 1);
  const bool is_on_device = kernels.backend->download && B * T > 0;
  View<1> scores;
  if (is_on_device) {
    scores = {tags + B * T, chain.is_float64() ? Dtype::float64 : Dtype::float32, {B}, {1}};
  }
  run_viterbi(call, {chain, {tags, Dtype::int64, {B, T}, {T, 1}}, scores}, varying);
  std::unique_ptr<char[]> on_host;
  if (is_on_device) {
    const int64_t tag_bytes = B * T * sizeof(int64_t),
                  bytes = tag_bytes + B * size_of(scores.dtype);
    on_host.reset(new char[bytes]);
    call.run(&Backend::download, {on_host.get(), tags, bytes});
    tags = reinterpret_cast<int64_t*>(on_host.get());
    scores.data = on_host.get() + tag_bytes;
    for (int64_t b = 0; b < B; ++b) {
      if (!std::isfinite(chain.is_float64() ? scores.at<double>(b) : scores.at<float>(b))) {
        return py::none();
      }
    }
  }
  py::list paths(B);
  for (int64_t b = 0; b < B; ++b, tags += T) {
    int64_t length = 0;
    for (int64_t t = 0; t < T; ++t) {  // compacts without a branch
      tags[length] = tags[t];
      length += tags[t] != kIgnoredTag;
    }
    if (length > 0 && tags[0] < 0) return py::none();
    py::list path(length);
    for (int64_t t = 0; t < length; ++t) {
      PyList_SET_ITEM(path.ptr(), t, py::int_(tags[t]).release().ptr());
    }
    PyList_SET_ITEM(paths.ptr(), b, path.release().ptr());
  }
  return paths;
}

inline void crf_topk(const Kernels& kernels, const py::tuple& items, handle tags, handle scores) {
  View<4> varying;
  auto [call, chain, B, T, K, real] = ChainCall(kernels, items, &varying);
  CrfTopk topk{chain, call.output<3>(tags, "tags", kIndex, {kAnySize, B, T})};
  const int64_t k = topk.tags.shape[0];
  if (k < 1 || k > kLongestAxis) {
    throw py::value_error("k must be from 1 to " + std::to_string(kLongestAxis));
  }
  topk.scores = call.output<2>(scores, "scores", real, {k, B});
  if (varying) return call.run(&Backend::varying_topk, {topk, varying});
  call.run(&Backend::crf_topk, topk);
}

inline void crf_paths_backward(const Kernels& kernels, handle tags, handle scores, handle upstream,
                               const py::tuple& gradients) {
  Call call(kernels);
  const Chain shaped{scores_of(call, item(gradients, 0), "emissions")};
  const auto [B, T, K] = shaped.emissions.shape;
  CrfPathsBackward backward{call.input<3>(tags, "tags", kIndex, {kAnySize, B, T})};
  const int64_t k = backward.tags.shape[0];
  backward.scores = call.input<2>(scores, "scores", kFloat, {k, B});
  backward.upstream = call.input<2>(upstream, "upstream", kFloat, {k, B});
  View<4> varying;
  const char* name = "the transition gradient";
  if (gradients.size() > 1 && call.rank(item(gradients, 1), name, kReal) == 4) {
    varying = varying_of(call, item(gradients, 1), name, kReal, shaped);
  }
  const auto [out, steps] = EitherGradients(call, gradients, kReal, {B, T, K}, varying);
  backward.gradients = out;
  if (varying) return call.run(&Backend::varying_paths_backward, {backward, steps});
  call.run(&Backend::crf_paths_backward, backward);
}

inline void crf_sample(const Kernels& kernels, const py::tuple& items, handle uniforms,
                       handle tags) {
  View<4> varying;
  auto [call, chain, B, T, K, real] = ChainCall(kernels, items, &varying);
  CrfSample sample{chain, call.input<3>(uniforms, "uniforms", kFloat64, {kAnySize, B, T})};
  sample.tags = call.output<3>(tags, "tags", kIndex, {sample.uniforms.shape[0], B, T});
  if (varying) return call.run(&Backend::varying_sample, {sample, varying});
  call.run(&Backend::crf_sample, sample);
}

inline void rescale(const Kernels& kernels, handle factor, const py::tuple& arrays) {
  Call call(kernels);
  const View<1> by = call.input<1>(factor, "upstream", kFloat, {1});
  Kind kind = kReal;
  for (size_t next = 0; next < arrays.size();) {
    Rescale scaling{by};
    for (View<1>& array : scaling.arrays) {
      if (next == arrays.size()) break;
      array = call.flat(item(arrays, next++), "a gradient", kind);
      kind = array.dtype == Dtype::float64 ? kFloat64 : kFloat32;
    }
    call.run(&Backend::rescale, scaling);
  }
}

inline void rescale_sequences(const Kernels& kernels, handle factors, const py::tuple& gradients) {
  Call call(kernels);
  const View<1> by = call.input<1>(factors, "upstream", kFloat, {kAnySize});
  const RescaleSequences scaling{
      by, gradients_of(call, gradients, kReal, {by.shape[0], kAnySize, kAnySize})};
  if (!kernels.backend->rescale_sequences || !scaling.gradients.each) {
    throw py::value_error("only the CUDA kernels keep each sequence's gradients");
  }
  call.run(&Backend::rescale_sequences, scaling);
}

// A call on the fields of `Rows`, which are the items of a tuple.
struct RowsCall {
  RowsCall(const Kernels& kernels, const py::tuple& items) : call(kernels) {
    rows.logits = scores_of(call, item(items, 0), "logits");
    const auto [B, T, K] = rows.logits.shape;
    rows.tags = call.input<2>(item(items, 1), "tags", kIndex, {B, T});
    rows.mask = call.optional<2>(item(items, 2), "mask", kFlag, {B, T});
    rows.weight = call.optional<1>(item(items, 3), "weight", kFloat, {K});
    rows.ignore_index = item(items, 4).cast<int64_t>();
    rows.label_smoothing = item(items, 5).cast<double>();
    rows.reduction = reduction_of(item(items, 6).cast<std::string_view>());
    real = rows.logits.dtype == Dtype::float64 ? kFloat64 : kFloat32;
    results = rows.reduction == Reduction::none ? rows.count() : 1;
  }

  Call call;
  Rows rows;
  Kind real;
  int64_t results;
};

// In place of an output that nobody will read.
inline View<1> scratch(Call& call, Kind real, int64_t size) {
  if (real.dtypes == kFloat64.dtypes)
    return {call.allocate<double>(size), Dtype::float64, {size}, {1}};
  return {call.allocate<float>(size), Dtype::float32, {size}, {1}};
}

inline void cross_entropy(const Kernels& kernels, const py::tuple& items, handle result,
                          handle statistics) {
  auto [call, rows, real, results] = RowsCall(kernels, items);
  const int64_t size = rows.statistics_size();
  const View<1> kept = statistics.is_none() ? scratch(call, real, size)
                                            : call.flat(statistics, "statistics", real, size);
  call.run(&Backend::cross_entropy, {rows, call.flat(result, "result", real, results), kept});
}

inline View<3> gradient_of(Call& call, const Rows& rows, handle object) {
  const auto [B, T, K] = rows.logits.shape;
  const Kind like_logits{bit(rows.logits.dtype), "of the logits' dtype"};
  const View<3> gradient = call.input<3>(object, "gradient", like_logits, {B, T, K});
  const bool is_planar = rows.is_planar() && gradient.strides[2] > 1;
  const View<3> dense{
      gradient.data, gradient.dtype, {B, T, K}, {T * K, is_planar ? 1 : K, is_planar ? T : 1}};
  for (int axis = 0; axis < 3 && rows.count() > 0; ++axis) {
    if (gradient.shape[axis] > 1 && gradient.strides[axis] != dense.strides[axis]) {
      throw py::value_error("gradient must be contiguous, or planar as the logits are");
    }
  }
  call.expect_writes(dense);
  return dense;
}

inline void cross_entropy_early(const Kernels& kernels, const py::tuple& items, handle result,
                                handle statistics, handle gradient, handle guess) {
  auto [call, rows, real, results] = RowsCall(kernels, items);
  const bool fits = rows.logits.dtype == Dtype::float32 || rows.logits.dtype == Dtype::bfloat16;
  if (!kernels.backend->download || rows.reduction == Reduction::none || !fits ||
      rows.is_planar()) {
    throw py::value_error("expected CUDA, a reduction, and rows of float32 or bfloat16");
  }
  call.run(&Backend::cross_entropy,
           {rows, call.flat(result, "result", real, 1),
            call.flat(statistics, "statistics", real, rows.statistics_size()),
            gradient_of(call, rows, gradient), call.input<1>(guess, "guess", kFloat32, {1})});
}

inline void cross_entropy_early_backward(const Kernels& kernels, const py::tuple& items,
                                         handle statistics, handle upstream, handle gradient,
                                         handle guess) {
  auto [call, rows, real, results] = RowsCall(kernels, items);
  call.run(&Backend::cross_entropy_backward,
           {rows, call.flat(statistics, "statistics", real, rows.statistics_size()),
            call.input<1>(upstream, "upstream", kFloat, {results}),
            gradient_of(call, rows, gradient), call.optional<1>(guess, "guess", kFloat32, {1})});
}

inline void cross_entropy_backward(const Kernels& kernels, const py::tuple& items,
                                   handle statistics, handle upstream, handle gradient) {
  cross_entropy_early_backward(kernels, items, statistics, upstream, gradient, py::none());
}

inline void cross_entropy_with_gradient(const Kernels& kernels, const py::tuple& items,
                                        handle result, handle gradient) {
  auto [call, rows, real, results] = RowsCall(kernels, items);
  if (!kernels.backend->cross_entropy_with_gradient || rows.reduction == Reduction::none ||
      bit(rows.logits.dtype) != real.dtypes) {
    throw py::value_error("an early gradient needs the CPU, a reduction, and float32 or float64");
  }
  call.run(&Backend::cross_entropy_with_gradient,
           {rows, call.flat(result, "result", real, 1), gradient_of(call, rows, gradient)});
}

}  // namespace seqlabel::bindings
