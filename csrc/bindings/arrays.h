// What the taggers' bindings share. They take NumPy's arrays, so that tagging needs no PyTorch.
#pragma once

#include <pybind11/numpy.h>

#include <optional>
#include <vector>

#include "call.h"

namespace seqlabel::bindings {

template <class T>
using Array = py::array_t<T, py::array::c_style>;

// The array itself, never a converted copy.
template <class T>
Array<T> array_of(py::handle object, const char* name, int rank) {
  if (!Array<T>::check_(object) || py::reinterpret_borrow<py::array>(object).ndim() != rank) {
    throw py::type_error(std::string(name) + " must be a contiguous array of " +
                         std::string(py::str(py::dtype::of<T>())) + " and rank " +
                         std::to_string(rank));
  }
  return py::reinterpret_borrow<Array<T>>(object);
}

template <class T>
const T* sized(py::handle object, const char* name, int rank, int64_t size) {
  const auto array = array_of<T>(object, name, rank);
  if (array.size() != size) throw py::value_error(std::string(name) + " has the wrong size");
  return array.data();
}

// Of a contiguous array, which must outlive it. An axis of any size has at least `fewest` rows, or
// one column.
template <int Rank>
View<Rank> floats_of(py::handle object, const char* name, const Shape<Rank>& shape,
                     int64_t fewest = 1) {
  const auto array = array_of<float>(object, name, Rank);
  View<Rank> view{const_cast<float*>(array.data()), Dtype::float32};
  for (int64_t axis = Rank - 1, stride = 1; axis >= 0; stride *= view.shape[axis--]) {
    const int64_t size = view.shape[axis] = array.shape(axis);
    view.strides[axis] = stride;
    if (shape[axis] == kAnySize ? size < (axis ? 1 : fewest) : size != shape[axis]) {
      throw py::value_error(std::string(name) + " has the wrong shape");
    }
  }
  return view;
}

template <class T>
Array<T> copy_of(const std::vector<T>& values) {
  return Array<T>(values.size(), values.data());
}

// Of sentences that lie end to end, and have `total` tokens.
inline std::vector<int64_t> lengths_of(py::handle object, int64_t total) {
  const auto array = array_of<int64_t>(object, "lengths", 1);
  std::vector<int64_t> lengths(array.data(), array.data() + array.size());
  int64_t left = total;
  for (const int64_t length : lengths) left = length < 0 || length > left ? -1 : left - length;
  if (left != 0 || total > INT32_MAX / 2)
    throw py::value_error("the lengths do not fit the tokens");
  return lengths;
}

struct Stretch {
  int64_t first, length;
};

// The sentences that are not empty.
inline std::vector<Stretch> longest_first(const std::vector<int64_t>& lengths) {
  std::vector<Stretch> sentences;
  int64_t first = 0;
  for (const int64_t length : lengths) {
    if (length > 0) sentences.push_back({first, length});
    first += length;
  }
  std::stable_sort(sentences.begin(), sentences.end(),
                   [](Stretch a, Stretch b) { return a.length > b.length; });
  return sentences;
}

// The context of a kernel that borrows nothing from PyTorch. Callers bring threads of their own.
class OneThread final : public Context {
 public:
  int threads() const override { return 1; }
  int device() const override { return 0; }
  void* stream() const override { return nullptr; }

 private:
  void* allocate_bytes(int64_t count, int64_t times, size_t size) override {
    return workspace_.allocate(bytes_of(count, times, size));
  }

  void run_tasks(int tasks, void (*body)(const void*, int), const void* state) override {
    for (int task = 0; task < tasks; ++task) body(state, task);
  }

  HostWorkspace workspace_;
};

template <class Index>
void check_range(const Index* indices, int64_t count, int64_t size, const char* name) {
  Index lowest = 0, highest = -1;
  for (int64_t i = 0; i < count; ++i) {
    lowest = std::min(lowest, indices[i]), highest = std::max(highest, indices[i]);
  }
  if (lowest < 0 || highest >= size) throw py::index_error(std::string(name) + " is out of range");
}

// Lets other Python threads run, unless the work takes less time than handing over to one would.
class WithoutGil {
 public:
  explicit WithoutGil(int64_t steps) {
    if (steps > kBriefSteps) released_.emplace();
  }

 private:
  static constexpr int64_t kBriefSteps = 10'000;  // of about a nanosecond each
  std::optional<py::gil_scoped_release> released_;
};

}  // namespace seqlabel::bindings
