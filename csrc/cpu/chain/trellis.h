// Viterbi's forward pass:
//
//   best[t][j] = emissions[t][j] + max over i of best[t-1][i] + transitions[i][j]
//
// It keeps scores, not back-pointers, so its inner loop is one add and one max. A backtrace finds
// each predecessor again, in one pass over a column of the transitions. As in scaled/, a group
// of sequences takes each step together, and each has its rows contiguous. Where most moves share a
// floor, sequences go singly, through sparse.h.
#pragma once

#include "choice.h"
#include "moves.h"

namespace seqlabel::SEQLABEL_ISA {

template <class Real>
class Trellis {
 public:
  Trellis(const Chain& chain, const Moves<Real>& moves, const Sequences& share, Context& context)
      : chain(chain),
        moves(moves),
        size(moves.sparse ? 1 : group_size(chain.num_tags(), share)),
        pitch_(moves.scores.width.pitch()),
        span_(odd_lines<Real>(longest(share) * pitch_)),
        best_(context.allocate<Real>(size, span_)),
        undefined_(context.allocate<bool>(size)),
        by_floor_(moves.sparse ? context.allocate<Real>(longest(share)) : nullptr) {}

  void fill(const Sequences& group) {
    if (moves.sparse) return fill_sparsely(group[0]);
    for (int64_t r = 0; r < group.count; ++r) {
      undefined_[r] = !read(group[r], r, 0, group[r].length);
    }
    Product<Real> product = product_of(group.count);
    for (int64_t t = 1; (product.rows = reaching(group, t, product.rows)) > 0; ++t)
      step(product, t);
  }

  // For a lone sequence, and before denormals are flushed, which a new thread would inherit.
  //
  // Each thread takes a piece of the positions, and starts it as if nothing came before. Then the
  // pieces are taken up again in turn, from the true row before each, until a row comes out as it
  // was guessed: all after it are then right, to the last bit. Best paths merge, so that mostly
  // takes a few dozen steps. Where it never happens, the time is that of one thread.
  void fill_in_pieces(const Sequence& sequence, int pieces, Context& context) {
    const auto first = [&](int piece) { return sequence.length * piece / pieces; };
    bool* defined = context.allocate<bool>(pieces);
    Real* guess = context.allocate<Real>(pitch_);
    context.parallel(pieces, [&](int piece) {
      const FlushDenormals flushing;
      defined[piece] = read(sequence, 0, first(piece), first(piece + 1));
      Product<Real> product = product_of(1);
      for (int64_t t = first(piece) + 1; t < first(piece + 1); ++t) step(product, t);
    });
    const FlushDenormals flushing;
    Product<Real> product = product_of(1);
    const size_t bytes = chain.num_tags() * sizeof(Real);
    undefined_[0] = !defined[0];
    for (int piece = 1; piece < pieces; ++piece) {
      undefined_[0] |= !defined[piece];
      for (int64_t t = first(piece); t < first(piece + 1); ++t) {
        std::memcpy(guess, best(0, t), bytes);
        read(sequence, 0, t, t + 1);
        step(product, t);
        if (std::memcmp(guess, best(0, t), bytes) == 0) break;
      }
    }
  }

  SEQLABEL_INLINE Real* best(int64_t r, int64_t t) const { return best_ + r * span_ + t * pitch_; }
  SEQLABEL_INLINE bool undefined(int64_t r) const { return undefined_[r]; }

  // The scores of moving from each tag at a position into `next`, or of ending if that is K.
  template <class Width>
  SEQLABEL_INLINE const Real* column(const Width& width, int64_t, int64_t next) const {
    return moves.into(width, next);
  }

  // The best tag at t for a path that goes on with `next`, or with K if it ends there.
  template <class Width>
  SEQLABEL_INLINE Choice<Real> predecessor(const Width& width, int64_t r, int64_t t,
                                           int64_t next) const {
    const Real *row = best(r, t), *column = moves.into(width, next);
    return choose(width,
                  [&](int64_t j) SEQLABEL_LAMBDA { return load(row + j) + load(column + j); });
  }

  // The same tag, for the one sequence of a group with sparse moves. `next` is a tag.
  SEQLABEL_INLINE int32_t sparse_predecessor(int64_t t, int64_t next) const {
    return moves.sparse.predecessor(best(0, t), by_floor_[t], next);
  }

  // From the caller's own numbers, in float64.
  double score(const Sequence& sequence, const int32_t* tags) const {
    if (sequence.length == 0) return 0;
    double total =
        moves.scores.centred_score(tags, sequence.length) + moves.scores.offset(sequence.length);
    for (int64_t t = 0; t < sequence.length; ++t) {
      total += read_number(chain.emissions, sequence.index, sequence.positions[t], tags[t]);
    }
    return total;
  }

