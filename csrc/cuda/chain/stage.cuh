// A batch as the recursions read it. One launch over all positions at once deals with dtypes,
// strides, masks and constraints, so that none of that lies on a recursion's serial path.
//
// The parameters become one table of K + 2 rows by K tags: row i < K holds the steps out of tag i,
// row K the starts and row K + 1 the ends. A first position thus follows "tag" K.
#pragma once

#include "../collectives.cuh"
#include "../launch.cuh"

namespace seqlabel::cuda {

constexpr int kDropped = -1, kBadTag = -2;
constexpr int kWidest = 128;       // the most rows of a column that a thread's 255 registers hold
constexpr int kMostInBlock = 256;  // the most such threads that a multiprocessor holds

// What to take off scores before exponentiating them: all -inf must stay -inf.
template <class Real>
SEQLABEL_DEVICE Real shift_for(Real high) {
  return high == -kInfinity ? 0 : high;
}

struct Position {
  int tag = kDropped;  // else the gold tag, or 0 without tags
  float gold = 0;      // its centred emission, rounded as in `emissions` so that the error cancels
  double shift = 0;    // what centres the emissions; NaN makes the sequence undefined
};

// A counted position. A sequence's are listed in order, so that a recursion meets no other.
struct alignas(8) Counted {
  int t, tag;
};

struct Sequence {
  int count, first, last;          // of its counted positions; T and -1 if there are none
  unsigned swept = 0, paired = 0;  // arrivals of the blocks that sweep it, and that count pairs
};

struct Range {
  double low, high;  // high is NaN if the row holds NaN or +inf
};

// The four floats of one 16-byte load.
struct alignas(16) Quad {
  float at[4];
};

// A float32 form of the parameter table. Its transitions are also packed for a thread to load its
// column, with no test and four rows at a time: as (P / 4, P) Quads, P being K padded.
struct Table {
  float* by_row = nullptr;  // (K + 2, K)
  Quad* forwards = nullptr;
  Quad* backwards = nullptr;  // transposed
};

// exp(parameter - the highest in its row), and the same transposed, so that a thread per row also
// reads in order.
struct Factors {
  double* by_row = nullptr;     // (K + 2, K)
  double* by_column = nullptr;  // (K, K + 2)
};

// The counted positions of a sequence lie in [first, last].
struct Extent {
  int first, last;
  bool undefined;

  SEQLABEL_DEVICE bool empty() const { return last < first; }
};

// The arithmetic that a sum over paths takes for a sequence. Each is slower than the one before,
// and gets only what that one's guard has rejected.
enum class Route : int {
  scaled,  // float32 probabilities
  split,   // float32, with an exponent of its own for every number
  exact,   // float64 logarithms
};

struct Verdict {
  Route route;
  int count;        // of the counted positions, or 0 if the sequence adds nothing to a gradient
  double upstream;  // what multiplies its gradients
};

// What a call needs beside the positions and the parameters.
enum class Needs {
  nothing,
  factors,         // `factors`
  narrow_factors,  // those, and `narrow` and `emissions` exponentiated
  narrow_scores,   // `narrow` and `emissions` as scores, times kHeadroom
};

// Keeps the sums of a Viterbi step within float32 for any finite scores. It is a power of two, so
// those sums round and compare as they would without it.
constexpr float kHeadroom = 0.125f;

struct Staged {
  explicit Staged(const Chain& chain);
  // Reserves the arrays but for `emissions`. Once they are allocated, `fill` queues the launch that
  // writes them.
  void reserve(Needs wanted, Workspace& workspace);
  void reserve(Table& table, Workspace& workspace) const;
  void fill(Context& context) const;

  Chain chain;
  View<2> tags;  // these three are optional, and mean what they do in CrfLoss
  View<1> weight;
  View<3> candidates;
  View<3> gradient;  // of the emissions, optional; staging writes its zeros at dropped positions
  struct {
    View<3> tags;             // staging copies them to `gains`
    View<2> pairs;            // and these, times the factors, to `pair_gains`
    bool is_entropy = false;  // which has gains of its own
  } given_gains;              // as in CrfExpectation

  Needs needs = Needs::nothing;
  int64_t batch_size;
  int length, num_tags;
  int padded_tags;     // P: whole warps, and past kMostInBlock a multiple of kWidest
  int64_t pitch;       // from one sequence to the next in every (B, T, K) array of the workspace
  unsigned row_bytes;  // from one position to the next there
  int list_blocks;

