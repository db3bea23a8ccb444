// From words to the emissions of a model without an encoder, as taggers/_models/network.py defines
// them. Without dropout, all but the context and users' features depend on the word alone, so each
// distinct word is looked up, summed and projected into the recurrent layer once.
#pragma once

#include "own.h"
#include "recurrence.h"
#include "tables.h"
#include "text.h"

namespace seqlabel::bindings {

// The wide path has a block of K weights for a user's feature at each of these places around a
// token.
constexpr int64_t kOwnPlaces = 3;

struct FeatureTable {
  Feature feature;
  features::Vocabulary vocabulary;
  View<2> weights;

  int64_t width() const { return weights.shape[1]; }
};

// From (name, vocabulary, weights) tuples.
inline std::vector<FeatureTable> tables_of(const py::tuple& items) {
  std::vector<FeatureTable> tables;
  for (const py::handle item : items) {
    const auto parts = item.cast<py::tuple>();
    const features::Vocabulary vocabulary = vocabulary_of(parts[1]);
    tables.push_back({feature_of(parts[0]), vocabulary,
                      floats_of<2>(parts[2], "table", {vocabulary.size, kAnySize})});
  }
  return tables;
}

// The arrays are borrowed from the caller's tuples, which must outlive it.
class Network {
 public:
  // `layer` is empty, or each direction's four arrays and then the output layer's two. `own` is
  // empty, or the two arguments of `OwnFeatures` and then the scale of each row.
  Network(const Backend& backend, const Text& text, int64_t num_tags, const py::tuple& wide,
          const py::tuple& deep, const py::tuple& layer, const py::tuple& own)
      : backend_(backend),
        text_(text),
        K_(num_tags),
        wide_(tables_of(wide)),
        deep_(tables_of(deep)) {
    int64_t I = 0;
    for (const FeatureTable& table : wide_) {
      const bool is_own = table.feature == Feature::own;
      if (is_own) view_own(own, table);
      if (table.width() != K_ * (is_own ? kOwnPlaces : 1)) {
        throw py::value_error("a wide table must have a column for each tag");
      }
    }
    for (const FeatureTable& table : deep_) {
      if (table.feature == Feature::own) view_own(own, table);
      is_by_token_ |= is_of_tokens(table.feature);
      I += table.width();
    }
    if (!deep_.empty()) view_layers(layer, I);
  }

  // Roughly, for each token.
  int64_t steps() const { return 100 + layer_.gates_size() * layer_.hidden_size() / 16; }

  // Once the emissions are written: whether the text has users' features, and none is known.
  bool is_blind() const { return own_ && !own_->keys.empty() && !knows_any_; }

  // The mean of the paths' (N, K) scores. It needs no GIL.
  void write_emissions(float* out) {
    std::fill_n(out, text_.size() * K_, 0.0f);
    if (text_.size() == 0) return;
    for (const FeatureTable& table : wide_) add_wide(table, out);
    if (!deep_.empty()) add_deep(out);
    if (wide_.empty() || deep_.empty()) return;
    for (int64_t i = 0; i < text_.size() * K_; ++i) out[i] /= 2;
  }

 private:
  void view_own(const py::tuple& own, const FeatureTable& table) {
    if (!own_) own_.emplace(item(own, 0), item(own, 1));
    if (static_cast<int64_t>(own_->starts.size()) != text_.size() + 1) {
      throw py::value_error("the features do not fit the text");
    }
    own_scales_ = floats_of<1>(item(own, 2), "scales", {table.vocabulary.size});
  }

