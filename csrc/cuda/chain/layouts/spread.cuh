// The layout for K > 256, which spreads a step over the card. A block takes a tile of 32 columns,
// a lane to each, and its four warps share out the rows. Up to K = 512 they keep them in registers;
// past that each step loads the tile again, 512 rows at a time.
//
// A group of blocks, one for each tile, steps up to four sequences together: warp s has the seats
// of sequence s. A step publishes the vectors in device memory, again in two buffers in turn, and
// waits once for the whole grid. That is CUDA's own barrier for a cooperative launch, which starts
// only when all blocks can run at once. Every block reaches it equally often, whatever the data.
#pragma once

#include <cooperative_groups.h>

#include "seat.cuh"

namespace seqlabel::cuda {

// The calls are described in seat.cuh.
class Spread : public Seat {
 public:
  static constexpr int kWarps = Grid::kMostSeats;
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kMostTags = INT32_MAX;
  static constexpr int kResident = Grid::kResident;

  SEQLABEL_DEVICE Spread(const Staged& staged, const Grid& grid)
      : Seat(staged, blockIdx.x % grid.tiles * kWarp + threadIdx.x % kWarp), grid_(grid) {}

  static SEQLABEL_DEVICE Team team() { return {kWarp}; }
  SEQLABEL_DEVICE bool leads() const { return present && j < kWarp; }
  SEQLABEL_DEVICE int columns() const { return grid_.tiles * kWarp; }

  template <class Body>
  SEQLABEL_DEVICE void each_sequence(Body body) {
#pragma unroll 1
    for (first_ = 0; first_ < staged.batch_size; first_ += round()) {
      const int64_t mine = first_ + group_ / grid_.sides * grid_.seats + warp();
      present = seated() && mine < staged.batch_size;
      sit(present ? mine : 0);
      gather([](int64_t) { return true; });
      body();
    }
  }

  // The grid passes over a round in which no sequence is wanted.
  template <class Wanted, class Body>
  SEQLABEL_DEVICE void only_if(Wanted wanted, Body body) {
    cooperative_groups::this_grid().sync();
    present = present && wanted(b);
    if (gather(wanted)) body();
  }

  // Where the card has room for one side only, that takes the sweeps in turn.
  static constexpr bool kInLockstep = true;
  SEQLABEL_DEVICE bool takes(Way way) const {
    return group_ % grid_.sides == int(way) % grid_.sides;
  }
  SEQLABEL_DEVICE bool join() {
    cooperative_groups::this_grid().sync();
    present &= takes(Way::forwards);
    return true;
  }

  template <class Body>
  SEQLABEL_DEVICE void fitted(Body body) {
    body(*this);
  }

  SEQLABEL_DEVICE void load(const Quad* table) {
    table_ = table;
    loaded_ = false;
    column_ = {};  // so that its registers are free until here
  }

  // A step outlasts a load from device memory, so it is enough to fetch one ahead.
  template <Way Direction, class Step, class... Sources>
  SEQLABEL_DEVICE void walk(Step step, Sources... sources) {
    const int count = present ? staged.sequences[b].count : 0;
    Fetched<sizeof...(Sources)> next = {};
#pragma unroll 1
    for (int n = -1; n < steps_; ++n) {
      const auto here = next;
      if (n + 1 < count) next = fetch(look_up<Direction>(n + 1, count), sources...);
      if (n >= 0) take(step, here, n < count);
    }
  }

  SEQLABEL_DEVICE Exchanged<1> exchange(float entry) { return exchange({entry}, entry); }

  template <int Count>
  SEQLABEL_DEVICE Exchanged<Count> exchange(const float (&entries)[Count], float to_sum) {
    Exchanged<Count> all;
    all.sum = multiply(
        entries, to_sum, Sum(), all.products,
        [&](int i, int seat, int) { return column_.dot(operand(i, seat)); }, Sum());
    return all;
  }

  SEQLABEL_DEVICE Exchanged<1> exchange_split(float factor, float whole, float own, float to_sum) {
    Exchanged<1> all;
    all.sum = multiply(
        {factor, whole, own}, to_sum, Sum(), all.products,
        [&](int, int seat, int) {
          return column_.dot_split(operand(0, seat), operand(1, seat), vector(2, seat)[j]);
        },
        Sum());
    return all;
  }

  SEQLABEL_DEVICE Contested contest(float score) {
    Best<float> best[1];
    const float top = multiply(
        {score}, score, Max(), best,
        [&](int, int seat, int first) { return column_.best(operand(0, seat), first); }, Better());
    return {best[0], top};
  }

  template <class Operation>
  SEQLABEL_DEVICE float fold(float value, Operation operation) {
    side_ ^= 1;
    return finish_fold(meet(value, operation), operation);
  }

 private:
  static constexpr int kShare = kWidest;   // the rows that a thread holds
  static constexpr int kMostOperands = 2;  // of a third vector, a lane needs only its own entry
  static constexpr int kStretch = kWarps * kShare;

  static SEQLABEL_DEVICE int lane() { return threadIdx.x % kWarp; }
  static SEQLABEL_DEVICE int warp() { return threadIdx.x / kWarp; }
  SEQLABEL_DEVICE bool seated() const { return warp() < grid_.seats; }
  SEQLABEL_DEVICE int round() const { return grid_.groups / grid_.sides * grid_.seats; }

