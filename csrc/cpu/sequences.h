// Closes sequences up and deals them to threads. Compiled once, for the baseline.
#pragma once

#include "../backend.h"

namespace seqlabel {

struct Sequence {
  int64_t index;   // in the batch
  int64_t length;  // counted positions
  // (T): the counted positions in order, then the dropped ones.
  const int32_t* positions;
  const int32_t* tags;  // (length), in range; null if the call has none
};

struct Sequences {
  Sequence* items;
  int64_t count;

  SEQLABEL_INLINE Sequence* begin() const { return items; }
  SEQLABEL_INLINE Sequence* end() const { return items + count; }
  // Of the counted positions.
  SEQLABEL_INLINE int64_t total_length() const {
    int64_t total = 0;
    for (const Sequence& sequence : *this) total += sequence.length;
    return total;
  }
  SEQLABEL_INLINE Sequence& operator[](int64_t i) const { return items[i]; }
  // At most `size` of them, from `first` on.
  SEQLABEL_INLINE Sequences slice(int64_t first, int64_t size) const {
    return {items + first, size < count - first ? size : count - first};
  }
};

// Spreads a closed-up path over a row of the output; null stands for `fill` throughout.
SEQLABEL_INLINE void write_path(const Sequence& sequence, const int32_t* tags, int64_t fill,
                                int64_t* out, int64_t padded_length) {
  const int32_t* positions = sequence.positions;
  const int64_t length = sequence.length;
  for (int64_t t = 0; t < length; ++t) out[positions[t]] = tags ? tags[t] : fill;
  for (int64_t t = length; t < padded_length; ++t) out[positions[t]] = kIgnoredTag;
}

// In batch order. Throws for a counted tag that is out of range.
Sequences close_up(const Chain& chain, const View<2>& tags, Context& context);

// Each task's sequences, longest first. The split depends only on the lengths and the thread count,
// so results repeat.
struct Schedule {
  int tasks;
  const Sequences* shares;
};

// `cost` is roughly the cycles that one counted position takes.
Schedule deal(Sequences sequences, double cost, Context& context);

// How many threads are worth waking for a job of about this many cycles, in at most `pieces`.
int count_tasks(double cycles, int64_t pieces, Context& context);

[[noreturn]] void throw_bad_span(int64_t sequence, int64_t start, int64_t stop, const Chain& chain);

// `sequence` is negative for a flat list of rows.
[[noreturn]] void throw_bad_tag(int64_t tag, int64_t sequence, int64_t position, int64_t num_tags);

}  // namespace seqlabel