  void view_layers(const py::tuple& items, int64_t I) {
    layer_.directions = items.size() > 6 ? 2 : 1;
    layer_.cell = layer_.directions == 2 ? Cell::lstm : Cell::tanh;
    const int64_t H = floats_of<2>(item(items, 1), "weight_hh", {kAnySize, kAnySize}).shape[1];
    const int64_t G = H * (layer_.cell == Cell::lstm ? 4 : 1);
    int at = 0;
    for (int direction = 0; direction < layer_.directions; ++direction, at += 4) {
      layer_.weights[direction] = {floats_of<2>(item(items, at), "weight_ih", {G, I}),
                                   floats_of<2>(item(items, at + 1), "weight_hh", {G, H}),
                                   floats_of<1>(item(items, at + 2), "bias_ih", {G}),
                                   floats_of<1>(item(items, at + 3), "bias_hh", {G})};
    }
    output_.weight = floats_of<2>(item(items, at), "weight", {K_, layer_.directions * H});
    output_.bias = floats_of<1>(item(items, at + 1), "bias", {K_});
    layer_.input = {nullptr, Dtype::float32, {1, text_.size(), I}};
  }

  View<2> scratch(int64_t rows, int64_t columns) {
    return {context_.allocate<float>(rows, columns), Dtype::float32, {rows, columns}, {columns, 1}};
  }

  // The feature's line for token n.
  int64_t line_of(Feature feature, int64_t n) const {
    return is_of_tokens(feature) ? n : text_.ids[n];
  }

  Bags own_bags(const features::Vocabulary& vocabulary) {
    const int64_t count = own_->keys.size();
    int32_t* rows = context_.allocate<int32_t>(count);
    float* weights = context_.allocate<float>(count);
    {
      features::Searches searches(vocabulary);
      for (int64_t e = 0; e < count; ++e) searches.add(own_->keys[e], rows + e);
    }
    for (int64_t e = 0; e < count; ++e) {
      weights[e] = rows[e] ? own_->values[e] / own_scales_.at<float>(rows[e]) : 0;
      knows_any_ |= rows[e] != 0;
    }
    return {text_.size(), own_->starts.data(), rows, weights};
  }

  // A bag for each of the feature's lines.
  Bags bags_of(const FeatureTable& table) {
    const Feature feature = table.feature;
    if (feature == Feature::own) return own_bags(table.vocabulary);
    const int64_t count = text_.lines(feature), columns = text_.columns(feature);
    int32_t *rows = context_.allocate<int32_t>(count, columns),
            *starts = context_.allocate<int32_t>(count + 1);
    text_.search(feature, table.vocabulary, rows);
    if (feature == Feature::word || feature == Feature::shape || feature == Feature::vectors) {
      for (int64_t n = 0; n < count; ++n) {  // the first that is known, or else the unknown row
        const int32_t* line = rows + n * columns;
        rows[n] = line[0] ? line[0] : line[columns - 1];
      }
      std::iota(starts, starts + count + 1, 0);
      return {count, starts, rows, nullptr};
    }
    float* weights =
        feature == Feature::ngrams ? context_.allocate<float>(count, columns) : nullptr;
    return BagMaker{rows, columns, starts, rows, weights}.make(
        count, [](int64_t n) { return n; }, [](int64_t) { return true; });
  }

  View<2> sums_of(const FeatureTable& table) {
    const View<2> sums = scratch(text_.lines(table.feature), table.width());
    backend_.sum_bags({bags_of(table), table.weights, sums}, context_);
    return sums;
  }

  // Four at a time, which the compiler makes one vector step.
  void add_row(const float* __restrict row, float* __restrict out) const {
    int64_t k = 0;
    for (; k + 4 <= K_; k += 4) {
      for (int lane = 0; lane < 4; ++lane) out[k + lane] += row[k + lane];
    }
    for (; k < K_; ++k) out[k] += row[k];
  }

  // The context of a token with no word near it, for every token.
  void add_empty_context(const FeatureTable& table, float* out) {
    const features::Outline around[2 * features::kWindow + 1] = {};
    int32_t rows[features::kContextColumns], starts[2];
    {
      features::Searches searches(table.vocabulary);
      features::context(around + features::kWindow,
                        [&](int column, features::Key key) { searches.add(key, rows + column); });
    }
    const Bags bag = BagMaker{rows, features::kContextColumns, starts, rows, nullptr}.make(
        1, [](int64_t n) { return n; }, [](int64_t) { return true; });
    const View<2> sum = scratch(1, K_);
    backend_.sum_bags({bag, table.weights, sum}, context_);
    for (int64_t n = 0; n < text_.size(); ++n) add_row(&sum.at<float>(), out + n * K_);
  }

