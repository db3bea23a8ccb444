// From Python's strings to the rows of their features.
#pragma once

#include <numeric>
#include <string_view>
#include <vector>

#include "../taggers/features.h"
#include "arrays.h"

namespace seqlabel::bindings {

enum class Feature { word, shape, vectors, ngrams, spelling, context, own };

// Any other depends on the word alone.
inline bool is_of_tokens(Feature feature) {
  return feature == Feature::context || feature == Feature::own;
}

inline Feature feature_of(py::handle object) {
  constexpr std::string_view kNames[] = {"word",     "shape",   "vectors", "ngrams",
                                         "spelling", "context", "own"};
  const auto name = object.cast<std::string_view>();
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames)) throw py::value_error("unknown feature: " + std::string(name));
  return static_cast<Feature>(found - kNames);
}

constexpr int64_t kStepsPerSearch = 3;

// Characters of a Python string, where they lie.
struct Token {
  static Token of(py::handle text) {
    const int64_t length = PyUnicode_GetLength(text.ptr());
    if (length < 0) throw py::error_already_set();
    return {static_cast<const char*>(PyUnicode_DATA(text.ptr())), length,
            static_cast<int>(PyUnicode_KIND(text.ptr()))};
  }

  uint32_t operator()(int64_t i) const { return PyUnicode_READ(kind, data, i); }

  bool operator==(const Token& other) const {
    int64_t i = 0;
    while (i < length && length == other.length && (*this)(i) == other(i)) ++i;
    return i == length && length == other.length;
  }

  features::Characters characters() const { return features::Characters::of(length, *this); }

  const char* data;
  int64_t length;
  int kind;  // bytes a character
};

// Sentences laid end to end as ids of their distinct words. Word 0 is empty, and lies around each.
class Text {
 public:
  // From a list of lists of strings, or from a tuple (texts, owners, lengths, starts, ends), in
  // which a sentence's owner is the index of the text that its tokens' offsets count in.
  explicit Text(py::handle words) {
    PyList_Check(words.ptr()) ? take_lists(words) : take_offsets(words.cast<py::tuple>());
  }

  int64_t size() const { return tokens_.size(); }

  // Comes before the methods below, and takes the GIL only for words that are not ASCII. For those,
  // spell(word) gives the normal form, that in lower case, and the kinds of its characters.
  void find_words(py::handle spell) {
    const std::vector<Token> distinct = number();
    std::vector<size_t> others;
    words_.assign(distinct.size() + 1, {{}, {}, {}});
    for (size_t w = 0; w < distinct.size(); ++w) {
      uint32_t bits = 0;
      for (int64_t i = 0; i < distinct[w].length; ++i) bits |= distinct[w](i);
      bits < 128 ? void(words_[w + 1] = ascii_word(distinct[w])) : others.push_back(w);
    }
    if (!others.empty()) {
      const py::gil_scoped_acquire acquired;
      for (const size_t w : others) words_[w + 1] = other_word(distinct[w], spell);
    }
    for (const features::Word& word : words_) longest_ = std::max(longest_, word.size());
  }

  // Users' dicts often have no words, and then every token has the same context.
  bool is_wordless() const { return words_.size() == 2 && words_[1].size() == 0; }

  // A feature has a line of rows for each token, or for each distinct word.
  int64_t lines(Feature feature) const {
    return is_of_tokens(feature) ? size() : static_cast<int64_t>(words_.size());
  }

  int64_t columns(Feature feature) const {
    if (feature == Feature::context) return features::kContextColumns;
    if (feature == Feature::spelling) return features::Word::spelling_columns(longest_);
    if (feature == Feature::ngrams) return features::Word::ngram_columns(longest_);
    return feature == Feature::vectors ? 2 : 1;
  }

  // Fills (lines, columns) rows. It needs no GIL.
  void search(Feature feature, const features::Vocabulary& vocabulary, int32_t* rows) const {
    const int64_t width = columns(feature);
    std::fill_n(rows, lines(feature) * width, 0);
    features::Searches searches(vocabulary);
    const auto visit = [&](int column, features::Key key) { searches.add(key, rows + column); };
    if (feature == Feature::context) {
      return each_outline([&](const features::Outline* at) {
        features::context(at, visit);
        rows += width;
      });
    }
    for (const features::Word& word : words_) {
      if (feature == Feature::word) visit(0, word.lower());
      if (feature == Feature::shape) visit(0, word.sized_shape());
      if (feature == Feature::vectors) visit(0, word.cased()), visit(1, word.lower());
      if (feature == Feature::spelling) word.spelling(visit);
      if (feature == Feature::ngrams) word.ngrams(longest_, visit);
      rows += width;
    }
  }

  std::vector<int64_t> lengths, ids;

 private:
  // The strings are held, since another thread may change the lists once the GIL is released.
  Token hold(py::handle text) {
    held_.push_back(py::reinterpret_borrow<py::object>(text));
    return Token::of(text);
  }

  void take_lists(py::handle sentences) {
    for (const py::handle sentence : py::reinterpret_borrow<py::list>(sentences)) {
      if (!PyList_Check(sentence.ptr())) throw py::type_error("a sentence must be a list");
      const auto words = py::reinterpret_borrow<py::list>(sentence);
      lengths.push_back(words.size());
      if (tokens_.empty()) tokens_.reserve(words.size()), held_.reserve(words.size());
      for (const py::handle word : words) tokens_.push_back(hold(word));
    }
  }

