// The taggers' features as 64-bit keys, and the search for their rows in a vocabulary.
//
// seqlabel_fast/taggers/_features.py defines them in NumPy, and a test holds both to one result.
// Stored models hold these keys, so no value computed here may ever change.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace seqlabel::features {

using Key = uint64_t;  // 0 stands for a part that the word does not have

constexpr int kMaxCharacters = 24, kMaxShapeLength = 8;
constexpr int kLongestNgram = 4, kLongestAffix = 6, kSpeltCharacters = 8;
constexpr int kWindow = 2;  // words on each side
constexpr Key kOpening = 0x110000, kClosing = 0x110001;
constexpr Key kBase = 0x9E3779B97F4A7C15, kJoiner = 0xD6E8FEB86659FD93, kSalt = 0xA0761D6478BD642F;

constexpr auto kPowers = [] {
  std::array<Key, kMaxCharacters> powers{kBase};
  for (int i = 1; i < kMaxCharacters; ++i) powers[i] = powers[i - 1] * kBase;
  return powers;
}();

template <class... Parts>
Key joined(Parts... parts) {
  Key result = 0;
  ((result = (result + parts) * kJoiner), ...);
  return result;
}

// Makes the same value another key in each column.
inline Key salted(Key key, int column) { return joined(key + kSalt * (column + 1)); }

// A longer word is known by its two ends.
struct Characters {
  template <class Read>
  static Characters of(int64_t length, const Read& read) {
    Characters kept{{}, static_cast<int>(std::min<int64_t>(length, kMaxCharacters))};
    for (int i = 0; i < kept.size; ++i) {
      kept.codes[i] = read(i < kMaxCharacters / 2 ? i : length - kept.size + i);
    }
    return kept;
  }

  Key key() const {
    Key sum = 0;
    for (int i = 0; i < size; ++i) sum += codes[i] * kPowers[i];
    return sum;
  }

  uint32_t codes[kMaxCharacters];
  int size;
};

// What the features of a word's neighbours read of it.
struct Outline {
  Key lower, shape, first, last;
};

class Word {
 public:
  // `kinds` has a letter's or digit's kind in its place, and any other character as itself.
  Word(const Characters& cased, const Characters& lower, const Characters& kinds)
      : characters_(lower), cased_(cased.key()), lower_(lower.key()) {
    for (int i = 0; i < lower.size; ++i) length_ += lower.codes[i] != 0;
    for (int i = 0, runs = 0; i < kinds.size; ++i) {
      const bool begins_run =
          kinds.codes[i] != 0 && (i == 0 || kinds.codes[i] != kinds.codes[i - 1]);
      shape_ += begins_run * kinds.codes[i] * kPowers[runs];
      runs += begins_run;
    }
  }

  int size() const { return characters_.size; }
  Key cased() const { return cased_; }
  Key lower() const { return lower_; }
  Key sized_shape() const { return joined(shape_, std::min(length_, kMaxShapeLength)); }

  Outline outline() const {
    if (length_ == 0) return {lower_, shape_, 0, 0};
    return {lower_, shape_, characters_.codes[0] * kBase, characters_.codes[length_ - 1] * kBase};
  }

  // Each of these calls visit(column, key) for the parts that the word has. `longest` is the size
  // of the text's longest word.
  static int spelling_columns(int longest) { return kPlaced + std::min(longest, kSpeltCharacters); }

  template <class Visit>
  void spelling(const Visit& visit) const {
    const auto placed = [&](int column, Key key) {
      if (key != 0) visit(column, salted(key, column));
    };
    const Key wholes[kWholes] = {1, lower_, cased_, shape_, sized_shape()};
    for (int i = 0; i < kWholes; ++i) placed(i, wholes[i]);
    Key prefix = 0, suffix = 0;
    for (int i = 0; i < std::min(length_, kLongestAffix); ++i) {
      placed(kWholes + i, prefix += characters_.codes[i] * kPowers[i]);
      placed(kWholes + kLongestAffix + i,
             suffix += characters_.codes[length_ - 1 - i] * kPowers[i]);
    }
    for (int i = 0; i < std::min(size(), kSpeltCharacters); ++i) {
      visit(kPlaced + i, joined(characters_.codes[i]));
    }
  }

