// The layout for K <= 256: a block per sequence, in which thread j keeps column j of the table in
// registers. Up to K = 32 the block is one warp. A step publishes the vector in shared memory, and
// two buffers in turn make one barrier a step enough. Rows that the registers cannot hold come
// from the cache at each step, which is still quicker than a barrier of the grid.
#pragma once

#include "seat.cuh"

namespace seqlabel::cuda {

// A step takes Width rows, with no branch. Only kMostInBlock stands for any number past a warp. The
// block has a thread for each of the padded tags. A fitted layout has quicker steps, and fetches
// further ahead. The calls are described in seat.cuh.
template <int Width, bool kFitted = false>
class Registers : public Seat {
 public:
  static constexpr int kThreads = (Width + kWarp - 1) / kWarp * kWarp;  // at most
  static constexpr int kMostTags = Width;
  static constexpr int kResident = kThreads == kWarp ? 12 : 1;

  SEQLABEL_DEVICE Registers(const Staged& staged, const Grid& grid)
      : Seat(staged, threadIdx.x), grid_(grid) {}

  // The threads that work on the sequence together outside the recursion, if they lead it.
  SEQLABEL_DEVICE Team team() const { return {columns()}; }
  SEQLABEL_DEVICE bool leads() const { return true; }
  SEQLABEL_DEVICE int columns() const { return kFixed ? kThreads : staged.padded_tags; }

  template <class Body>
  SEQLABEL_DEVICE void each_sequence(Body body) {
    sit(blockIdx.x >> (grid_.sides - 1));
    if (b < staged.batch_size) body();
  }

  template <class Wanted, class Body>
  SEQLABEL_DEVICE void only_if(Wanted wanted, Body body) {
    sync();
    sit(b);  // anew, so that no register is held for it until here
    if (wanted(b)) body();
  }

  static constexpr bool kInLockstep = false;
  SEQLABEL_DEVICE bool takes(Way way) const { return blockIdx.x % 2 == unsigned(way); }
  SEQLABEL_DEVICE bool join() const { return arrives_last(staged.sequences[b].swept, 2); }

  template <class Body>
  SEQLABEL_DEVICE void fitted(Body body) {
    sync();
    if constexpr (kFixed) {
      fit<12, 20, kWarp>(body);
    } else {
      fit<48, 64, 80, 96, 128, 160, kMostInBlock>(body);
    }
    sync();
  }

  SEQLABEL_DEVICE void load(const Quad* table) {
    table_ = table + j;
    column_.load(table_, columns(), kFixed ? Width : min(columns(), kWidest));
  }

