// Launches a float32 recursion in the layout that suits the shape and the size of the card.
#pragma once

#include "registers.cuh"
#include "spread.cuh"

namespace seqlabel::cuda {

template <class Layout>
struct Choice {
  using Type = Layout;
};

// Passes a kernel template, which cannot be an argument itself, to launch_in_layout.
#define SEQLABEL_FOR_LAYOUT(kernel) \
  [](auto choice) { return &kernel<typename decltype(choice)::Type>; }

template <class KernelFor, class... Arguments>
void launch_in_layout(Context& context, const Staged& staged, const Grid& grid,
                      KernelFor kernel_for, const Arguments&... arguments) {
  const auto in_registers = [&](auto choice) {
    const int sequences = at_most(staged.batch_size, kLargestIndex - 1, "sequences");
    launch(context, kernel_for(choice), grid.sides * std::max(sequences, 1), staged.padded_tags,
           arguments...);
  };
  if (staged.num_tags <= kWarp) return in_registers(Choice<Registers<kWarp>>());
  if (staged.num_tags <= kMostInBlock) return in_registers(Choice<Registers<kMostInBlock>>());
  launch<Start::together>(context, kernel_for(Choice<Spread>()), grid.groups * grid.tiles,
                          Spread::kThreads, arguments...);
}

}  // namespace seqlabel::cuda