  static int ngram_columns(int longest) {
    return kLongestNgram * (longest + 2) - kLongestNgram * (kLongestNgram - 1) / 2;
  }

  // Every run of the word between two boundary marks: the single characters, then the pairs...
  template <class Visit>
  void ngrams(int longest, const Visit& visit) const {
    Key marked[kMaxCharacters + 2] = {kOpening}, runs[kMaxCharacters + 2] = {};
    std::copy_n(characters_.codes, size(), marked + 1);
    marked[length_ + 1] = kClosing;
    for (int more = 0, column = 0; more < kLongestNgram; column += longest + 2 - more++) {
      for (int i = 0; i + more < size() + 2; ++i) {
        runs[i] = marked[i + more] == 0 ? 0 : (runs[i] + marked[i + more]) * kBase;
        visit(column + i, runs[i]);
      }
    }
  }

 private:
  static constexpr int kWholes = 5, kPlaced = kWholes + 2 * kLongestAffix;

  Characters characters_;  // in lower case
  Key cased_, lower_, shape_ = 0;
  int length_ = 0;  // without any NUL
};

constexpr int kContextColumns = 17;

// `at` points to a token's outline, with kWindow others on each side.
template <class Visit>
void context(const Outline* at, const Visit& visit) {
  const Outline &before = at[-1], &word = at[0], &after = at[1];
  // clang-format off
  const Key keys[kContextColumns] = {
      at[-2].lower, before.lower, after.lower, at[2].lower,
      at[-2].shape, before.shape, after.shape, at[2].shape,
      before.first, after.first, before.last, after.last,
      joined(before.lower, word.lower), joined(word.lower, after.lower),
      joined(before.shape, word.shape, after.shape),
      joined(before.lower, word.shape), joined(word.shape, after.lower),
  };
  // clang-format on
  for (int column = 0; column < kContextColumns; ++column) {
    visit(column, salted(keys[column], column));
  }
}

struct Vocabulary {
  const Key* keys;  // rising from 0; a key's place is its row
  int64_t size;
  const int32_t* firsts;  // for each value of a key's top bits, where such keys begin
  int shift;              // which leaves those bits
};

// A search misses the cache twice, so many wait here while their memory is fetched.
class Searches {
 public:
  explicit Searches(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {}
  ~Searches() { finish(); }

  // Sets `*row` by the time that this object ends; to 0 for an unknown key.
  void add(Key key, int32_t* row) {
    __builtin_prefetch(vocabulary_.firsts + (key >> vocabulary_.shift));
    waiting_[count_++] = {key, row};
    if (count_ == kRoom) finish();
  }

 private:
  static constexpr int kRoom = 128;

  void finish() {
    const auto [keys, size, firsts, shift] = vocabulary_;
    const Key* const last = keys + size - 1;
    const Key* guesses[kRoom];
    for (int i = 0; i < count_; ++i) {
      guesses[i] = keys + std::clamp<int64_t>(firsts[waiting_[i].key >> shift], 0, size - 1);
      __builtin_prefetch(guesses[i]);
    }
    for (int i = 0; i < count_; ++i) {
      const auto [key, row] = waiting_[i];
      const Key* place = guesses[i];
      // Keys spread evenly, so these steps are nearly always enough.
      for (int step = 0; step < 3; ++step) place += (*place < key) & (place < last);
      if (*place < key) place = std::lower_bound(place, last, key);
      *row = static_cast<int32_t>(place - keys) * (*place == key);
    }
    count_ = 0;
  }

  struct Search {
    Key key;
    int32_t* row;
  };

  const Vocabulary vocabulary_;
  Search waiting_[kRoom];
  int count_ = 0;
};

}  // namespace seqlabel::features