  // Whether any sequence of this round is wanted. Walks then take the steps of the longest.
  template <class Wanted>
  SEQLABEL_DEVICE bool gather(Wanted wanted) {
    int most = -1;
#pragma unroll 1
    for (int n = lane(); n < round() && first_ + n < staged.batch_size; n += kWarp) {
      if (wanted(first_ + n)) most = max(most, staged.sequences[first_ + n].count);
    }
    steps_ = team().reduce(most, Max());
    return steps_ >= 0;
  }

  SEQLABEL_DEVICE float* vector(int index, int seat) const {
    return grid_.vectors +
           (((group_ * 2 + side_) * Grid::kMostVectors + index) * grid_.seats + seat) * columns();
  }
  SEQLABEL_DEVICE float* parts() const {
    return grid_.parts + ((group_ * 2 + side_) * grid_.seats + warp()) * grid_.tiles;
  }

  // Publishes this tile's part of a fold, waits for the grid, and starts to load the others'.
  template <class Operation>
  SEQLABEL_DEVICE float meet(float value, Operation operation) const {
    if (present) {
      value = team().reduce(active() ? value : Operation::kNeutral, operation);
      if (lane() == 0) parts()[j / kWarp] = value;
    }
    cooperative_groups::this_grid().sync();
    return present && lane() < grid_.tiles ? parts()[lane()] : Operation::kNeutral;
  }

  template <class Operation>
  SEQLABEL_DEVICE float finish_fold(float part, Operation operation) const {
    if (!present) return part;
#pragma unroll 1
    for (int i = lane() + kWarp; i < grid_.tiles; i += kWarp) part = operation(part, parts()[i]);
    return team().reduce(part, operation);
  }

  // A warp's rows of each vector, with zeros past the last tile, and what it has made of them so
  // far.
  static SEQLABEL_DEVICE Quad* operand(int index, int seat) {
    __shared__ Quad operands[kMostOperands][kWarps][kWarps][kShare / 4];
    return operands[index][seat][warp()];
  }
  template <class Result>
  static SEQLABEL_DEVICE Result& partial(int index, int seat, int of_warp) {
    __shared__ Result partials[kMostOperands][kWarps][kWarps][kWarp];
    return partials[index][seat][of_warp][lane()];
  }

  template <int Count>
  SEQLABEL_DEVICE void gather_operands(int first, int count) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      Quad quads[kWarps] = {};
#pragma unroll
      for (int seat = 0; seat < kWarps; ++seat) {
        const bool exists = seat < grid_.seats && 4 * lane() < min(count, columns() - first);
        if (exists) quads[seat] = reinterpret_cast<const Quad*>(vector(i, seat) + first)[lane()];
      }
#pragma unroll
      for (int seat = 0; seat < kWarps; ++seat) {
        if (seat < grid_.seats) operand(i, seat)[lane()] = quads[seat];
      }
    }
    __syncwarp();
  }

  // Merges product(which result, seat, first row) over all rows, and gives the fold.
  template <int Vectors, int Count, class Operation, class Result, class Product, class Merge>
  SEQLABEL_DEVICE float multiply(const float (&entries)[Vectors], float to_fold,
                                 Operation operation, Result (&results)[Count], Product product,
                                 Merge merge) {
    static_assert(Vectors <= Grid::kMostVectors && Count <= kMostOperands);
    side_ ^= 1;
    for (int i = 0; i < Vectors; ++i) {
      if (seated()) vector(i, warp())[j] = entries[i];
    }
    const float part = meet(to_fold, operation);
    const int rows = staged.padded_tags;
#pragma unroll 1
    for (int stretch = 0; stretch < rows; stretch += kStretch) {
      const int count = min(int{kStretch}, rows - stretch) / kWarps;
      const int first = stretch + warp() * count;
      if (stretch > 0) __syncwarp();
      gather_operands<(Vectors < kMostOperands ? Vectors : kMostOperands)>(first, count);
      if (!loaded_) {
        column_.load(table_ + int64_t{first / 4} * rows + j, rows, count);
        loaded_ = rows <= kStretch;
      }
#pragma unroll 1
      for (int task = 0; task < Count * grid_.seats; ++task) {
        const int i = task % Count, seat = task / Count;
        const Result result = product(i, seat, first);
        Result& so_far = partial<Result>(i, seat, warp());
        so_far = stretch == 0 ? result : merge(so_far, result);
      }
    }
    __syncthreads();
    const int seat = seated() ? warp() : 0;
    for (int i = 0; i < Count; ++i) {
      results[i] = merge(merge(partial<Result>(i, seat, 0), partial<Result>(i, seat, 1)),
                         merge(partial<Result>(i, seat, 2), partial<Result>(i, seat, 3)));
    }
    return finish_fold(part, operation);
  }

  const Grid& grid_;
  const int group_ = blockIdx.x / grid_.tiles;
  const Quad* table_ = nullptr;
  int64_t first_ = 0;  // sequence of the round
  int steps_ = 0;
  int side_ = 0;
  bool loaded_ = false;
  Column<kShare> column_;
};

}  // namespace seqlabel::cuda
