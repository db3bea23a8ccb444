// What the two layouts share: a thread is in charge of one tag of one sequence.
//
// A recursion is written once, over either layout. All threads make the same calls to it:
//
//   each_sequence(body)         seats the thread at each sequence
//   only_if(wanted, body)       within that, goes on with the sequences b that are wanted(b), and
//                               makes earlier writes visible
//   takes(way), join()          with two sides, whether this sweep is the thread's, and afterwards
//                               whether it goes on alone, seeing what both have written
//   fitted(body)                calls body(a layout for this sequence), which is as quick as can be
//                               at this K. Each use is compiled for several widths
//   load(table)                 takes a packed table as the matrix of the next products
//   walk<Way>(step, sources...) calls step(visit, values...) at each counted position, with what
//                               the sources hold there already fetched
//   exchange(vectors, to_sum)   given each thread's entries, gives this tag's entry of each
//                               vector's product with the matrix, and the sum of `to_sum`
//   exchange(entry)             the same for one vector, which is also the one to sum
//   exchange_split(factor, whole, own, to_sum)
//                               the same for one vector, with exp(whole + own + the matrix's entry)
//                               in place of that entry. `own` is this tag's alone
//   contest(score)              gives this tag's best predecessor, and the highest score
//   fold(value, operation)      reduces over the tags, and makes their earlier writes visible
//
// A step may be called past the sequence's end, to come along to the exchange. It must then change
// nothing. A thread past the last tag reads zeros, and must pass on zeros or, as a score, -inf.
#pragma once

#include <utility>

#include "column.cuh"
#include "grid.cuh"

namespace seqlabel::cuda {

enum class Way { forwards, backwards };

// Stands for the emissions as they were given, as the source of a walk.
struct Emissions {};

// A (B, T) array, which may be null, as the source of a walk.
struct Weights {
  const float* at;
};

struct Visit {
  int t, tag;    // the gold tag, as in Position
  bool counted;  // else the sequence is over
};

template <int Count>
struct Exchanged {
  float products[Count], sum;
};

struct Contested {
  Best<float> best;
  float top;
};

// The same number, as one that nvcc must work out here and keep. Left to itself, it works a whole
// address out anew at each access that has a condition, and a lone warp pays for every instruction.
SEQLABEL_DEVICE uint64_t kept(uint64_t number) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(number));
#endif
  return number;
}

// A place in device memory: `n` steps of `bytes` past a first byte, which takes one instruction.
template <class T>
class Place {
 public:
  SEQLABEL_DEVICE Place(T* array, uint64_t first_byte, unsigned n, unsigned bytes) {
    address_ = kept(__cvta_generic_to_global(array) + first_byte + uint64_t{n} * bytes);
  }

  SEQLABEL_DEVICE T& operator[](int64_t index) const {
    return static_cast<T*>(__cvta_global_to_generic(address_))[index];
  }

 private:
  uint64_t address_;
};

class Seat {
 public:
  const Staged& staged;
  const int j;  // the tag
  int64_t b = 0;
  bool present = true;  // else there is no sequence, and the thread only comes along

  SEQLABEL_DEVICE Seat(const Staged& staged, int tag) : staged(staged), j(tag) {}

  SEQLABEL_DEVICE void sit(int64_t sequence) {
    b = sequence;
    entry_ = kept((staged.emissions_of(b) + j) * sizeof(float));
    list_ = kept(b * staged.length * sizeof(Counted));
    gradient_ = kept((staged.gradient.offset(b) + j) * sizeof(float));
  }

  SEQLABEL_DEVICE bool active() const { return present && j < staged.num_tags; }

  // This tag's entry in a row of the staged table.
  SEQLABEL_DEVICE float edge(int row, float padding = 0) const {
    return j < staged.num_tags ? staged.narrow.by_row[staged.cell(row, j)] : padding;
  }

  // The sources of a walk: a (B, T, K) array, which may be null, Weights or Emissions.
  SEQLABEL_DEVICE float read(const float* array, int t) const {
    const Place<const float> entry(array, entry_, t, staged.row_bytes);
    return active() && array ? entry[0] : 0;
  }
  SEQLABEL_DEVICE float read(Weights weights, int t) const {
    const Place<const float> weight(weights.at, list_ / 2, t, sizeof(float));
    return weights.at ? weight[0] : 0;
  }
  SEQLABEL_DEVICE float read(Emissions, int t) const {
    return active() ? staged.emission<float>(b, t, j) : -kInfinity;
  }

  SEQLABEL_DEVICE void write(float* array, int t, float value) const {
    const Place<float> entry(array, entry_, t, staged.row_bytes);
    if (active() && array) entry[0] = value;
  }
  SEQLABEL_DEVICE void write_gradient(int t, float value) const {
    const uint64_t row = unsigned(t) * staged.gradient.strides[1] * sizeof(float);
    const Place<float> entry(static_cast<float*>(staged.gradient.data), gradient_ + row, 0, 0);
    if (active() && staged.gradient) entry[0] = value;
  }

 protected:
  template <int Count>
  struct Fetched {
    Counted at;
    float values[Count];
  };

  // A walk's nth position of `count` > 0. Past the end it is the last, so a fetch needs no branch.
  template <Way Direction>
  SEQLABEL_DEVICE Counted look_up(int n, int count) const {
    n = Direction == Way::forwards ? min(n, count - 1) : max(count - 1 - n, 0);
    return Place<Counted>(staged.lists, list_, n, sizeof(Counted))[0];
  }

  template <class... Sources>
  SEQLABEL_DEVICE Fetched<sizeof...(Sources)> fetch(Counted at, Sources... sources) const {
    return {at, {read(sources, at.t)...}};
  }

  template <class Step, int Count>
  static SEQLABEL_DEVICE void take(Step& step, const Fetched<Count>& here, bool counted) {
    take(step, {here.at.t, here.at.tag, counted}, here.values, std::make_index_sequence<Count>());
  }

 private:
  template <class Step, size_t... Index>
  static SEQLABEL_DEVICE void take(Step& step, Visit visit, const float* values,
                                   std::index_sequence<Index...>) {
    step(visit, values[Index]...);
  }

  uint64_t entry_ = 0, list_ = 0, gradient_ = 0;  // the first bytes of this seat's part
  static_assert(sizeof(Counted) == 2 * sizeof(float));
};

}  // namespace seqlabel::cuda