  Position* positions = nullptr;  // (B, T)
  Counted* lists = nullptr;       // (B, T)
  Sequence* sequences = nullptr;  // (B)
  double* tokens = nullptr;       // (list_blocks): counted positions, or their weights, in parts
  double* parameters = nullptr;   // (K + 2, K), -inf where not allowed
  Range* ranges = nullptr;        // (K + 2)
  Factors factors;
  Table narrow;                // the factors or the parameters, in float32
  float* emissions = nullptr;  // (B, T, K), centred: less the highest at their position
  // Filled only if the caller has reserved them:
  Table scores;            // the parameters
  Table pair_gains;        // times the factors; the entropy's are -log(factor)
  float* gains = nullptr;  // (B, T, K)

  Verdict* verdicts = nullptr;  // (B), left by the float32 kernels if they run

  SEQLABEL_INLINE int start_row() const { return num_tags; }
  SEQLABEL_INLINE int end_row() const { return num_tags + 1; }
  SEQLABEL_INLINE int table_rows() const { return num_tags + 2; }
  SEQLABEL_INLINE int64_t cell(int row, int tag) const { return int64_t{row} * num_tags + tag; }
  SEQLABEL_INLINE int64_t transposed_cell(int row, int tag) const {
    return int64_t{tag} * table_rows() + row;
  }
  SEQLABEL_DEVICE double parameter(int row, int tag) const { return parameters[cell(row, tag)]; }
  SEQLABEL_DEVICE Position* positions_of(int64_t b) const { return positions + b * length; }
  SEQLABEL_DEVICE Counted* list_of(int64_t b) const { return lists + b * length; }
  SEQLABEL_INLINE int64_t emissions_of(int64_t b) const { return b * pitch; }

  // The table's row for the step into the nth counted position.
  SEQLABEL_DEVICE int gold_row(int64_t b, int n) const {
    return n == 0 ? start_row() : list_of(b)[n - 1].tag;
  }

  template <class Real = double>
  SEQLABEL_DEVICE Real emission(int64_t b, int t, int tag) const {
    return permits(candidates, b, t, tag) ? load<Real>(chain.emissions, b, t, tag) : -kInfinity;
  }

  SEQLABEL_DEVICE double centred_emission(int64_t b, int t, int tag) const {
    return emission(b, t, tag) - positions_of(b)[t].shift;
  }

  // The counted position before t, or -1.
  SEQLABEL_DEVICE int position_before(int64_t b, int t) const {
    do --t;
    while (t >= 0 && positions_of(b)[t].tag == kDropped);
    return t;
  }

  SEQLABEL_DEVICE Extent survey(int64_t b, Team team) const {
    const int first = sequences[b].first, last = sequences[b].last;
    int undefined = 0;
#pragma unroll 2
    for (int t = first + team.rank(); t <= last; t += team.size) {
      undefined |= isnan(positions_of(b)[t].shift);
    }
    const int first_used_row = first < last ? 0 : first == last ? start_row() : table_rows();
    for (int row = first_used_row + team.rank(); row < table_rows(); row += team.size) {
      undefined |= isnan(ranges[row].high);
    }
    return {first, last, team.reduce(undefined, Max()) != 0};
  }
};

// These read the inputs as they were given, and need no workspace.

template <class Real>
SEQLABEL_DEVICE Real nan_if_infinite(Real score) {
  return score == kInfinity ? kNan : score;
}

SEQLABEL_DEVICE double read_parameter(const Staged& staged, int row, int tag) {
  const Chain& chain = staged.chain;
  if (row == staged.end_row()) {
    return permits(chain.allowed, tag, staged.num_tags) ? load_or(0.0, chain.end, tag) : -kInfinity;
  }
  if (!permits(chain.allowed, row, tag)) return -kInfinity;
  if (row == staged.start_row()) return load_or(0.0, chain.start, tag);
  return load_or(0.0, chain.transitions, row, tag);
}

// The gold tag, kDropped or kBadTag.
SEQLABEL_DEVICE int tag_at(const Staged& staged, int64_t b, int t) {
  const int64_t gold = staged.tags ? staged.tags.at<const int64_t>(b, t) : 0;
  if (!permits(staged.chain.mask, b, t) || gold == kIgnoredTag) return kDropped;
  return gold >= 0 && gold < staged.num_tags ? static_cast<int>(gold) : kBadTag;
}

}  // namespace seqlabel::cuda