  // While a batch of steps runs, the next one's values load, and the positions of the one after. A
  // warp can only wait for all the loads that share a scoreboard, so it takes them over just before
  // the next ones leave: the one moment at which none is young.
  template <Way Direction, class Step, class... Sources>
  SEQLABEL_DEVICE void walk(Step step, Sources... sources) {
    using Values = Fetched<sizeof...(Sources)>;
    const int count = staged.sequences[b].count;
    if (count == 0) return;
    Counted coming[kAhead];
    Values flying[kAhead];
    const auto fetch_batch = [&](int first) {
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        flying[i] = fetch(coming[i], sources...);
        coming[i] = look_up<Direction>(first + kAhead + i, count);
      }
    };
#pragma unroll
    for (int i = 0; i < kAhead; ++i) coming[i] = look_up<Direction>(i, count);
    fetch_batch(0);
#pragma unroll 1
    for (int first = 0; first < count; first += kAhead) {
      Values ready[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) ready[i] = flying[i];
      fetch_batch(first + kAhead);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (i > 0 && first + i >= count) break;
        take(step, ready[i], true);
      }
    }
  }

  template <int Count>
  SEQLABEL_DEVICE Exchanged<Count> exchange(const float (&entries)[Count], float to_sum) {
    float values[Count + 1] = {to_sum};
    for (int i = 0; i < Count; ++i) values[i + 1] = entries[i];
    const Vector* vectors = publish(values);
    Exchanged<Count> all;
    all.sum = fold_vector(vectors[0], Sum());
#pragma unroll
    for (int i = 0; i < Count; ++i) all.products[i] = dot(vectors[i + 1]);
    return all;
  }

  SEQLABEL_DEVICE Exchanged<1> exchange(float entry) {
    const Vector& vector = publish({entry})[0];
    const float sum = fold_vector(vector, Sum());
    return {{dot(vector)}, sum};
  }

  SEQLABEL_DEVICE Exchanged<1> exchange_split(float factor, float whole, float own, float to_sum) {
    const Vector* vectors = publish({factor, whole, to_sum});
    const auto product = [&](const auto& column, int q) {
      return column.dot_split(vectors[0] + q, vectors[1] + q, own);
    };
    return {{over_rows(product, Sum())}, fold_vector(vectors[2], Sum())};
  }

  SEQLABEL_DEVICE Contested contest(float score) {
    const Vector& scores = publish({score})[0];
    const auto best = [&](const auto& column, int q) { return column.best(scores + q, 4 * q); };
    return {over_rows(best, Better()), fold_vector(scores, Max())};
  }

  template <class Operation>
  SEQLABEL_DEVICE float fold(float value, Operation operation) {
    return fold_vector(publish({active() ? value : Operation::kNeutral})[0], operation);
  }

 private:
  static constexpr bool kFixed = Width < kMostInBlock;
  // Steps to a batch: together they must outlast a load from device memory.
  static constexpr int kAhead = (Width <= kWarp ? 2 : 1) * (kFitted && Width <= kWidest ? 2 : 1);
  static constexpr int kCachedRows = 16;  // that are loaded at a time
  using Vector = Quad[kThreads / 4];

  static SEQLABEL_DEVICE void sync() { kThreads == kWarp ? __syncwarp() : __syncthreads(); }

  template <int Narrowest, int... Wider, class Body>
  SEQLABEL_DEVICE void fit(Body body) const {
    if constexpr (sizeof...(Wider) > 0) {
      if (staged.num_tags > Narrowest) return fit<Wider...>(body);
    }
    Registers<Narrowest, true> layout(staged, grid_);
    layout.sit(b);
    body(layout);
  }

  // Gives one vector for each of `values`, made of every thread's value.
  template <int Count>
  SEQLABEL_DEVICE const Vector* publish(const float (&values)[Count]) {
    __shared__ Vector vectors[2][Count];
    side_ ^= 1;
#pragma unroll
    for (int i = 0; i < Count; ++i) reinterpret_cast<float*>(vectors[side_][i])[j] = values[i];
    sync();
    return vectors[side_];
  }

  // Merges product(a part of the column, its first Quad) over all rows.
  template <class Product, class Merge>
  SEQLABEL_DEVICE auto over_rows(Product product, Merge merge) const {
    auto result = product(column_, 0);
#pragma unroll 1
    for (int row = kWidest; !kFixed && row < staged.num_tags; row += kCachedRows) {
      Column<kCachedRows> cached;
      cached.load(table_ + row / 4 * columns(), columns(), kCachedRows);
      result = merge(result, product(cached, row / 4));
    }
    return result;
  }

  SEQLABEL_DEVICE float dot(const Vector& vector) const {
    return over_rows([&](const auto& column, int q) { return column.dot(vector + q); }, Sum());
  }

  // Reduces a published vector in every thread. Five shuffles take longer than 32 additions.
  template <class Operation>
  SEQLABEL_DEVICE float fold_vector(const Vector& vector, Operation operation) const {
    // Past a warp, the Quads are shared out over a few lanes.
    constexpr int kLanes = kThreads == kWarp ? 1 : kFixed ? 4 : 8;
    const int lane = threadIdx.x % kLanes;
    Quad quad = vector[lane];
#pragma unroll
    for (int i = kLanes; i < Width / 4; i += kLanes) {
      constexpr float kNone = Operation::kNeutral;
      const Quad other = 4 * i < columns() ? vector[i + lane] : Quad{{kNone, kNone, kNone, kNone}};
      for (int n = 0; n < 4; ++n) quad.at[n] = operation(quad.at[n], other.at[n]);
    }
    const float value =
        operation(operation(quad.at[0], quad.at[1]), operation(quad.at[2], quad.at[3]));
    return Team{kLanes}.reduce(value, operation);
  }

  const Grid& grid_;
  const Quad* table_ = nullptr;
  Column<kFixed ? Width : kWidest> column_;
  int side_ = 0;
};

}  // namespace seqlabel::cuda