  const Chain& chain;
  const Moves<Real>& moves;
  const int64_t size;  // of a group

 private:
  // Scores sink with each step, and lose precision as they do; this often keeps them near zero.
  static constexpr int64_t kStepsPerCentring = 8;

  // Puts the emissions of positions `begin` to `end` in their rows, and the start with the first.
  // Returns whether the sequence is defined as far as they go.
  bool read(const Sequence& sequence, int64_t r, int64_t begin, int64_t end) const {
    const Sequence part{sequence.index, end - begin, sequence.positions + begin};
    const double offset = centre_emissions(chain.emissions, part, best(r, begin), pitch_);
    if (begin == 0 && end > 0) {
      moves.scores.width.each([&](int64_t j) {
        store(best(r, 0) + j, load(best(r, 0) + j) + load(moves.start() + j));
      });
    }
    return !__builtin_isnan(offset) && !moves.scores.undefined_for(sequence.length);
  }

  Product<Real> product_of(int64_t rows) const {
    const Width<Real>& width = moves.scores.width;
    return {{nullptr, span_, 1}, moves.steps, nullptr, span_, rows, width.num_tags, width.padded()};
  }

  SEQLABEL_INLINE void step(Product<Real>& product, int64_t t) const {
    product.left.data = best(0, t - 1);
    product.out = best(0, t);
    max_plus_add(product);
    if (t % kStepsPerCentring == 0) centre(t, product.rows);
  }

  // These steps are so short that the emissions must not leave the cache before their turn.
  void fill_sparsely(const Sequence& sequence) {
    constexpr int64_t kRowsPerRead = 4;
    undefined_[0] = false;
    for (int64_t t = 0; t < sequence.length; ++t) {
      if (t % kRowsPerRead == 0) {
        undefined_[0] |= !read(sequence, 0, t, lesser(t + kRowsPerRead, sequence.length));
      }
      if (t == 0) continue;
      by_floor_[t - 1] = moves.sparse.max_plus_add(best(0, t - 1), best(0, t));
      if (t % kStepsPerCentring == 0) centre(t, 1);
    }
  }

  void centre(int64_t t, int64_t rows) const {
    const Width<Real>& width = moves.scores.width;
    for (int64_t r = 0; r < rows; ++r) {
      Real* row = best(r, t);
      Vec<Real> peak = splat(kLowest<Real>);
      width.each([&](int64_t j) { peak = greater(load(row + j), peak); });
      peak = reduce(peak, Max{});
      width.each([&](int64_t j) { store(row + j, load(row + j) - peak); });
    }
  }

  const int64_t pitch_, span_;
  Real* best_;
  bool* undefined_;
  Real* by_floor_;  // with sparse moves: what each step from a position returned
};

// How many threads should share a call's only sequence. The pieces must be long beside the steps
// that are taken twice, and a step slow beside fetching its row from another core. Paths through
// bands take too long to merge.
template <class Real>
int count_pieces(const Moves<Real>& moves, const Sequences& sequences, Context& context) {
  constexpr int64_t kShortestPiece = 128, kFewestTags = 48;
  if (sequences.count != 1 || moves.sparse || moves.scores.width.num_tags < kFewestTags) return 1;
  const int64_t length = sequences[0].length;
  return count_tasks(moves.cost() * length, length / kShortestPiece, context);
}

// Calls worker(group) for every group, its trellis filled, where worker is make(trellis, longest).
template <class Real, class Make>
void for_each_trellis(const Chain& chain, bool needs_columns, Context& context, const Make& make) {
  const Sequences sequences = close_up(chain, {}, context);
  const Moves<Real> moves(chain, sequences.total_length(), needs_columns, context);
  if (const int pieces = count_pieces(moves, sequences, context); pieces > 1) {
    auto worker = make(Trellis<Real>(chain, moves, sequences, context), longest(sequences));
    worker.trellis.fill_in_pieces(sequences[0], pieces, context);
    const FlushDenormals flushing;
    return worker(sequences);
  }
  run_workers(
      deal(sequences, moves.cost(), context), context,
      [&](int, const Sequences& share) {
        return make(Trellis<Real>(chain, moves, share, context), longest(share));
      },
      [](auto& worker, const Sequences& share) {
        for (int64_t first = 0; first < share.count; first += worker.trellis.size) {
          const Sequences group = share.slice(first, worker.trellis.size);
          worker.trellis.fill(group);
          worker(group);
        }
      });
}

}  // namespace seqlabel::SEQLABEL_ISA
