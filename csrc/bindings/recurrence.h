// The arguments of the recurrent layers, built and checked as the others are in arguments.h.
#pragma once

#include "arguments.h"

namespace seqlabel::bindings {

inline bool has_recurrence(const Kernels& kernels) { return kernels.backend->recurrence; }

// From `nn.RNNBase.mode`.
inline Cell cell_of(std::string_view mode) {
  if (mode == "LSTM") return Cell::lstm;
  if (mode == "GRU") return Cell::gru;
  if (mode == "RNN_TANH") return Cell::tanh;
  if (mode == "RNN_RELU") return Cell::relu;
  throw py::value_error("invalid mode: " + std::string(mode));
}

// The items of a layer's tuple. Its gradients' tuple ends before the mask.
namespace layer_item {
constexpr int kPerDirection = 4;
enum {
  kInput,
  kHidden,
  kCell,
  kWeights,
  kMask = kWeights + 2 * kPerDirection,
  kBatchSizes,
  kSortedIndices,
  kMode,
  kBatchFirst
};
}  // namespace layer_item

class LayerCall {
 public:
  LayerCall(const Kernels& kernels, const py::tuple& items)
      : call(kernels), batch_first_(item(items, layer_item::kBatchFirst).cast<bool>()) {
    using namespace layer_item;
    if (!has_recurrence(kernels)) throw py::value_error("this backend has no recurrent layers");
    layer.cell = cell_of(item(items, kMode).cast<std::string_view>());
    view_input(item(items, kInput));
    view_lengths(items);
    view_weights(items);
    layer.hidden = call.optional<3>(item(items, kHidden), "hidden", kFloat32, states());
    layer.cell_state = call.optional<3>(item(items, kCell), "cell", kFloat32, states());
  }

  Shape<3> states() const { return {layer.directions, layer.batch_size, layer.hidden_size()}; }
  Shape<3> saved() const { return {layer.directions, kAnySize, layer.saved_size()}; }
  // As the caller has them.
  Shape<3> positions(int64_t features) const {
    return {layer.input.shape[batch_first_], layer.input.shape[!batch_first_], features};
  }
  Shape<3> outputs() const { return positions(layer.directions * layer.hidden_size()); }

  template <int Rank>
  View<Rank> time_first(View<Rank> view) const {
    if (!batch_first_) return view;
    std::swap(view.shape[0], view.shape[1]);
    std::swap(view.strides[0], view.strides[1]);
    return view;
  }

  // An optional output, about to be written for the first time.
  template <int Rank>
  View<Rank> result(handle object, const char* name, const Shape<Rank>& shape) {
    if (object.is_none()) return {};
    const View<Rank> view = call.output<Rank>(object, name, kFloat32, shape);
    if constexpr (Rank == 3) call.expect_writes(view);
    return view;
  }

  Call call;
  RecurrentLayer layer{};

 private:
  void view_input(handle input) {
    layer.input =
        time_first(call.input<3>(input, "input", kFloat32, {kAnySize, kAnySize, kAnySize}));
    if (layer.input.shape[0] > kLongestAxis || layer.input.shape[1] > kLongestAxis) {
      throw py::value_error("input may have at most " + std::to_string(kLongestAxis) +
                            " positions along an axis");
    }
  }

  void view_lengths(const py::tuple& items) {
    using namespace layer_item;
    const Shape<3> shape = positions(0);
    layer.batch_size = layer.input.shape[1];
    layer.mask =
        time_first(call.optional<2>(item(items, kMask), "mask", kFlag, {shape[0], shape[1]}));
    layer.batch_sizes =
        call.optional<1>(item(items, kBatchSizes), "batch_sizes", kIndex, {kAnySize});
    if (!layer.batch_sizes) return;
    if (layer.input.shape[0] != 1 || layer.mask) {
      throw py::value_error("packed input has two axes, and no mask");
    }
    layer.batch_size = layer.batch_sizes.shape[0] ? layer.batch_sizes.at<int64_t>(0) : 0;
    if (layer.batch_size < 0 || layer.batch_size > layer.input.shape[1]) {
      throw py::value_error("batch_sizes must add up to the number of packed rows");
    }
    layer.order =
        call.optional<1>(item(items, kSortedIndices), "sorted_indices", kIndex, {layer.batch_size});
  }

