// The shape of a launch in either layout, and the workspace of the one that spread.cuh describes.
#pragma once

#include "../stage.cuh"

namespace seqlabel::cuda {

struct Grid {
  static constexpr int kMostSeats = 4;
  static constexpr int kResident = 2;  // blocks to a multiprocessor, at 255 registers a thread
  static constexpr int kMostVectors = 3;

  int sides = 1;  // 2 where a sequence's forward and backward sweeps have blocks of their own
  int tiles = 0;  // 0 in the register layout
  int groups = 0, seats = 0;  // the groups of both sides
  float* vectors = nullptr;   // (groups, 2, kMostVectors, seats, tiles * 32)
  float* parts = nullptr;     // (groups, 2, seats, tiles)
};

// Whether a layout takes this many tags. The spread one needs a block for every tile at once.
inline bool fits_a_layout(int64_t num_tags, const Context& context) {
  return num_tags <= kMostInBlock ||
         divide_up(num_tags, kWarp) <= multiprocessors(context) * Grid::kResident;
}

// Sequences share a block only when there are too many to give each block a multiprocessor.
inline void reserve_grid(Grid& grid, const Staged& staged, const Context& context,
                         Workspace& workspace) {
  if (staged.num_tags <= kMostInBlock) return;
  const int card = multiprocessors(context);
  grid.tiles = static_cast<int>(divide_up(staged.num_tags, kWarp));
  const int most_groups = card * Grid::kResident / grid.tiles;
  grid.sides = std::min(grid.sides, most_groups);
  const int roomy_groups = std::max(1, card / grid.tiles / grid.sides);
  grid.seats = blocks_for(divide_up(staged.batch_size, roomy_groups), Grid::kMostSeats);
  grid.groups =
      grid.sides * blocks_for(divide_up(staged.batch_size, grid.seats), most_groups / grid.sides);
  workspace.reserve(grid.vectors, grid.groups, 2, Grid::kMostVectors, grid.seats, grid.tiles,
                    kWarp);
  workspace.reserve(grid.parts, grid.groups, 2, grid.seats, grid.tiles);
}

}  // namespace seqlabel::cuda