  void add_wide(const FeatureTable& table, float* out) {
    if (table.feature == Feature::context && text_.is_wordless())
      return add_empty_context(table, out);
    const View<2> sums = sums_of(table);
    const int64_t reach = table.width() / K_ / 2;
    int64_t first = 0;
    for (const int64_t length : text_.lengths) {
      for (int64_t n = first; n < first + length; ++n) {
        const int64_t last = std::min(n + reach, first + length - 1);
        for (int64_t m = std::max(n - reach, first); m <= last; ++m) {
          add_row(&sums.at<float>(line_of(table.feature, m), (m - n + reach) * K_), out + n * K_);
        }
      }
      first += length;
    }
  }

  // The recurrent layer's inputs: a row for each token if `is_by_token_`, else for each word.
  View<2> embed() {
    const int64_t rows = text_.lines(is_by_token_ ? Feature::own : Feature::word);
    const View<2> inputs = scratch(rows, layer_.input.shape[2]);
    int64_t column = 0;
    for (const FeatureTable& table : deep_) {
      const View<2> sums = sums_of(table);
      for (int64_t row = 0; row < rows; ++row) {
        const float* line = &sums.at<float>(is_by_token_ ? line_of(table.feature, row) : row);
        std::copy_n(line, table.width(), &inputs.at<float>(row, column));
      }
      column += table.width();
    }
    return inputs;
  }

  void add_deep(float* out) {
    const int64_t N = text_.size(), width = output_.weight.shape[1];
    // As in a PackedSequence: all first tokens, longest sentence first, then all second ones.
    const std::vector<Stretch> sentences = longest_first(text_.lengths);
    const int64_t T = sentences[0].length;
    int64_t *sizes = context_.allocate<int64_t>(T), *tokens = context_.allocate<int64_t>(N),
            *rows = context_.allocate<int64_t>(N);
    for (int64_t t = 0, size = sentences.size(), at = 0; t < T; sizes[t++] = size) {
      while (sentences[size - 1].length <= t) --size;
      for (int64_t rank = 0; rank < size; ++rank, ++at) {
        tokens[at] = sentences[rank].first + t;
        rows[at] = is_by_token_ ? tokens[at] : text_.ids[tokens[at]];
      }
    }
    layer_.batch_size = sizes[0];
    layer_.batch_sizes = {sizes, Dtype::int64, {T}, {1}};
    output_.input = scratch(N, width), output_.output = scratch(N, K_);
    const View<3> states{output_.input.data, Dtype::float32, {1, N, width}, {1, width, 1}};
    backend_.recurrence({layer_, embed(), {rows, Dtype::int64, {1, N}, {1, 1}}, states}, context_);
    backend_.linear(output_, context_);
    for (int64_t at = 0; at < N; ++at)
      add_row(&output_.output.at<float>(at), out + tokens[at] * K_);
  }

  const Backend& backend_;
  const Text& text_;
  const int64_t K_;
  const std::vector<FeatureTable> wide_, deep_;
  bool is_by_token_ = false, knows_any_ = false;
  std::optional<OwnFeatures> own_;
  View<1> own_scales_{};
  RecurrentLayer layer_{};
  Linear output_{};
  OneThread context_;
};

// A fourth item of `own` is a function to call if none of the users' features is known.
inline Array<float> emissions(const Kernels& kernels, py::handle words, py::handle spell,
                              int64_t num_tags, const py::tuple& wide, const py::tuple& deep,
                              const py::tuple& layer, const py::tuple& own) {
  Text text(words);
  Network network(*with_tables(kernels).backend, text, num_tags, wide, deep, layer, own);
  Array<float> scores({text.size(), num_tags});
  float* const out = scores.mutable_data();
  {
    const WithoutGil released(text.size() * network.steps());
    text.find_words(spell);
    network.write_emissions(out);
  }
  if (network.is_blind()) own[3]();
  return scores;
}

}  // namespace seqlabel::bindings
