// The CRF's kernels on sentences that lie end to end, as any tagger's emissions do.
// taggers/_decoding.py defines both functions in NumPy.
#pragma once

#include "tables.h"

namespace seqlabel::bindings {

// (N, K) emissions, the sentences' lengths, and (K + 1, K + 1) transitions in which row K holds the
// starts and column K the ends.
class Chains {
 public:
  Chains(py::handle emissions, py::handle lengths, py::handle transitions)
      : emissions_(floats_of<2>(emissions, "emissions", {kAnySize, kAnySize}, /*fewest=*/0)),
        transitions_(floats_of<2>(transitions, "transitions", {num_tags() + 1, num_tags() + 1})),
        sentences_(longest_first(lengths_of(lengths, size()))) {}

  // Calls run(chain, context, each) for padded batches of like lengths, without the GIL.
  // each(visit) calls visit(n, place) for each token of the batch and its place among B * T.
  template <class Run>
  void in_batches(const Run& run) const {
    const WithoutGil released(size() * (20 + num_tags() * num_tags() / 8));
    for (size_t first = 0, B; first < sentences_.size(); first += B) {
      const int64_t T = sentences_[first].length;
      B = std::clamp<size_t>(kBatchTokens / T, 1, sentences_.size() - first);
      const auto each = [&](const auto& visit) {
        for (size_t b = 0; b < B; ++b) {
          const Stretch sentence = sentences_[first + b];
          for (int64_t t = 0; t < sentence.length; ++t) visit(sentence.first + t, b * T + t);
        }
      };
      OneThread context;
      run(padded(B, T, each, context), context, each);
    }
  }

  int64_t size() const { return emissions_.shape[0]; }
  int64_t num_tags() const { return emissions_.shape[1]; }

 private:
  static constexpr int64_t kBatchTokens = 4096;  // with padding; few enough to stay in the cache

  template <class Each>
  Chain padded(int64_t B, int64_t T, const Each& each, Context& context) const {
    const int64_t K = num_tags();
    float *scores = context.allocate<float>(B * T, K), *steps = &transitions_.at<float>();
    uint8_t* mask = context.allocate<uint8_t>(B, T);
    std::fill_n(mask, B * T, 0);
    each([&](int64_t n, int64_t place) {
      std::copy_n(&emissions_.at<float>(n), K, scores + place * K);
      mask[place] = 1;
    });
    return {{scores, Dtype::float32, {B, T, K}, {T * K, K, 1}},
            {steps, Dtype::float32, {K, K}, {K + 1, 1}},
            {steps + K * (K + 1), Dtype::float32, {K}, {1}},
            {steps + K, Dtype::float32, {K}, {K + 1}},
            {},
            {mask, Dtype::boolean, {B, T}, {T, 1}}};
  }

  const View<2> emissions_, transitions_;
  const std::vector<Stretch> sentences_;
};

// (B, T) scratch.
template <class T>
View<2> filled(const Chain& chain, Dtype dtype, T value, Context& context) {
  const int64_t rows = chain.batch_size(), columns = chain.padded_length();
  T* values = context.allocate<T>(rows, columns);
  std::fill_n(values, rows * columns, value);
  return {values, dtype, {rows, columns}, {columns, 1}};
}

// Each token's tag on the best path, or -1 where its sentence has none.
inline Array<int32_t> best_paths(const Kernels& kernels, py::handle emissions, py::handle lengths,
                                 py::handle transitions) {
  const Backend& backend = *with_tables(kernels).backend;
  const Chains chains(emissions, lengths, transitions);
  Array<int32_t> result(chains.size());
  int32_t* const out = result.mutable_data();
  chains.in_batches([&](const Chain& chain, Context& context, const auto& each) {
    const View<2> tags = filled(chain, Dtype::int64, kIgnoredTag, context);
    backend.crf_viterbi({chain, tags}, context);
    each([&](int64_t n, int64_t place) { out[n] = tags.at<int64_t>(0, place); });
  });
  return result;
}

// The (N, K) marginals, and the (N) sizes and probabilities that CrfEntities gives for the tags.
inline py::tuple posteriors(const Kernels& kernels, py::handle emissions, py::handle lengths,
                            py::handle transitions, py::handle tags, py::handle types,
                            py::handle joins, bool exact) {
  const Backend& backend = *with_tables(kernels).backend;
  const Chains chains(emissions, lengths, transitions);
  const int64_t N = chains.size(), K = chains.num_tags();
  const int32_t* path = sized<int32_t>(tags, "tags", 1, N);
  check_range(path, N, K, "a tag");
  const SpanRules rules{sized<int32_t>(types, "types", 1, K),
                        sized<bool>(joins, "joins", 2, K * K)};
  const bool has_spans = *std::max_element(rules.types, rules.types + K) >= 0;
  Array<float> marginals({N, K}), probabilities(N);
  Array<int32_t> sizes(N);
  float *const all_marginals = marginals.mutable_data(), *const all_probabilities =
                                                             probabilities.mutable_data();
  int32_t* const all_sizes = sizes.mutable_data();
  chains.in_batches([&](const Chain& chain, Context& context, const auto& each) {
    CrfEntities found{chain,
                      filled(chain, Dtype::int64, kIgnoredTag, context),
                      chain.emissions,
                      rules,
                      exact,
                      filled(chain, Dtype::int64, int64_t{0}, context),
                      filled(chain, Dtype::float32, 0.0f, context)};
    float* const rows = context.allocate<float>(chain.batch_size() * chain.padded_length(), K);
    found.marginals.data = rows;
    CrfLoss log_partition{chain};
    log_partition.reduction = Reduction::sum, log_partition.sign = 1;
    log_partition.gradients.emissions = found.marginals;
    backend.crf_loss(log_partition, context);
    each([&](int64_t n, int64_t place) { found.tags.at<int64_t>(0, place) = path[n]; });
    if (has_spans) backend.crf_entities(found, context);
    each([&](int64_t n, int64_t place) {
      std::copy_n(rows + place * K, K, all_marginals + n * K);
      all_sizes[n] = found.sizes.at<int64_t>(0, place);
      all_probabilities[n] = found.probabilities.at<float>(0, place);
    });
  });
  return py::make_tuple(marginals, sizes, probabilities);
}

}  // namespace seqlabel::bindings