  void take_offsets(const py::tuple& items) {
    const auto texts = items[0].cast<py::list>();
    const auto offsets = array_of<int64_t>(items[3], "starts", 1);
    const int64_t *start = offsets.data(),
                  *end = sized<int64_t>(items[4], "ends", 1, offsets.size());
    lengths = lengths_of(items[2], offsets.size());
    const int64_t* owner = sized<int64_t>(items[1], "owners", 1, lengths.size());
    tokens_.reserve(offsets.size());
    for (const int64_t length : lengths) {
      const Token text = hold(texts[*owner++]);
      for (int64_t t = 0; t < length; ++t, ++start, ++end) {
        if (*start < 0 || *start > *end || *end > text.length) {
          throw py::index_error("a token lies outside its text");
        }
        tokens_.push_back({text.data + *start * text.kind, *end - *start, text.kind});
      }
    }
  }

  // The distinct tokens in order of first use.
  std::vector<Token> number() {
    struct Slot {
      uint32_t hash, id;
    };
    size_t room = 16;
    while (room < 2 * tokens_.size()) room *= 2;
    std::vector<Slot> slots(room);
    // An address as the seed, so that no text can be written to make all its words collide.
    const auto seed = reinterpret_cast<uintptr_t>(slots.data());
    std::vector<Token> distinct;
    ids.reserve(tokens_.size());
    for (const Token& token : tokens_) {
      uint64_t mixed = seed;
      for (int64_t i = 0; i < token.length; ++i) {
        mixed = ((mixed << 32 | mixed >> 32) ^ token(i)) * features::kBase;
      }
      const auto hash = static_cast<uint32_t>(mixed >> 32);
      const auto is_other = [&](Slot slot) {
        return slot.hash != hash || !(distinct[slot.id - 1] == token);
      };
      size_t at = hash & (room - 1);
      while (slots[at].id != 0 && is_other(slots[at])) at = (at + 1) & (room - 1);
      if (slots[at].id == 0) {
        distinct.push_back(token);
        slots[at] = {hash, static_cast<uint32_t>(distinct.size())};
      }
      ids.push_back(slots[at].id);
    }
    return distinct;
  }

  static features::Word other_word(const Token& token, py::handle spell) {
    PyObject* word = PyUnicode_FromKindAndData(token.kind, token.data, token.length);
    if (!word) throw py::error_already_set();
    const py::tuple forms = spell(py::reinterpret_steal<py::object>(word));
    const auto form = [&](int index) { return Token::of(forms[index]).characters(); };
    return {form(0), form(1), form(2)};
  }

  static features::Word ascii_word(const Token& token) {
    const features::Characters cased = token.characters();
    features::Characters lower = cased, kinds = cased;
    for (int i = 0; i < cased.size; ++i) {
      const uint32_t code = cased.codes[i];
      const bool is_capital = code - 'A' < 26;
      lower.codes[i] += is_capital * ('a' - 'A');
      kinds.codes[i] = is_capital ? 'X' : code - 'a' < 26 ? 'x' : code - '0' < 10 ? 'd' : code;
    }
    return {cased, lower, kinds};
  }

  // Each token's, with those of its neighbours on both sides of it in memory.
  template <class Visit>
  void each_outline(const Visit& visit) const {
    constexpr int64_t kWindow = features::kWindow;
    const int64_t *id = ids.data(), *length = lengths.data();
    std::vector<features::Outline> spaced;
    for (size_t s = 0; s < lengths.size(); ++s) {
      spaced.assign(length[s] + 2 * kWindow, {});
      for (int64_t t = 0; t < length[s]; ++t) spaced[kWindow + t] = words_[*id++].outline();
      for (int64_t t = 0; t < length[s]; ++t) visit(&spaced[kWindow + t]);
    }
  }

  std::vector<py::object> held_;
  std::vector<Token> tokens_;
  std::vector<features::Word> words_;
  int longest_ = 1;
};

// From a Python `Vocabulary`, which holds its arrays and must outlive this one.
inline features::Vocabulary vocabulary_of(py::handle vocabulary) {
  const auto keys = array_of<uint64_t>(vocabulary.attr("keys"), "keys", 1);
  const auto firsts = array_of<int32_t>(vocabulary.attr("_first"), "firsts", 1);
  const int64_t buckets = firsts.size();
  if (keys.size() < 1 || buckets < 2 || (buckets & (buckets - 1)) != 0) {
    throw py::value_error("a vocabulary needs keys, and a power of two of firsts");
  }
  return {keys.data(), keys.size(), firsts.data(), 64 - __builtin_ctzll(buckets)};
}

// The sentences' lengths, each token's word, and the rows of each feature in `vocabularies`.
inline py::tuple encode_text(const Kernels&, const py::list& sentences,
                             const py::dict& vocabularies, py::handle spell) {
  Text text(sentences);
  text.find_words(spell);
  py::dict rows;
  for (const auto& [name, known] : vocabularies) {
    const Feature feature = feature_of(name);
    const features::Vocabulary vocabulary = vocabulary_of(known);
    Array<int32_t> found({text.lines(feature), text.columns(feature)});
    rows[name] = found;
    int32_t* const out = found.mutable_data();
    const WithoutGil released(kStepsPerSearch * found.size());
    text.search(feature, vocabulary, out);
  }
  return py::make_tuple(copy_of(text.lengths), copy_of(text.ids), rows);
}

}  // namespace seqlabel::bindings