  void view_weights(const py::tuple& items) {
    using namespace layer_item;
    const int64_t I = layer.input.shape[2];
    const int64_t H =
        call.input<2>(item(items, kWeights + 1), "weight_hh", kFloat32, {kAnySize, kAnySize})
            .shape[1];
    if (H < 1 || I < 1) throw py::value_error("a layer needs at least one unit and one feature");
    const int64_t G = H * (layer.cell == Cell::lstm ? 4 : layer.cell == Cell::gru ? 3 : 1);
    layer.directions = item(items, kWeights + kPerDirection).is_none() ? 1 : 2;
    for (int direction = 0; direction < layer.directions; ++direction) {
      const int first = kWeights + kPerDirection * direction;
      layer.weights[direction] = {
          call.input<2>(item(items, first), "weight_ih", kFloat32, {G, I}),
          call.input<2>(item(items, first + 1), "weight_hh", kFloat32, {G, H}),
          call.optional<1>(item(items, first + 2), "bias_ih", kFloat32, {G}),
          call.optional<1>(item(items, first + 3), "bias_hh", kFloat32, {G})};
    }
  }

  bool batch_first_;
};

inline void recurrence(const Kernels& kernels, const py::tuple& items, handle output, handle hidden,
                       handle cell, handle saved) {
  LayerCall on(kernels, items);
  Recurrence forward{on.layer};
  forward.output = on.time_first(on.result<3>(output, "output", on.outputs()));
  if (!forward.output) throw py::type_error("output must be a tensor");
  forward.hidden = on.result<3>(hidden, "the final hidden state", on.states());
  forward.cell_state = on.result<3>(cell, "the final cell state", on.states());
  forward.saved = on.result<3>(saved, "saved", on.saved());
  on.call.run(&Backend::recurrence, forward);
}

inline void recurrence_backward(const Kernels& kernels, const py::tuple& items, handle saved,
                                handle upstream, handle upstream_hidden, handle upstream_cell,
                                const py::tuple& outputs) {
  using namespace layer_item;
  LayerCall on(kernels, items);
  Call& call = on.call;
  const int64_t H = on.layer.hidden_size(), G = on.layer.gates_size(), I = on.layer.input.shape[2];
  RecurrenceBackward backward{
      on.layer, call.output<3>(saved, "saved", kFloat32, on.saved()),  // for its contiguous rows
      on.time_first(call.optional<3>(upstream, "upstream", kFloat32, on.outputs())),
      call.optional<3>(upstream_hidden, "upstream_hidden", kFloat32, on.states()),
      call.optional<3>(upstream_cell, "upstream_cell", kFloat32, on.states())};
  auto& gradients = backward.gradients;
  gradients.input =
      on.time_first(on.result<3>(item(outputs, kInput), "the input gradient", on.positions(I)));
  gradients.hidden = on.result<3>(item(outputs, kHidden), "the hidden gradient", on.states());
  gradients.cell_state = on.result<3>(item(outputs, kCell), "the cell gradient", on.states());
  for (int direction = 0; direction < on.layer.directions; ++direction) {
    const int first = kWeights + kPerDirection * direction;
    gradients.weights[direction] = {
        on.result<2>(item(outputs, first), "weight_ih's gradient", {G, I}),
        on.result<2>(item(outputs, first + 1), "weight_hh's gradient", {G, H}),
        on.result<1>(item(outputs, first + 2), "bias_ih's gradient", {G}),
        on.result<1>(item(outputs, first + 3), "bias_hh's gradient", {G})};
  }
  call.run(&Backend::recurrence_backward, backward);
}

}  // namespace seqlabel::bindings
