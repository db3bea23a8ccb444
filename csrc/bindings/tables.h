// Makes bags of a table's rows, and checks all that ../taggers/tables.h promises its kernels.
#pragma once

#include <cmath>
#include <limits>
#include <stdexcept>
#include <vector>

#include "arrays.h"

namespace seqlabel::bindings {

constexpr int64_t kFloatsPerStep = 8;

// Lines of rows, and the memory in which they become bags without the unknown row 0.
struct BagMaker {
  const int32_t* lines;
  int64_t columns;
  int32_t *starts, *rows;
  float* weights;  // optional: 1 / sqrt(the bag's size)

  // Bag n is the line place_of(n), and entry e of all those lines stays if is_kept(e).
  template <class PlaceOf, class IsKept>
  Bags make(int64_t count, const PlaceOf& place_of, const IsKept& is_kept) const {
    if (count * columns > std::numeric_limits<int32_t>::max()) {
      throw std::length_error("too many features for one batch");
    }
    int32_t size = 0;
    for (int64_t n = 0; n < count; ++n) {
      const int32_t start = starts[n] = size, *line = lines + place_of(n) * columns;
      for (int64_t j = 0; j < columns; ++j) {  // compacts without a branch
        const int32_t row = rows[size] = line[j];
        size += (row != 0) & is_kept(n * columns + j);
      }
      if (weights) {
        std::fill(weights + start, weights + size, 1 / std::sqrt(static_cast<float>(size - start)));
      }
    }
    starts[count] = size;
    return {count, starts, rows, weights};
  }
};

// (starts, rows, weights): a bag for each of the lines `places` of `all_rows`, without the rows
// whose byte of `noise` is under the threshold. There are weights if the bags are `balanced`.
inline py::tuple make_bags(const Kernels&, py::handle all_rows, py::handle places, py::handle noise,
                           int threshold, bool balanced) {
  const auto all = array_of<int32_t>(all_rows, "rows", 2);
  const auto at = array_of<int64_t>(places, "at", 1);
  const int64_t count = at.size(), room = count * all.shape(1), *const place = at.data();
  check_range(place, count, all.shape(0), "at");
  const uint8_t* bytes = nullptr;
  if (!noise.is_none()) {
    const auto array = array_of<uint8_t>(noise, "noise", 1);
    if (array.size() != room) throw py::value_error("noise must have a byte for each row");
    bytes = array.data();
  }
  Array<int32_t> starts(count + 1), rows(room);
  Array<float> weights(balanced ? room : 0);
  const BagMaker maker{all.data(), all.shape(1), starts.mutable_data(), rows.mutable_data(),
                       balanced ? weights.mutable_data() : nullptr};
  {
    const WithoutGil released(room);
    maker.make(
        count, [&](int64_t n) { return place[n]; },
        [&](int64_t e) { return !bytes || bytes[e] >= threshold; });
  }
  const auto first = [&](auto& array) {
    return std::decay_t<decltype(array)>(maker.starts[count], array.data(), array);
  };
  return py::make_tuple(starts, first(rows), balanced ? py::object(first(weights)) : py::none());
}

// From the tuple above, which must outlive it.
inline Bags bags_of(const py::tuple& items, int64_t num_rows) {
  const auto starts = array_of<int32_t>(items[0], "starts", 1);
  const auto rows = array_of<int32_t>(items[1], "rows", 1);
  Bags bags{starts.size() - 1, starts.data(), rows.data(), nullptr};
  bool fits = bags.count >= 0 && bags.starts[0] == 0 && bags.starts[bags.count] == rows.size() &&
              std::is_sorted(bags.starts, bags.starts + bags.count + 1);
  if (!items[2].is_none()) {
    const auto weights = array_of<float>(items[2], "weights", 1);
    bags.weights = weights.data();
    fits &= weights.size() == rows.size();
  }
  if (!fits) throw py::value_error("the bags' starts, rows and weights do not agree");
  check_range(bags.rows, rows.size(), num_rows, "a row");
  return bags;
}

inline const Kernels& with_tables(const Kernels& kernels) {
  if (!kernels.backend->sum_bags) throw py::value_error("only the CPU has kernels for tables");
  return kernels;
}

// Call::output checks that the last axis is contiguous, as these kernels need of their inputs too.
inline View<2> matrix_of(Call& call, py::handle object, const char* name, const Shape<2>& shape) {
  const View<2> matrix = call.output<2>(object, name, kFloat32, shape);
  if (matrix.shape[1] < 1) throw py::value_error(std::string(name) + " must have a column");
  return matrix;
}

template <class Arguments>
void run_on_table(Kernel<Arguments> kernel, const Arguments& arguments, Call& call,
                  int64_t floats) {
  const WithoutGil released(floats / kFloatsPerStep);
  kernel(arguments, call);
}

inline void sum_bags(const Kernels& kernels, py::handle table, const py::tuple& items,
                     py::handle sums) {
  Call call(with_tables(kernels));
  const View<2> weights = matrix_of(call, table, "table", {kAnySize, kAnySize});
  const Bags bags = bags_of(items, weights.shape[0]);
  const int64_t D = weights.shape[1];
  const SumBags arguments{bags, weights, matrix_of(call, sums, "sums", {bags.count, D})};
  run_on_table(kernels.backend->sum_bags, arguments, call, bags.starts[bags.count] * D);
}

// In rising order, by way of a bit for each row of the table.
inline std::vector<int64_t> distinct_rows(const Bags& bags, int64_t num_rows) {
  std::vector<uint64_t> words((num_rows + 63) / 64);
  for (int64_t e = 0; e < bags.starts[bags.count]; ++e) {
    const uint32_t row = bags.rows[e];
    words[row / 64] |= uint64_t{1} << row % 64;
  }
  std::vector<int64_t> rows;
  for (size_t w = 0; w < words.size(); ++w) {
    for (uint64_t bits = words[w]; bits; bits &= bits - 1) {
      rows.push_back(64 * w + __builtin_ctzll(bits));
    }
  }
  return rows;
}

// The distinct rows in rising order, (1, U), and their gradient, (U, D).
inline py::tuple sum_bags_backward(const Kernels& kernels, int64_t num_rows, const py::tuple& items,
                                   py::handle upstream) {
  Call call(with_tables(kernels));
  Bags bags = bags_of(items, num_rows);
  const View<2> above = matrix_of(call, upstream, "upstream", {bags.count, kAnySize});
  const std::vector<int64_t> used = distinct_rows(bags, num_rows);
  const int64_t U = used.size(), D = above.shape[1], entries = bags.starts[bags.count];
  int32_t *place_of = call.allocate<int32_t>(num_rows), *places = call.allocate<int32_t>(entries);
  for (int32_t place = 0; place < U; ++place) place_of[used[place]] = place;
  for (int64_t e = 0; e < entries; ++e) places[e] = place_of[bags.rows[e]];
  bags.rows = places;
  Array<float> gradient({U, D});
  const View<2> out{gradient.mutable_data(), Dtype::float32, {U, D}, {D, 1}};
  run_on_table(kernels.backend->sum_bags_backward, {bags, above, out}, call, entries * D);
  return py::make_tuple(Array<int64_t>({int64_t{1}, U}, used.data()), gradient);
}

inline void adagrad(const Kernels& kernels, py::handle table, py::handle squares, py::handle rows,
                    py::handle gradient, float rate) {
  Call call(with_tables(kernels));
  const View<2> weights = matrix_of(call, table, "table", {kAnySize, kAnySize});
  const View<1> used = call.output<1>(rows, "rows", kIndex, {kAnySize});
  const int64_t V = weights.shape[0], D = weights.shape[1], U = used.shape[0];
  const Adagrad arguments{used, matrix_of(call, gradient, "gradient", {U, D}), weights,
                          matrix_of(call, squares, "squares", {V, D}), rate};
  check_range(static_cast<const int64_t*>(used.data), U, V, "a row");
  run_on_table(kernels.backend->adagrad, arguments, call, U * D);
}

}  // namespace seqlabel::bindings
