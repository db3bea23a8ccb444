// From users' dicts of features to keys and values. taggers/_features/own.py defines them.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "../taggers/blake2b.h"
#include "arrays.h"

namespace seqlabel::bindings {

// Reads the plain kinds of value, and gives up on a token that has any other. It runs no Python.
class DictReader {
 public:
  bool read(PyObject* token) {
    const size_t before = keys.size();
    name_.clear();
    if (add_entries(token, 0)) return true;
    keys.resize(before), values.resize(before);
    return false;
  }

  std::vector<uint64_t> keys;
  std::vector<float> values;

 private:
  static constexpr int kDeepest = 8;
  static constexpr double kLargest = 1e30;

  bool add_entries(PyObject* dict, int depth) {
    if (!PyDict_CheckExact(dict) || depth > kDeepest) return false;
    const size_t prefix = name_.size();
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value);) {
      name_.resize(prefix);
      if (!extend_name(key)) return false;
      const bool is_word = depth == 0 && name_ == "word";
      if (!is_word && !add_value(value, depth)) return false;
    }
    return true;
  }

  bool add_value(PyObject* value, int depth) {
    if (PyBool_Check(value)) return add(value == Py_True);
    if (PyFloat_CheckExact(value)) return add(PyFloat_AS_DOUBLE(value));
    if (PyLong_CheckExact(value)) {
      int overflows;
      const long long number = PyLong_AsLongLongAndOverflow(value, &overflows);
      return !overflows && add(static_cast<double>(number));
    }
    name_ += ':';
    if (PyUnicode_CheckExact(value)) return extend_name(value) && add(1);
    if (!PyList_CheckExact(value)) return add_entries(value, depth + 1);
    const size_t prefix = name_.size();
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(value); ++i) {
      name_.resize(prefix);
      if (!extend_name(PyList_GET_ITEM(value, i)) || !add(1)) return false;
    }
    return true;
  }

  bool extend_name(PyObject* text) {
    if (!PyUnicode_CheckExact(text)) return false;
    Py_ssize_t size;
    const char* bytes = PyUnicode_AsUTF8AndSize(text, &size);
    if (!bytes) return PyErr_Clear(), false;  // half of a surrogate pair
    name_.append(bytes, size);
    return true;
  }

  bool add(double value) {
    if (!(std::abs(value) <= kLargest)) return false;
    if (value != 0) keys.push_back(blake2b::digest(name_)), values.push_back(value);
    return true;
  }

  std::string name_;
};

// (starts, keys, values) for a list of dicts, where dict n has the entries from starts[n] on.
// read_other(dict) gives the (key, value) pairs of one that DictReader does not take, or raises.
inline py::tuple own_features(const Kernels&, const py::list& tokens, py::handle read_other) {
  DictReader reader;
  std::vector<int32_t> starts{0};
  for (size_t n = 0; n < tokens.size(); ++n) {
    const py::object token = tokens[n];
    if (!reader.read(token.ptr())) {
      for (const py::handle entry : read_other(token)) {
        const auto [key, value] = entry.cast<std::pair<uint64_t, float>>();
        reader.keys.push_back(key), reader.values.push_back(value);
      }
    }
    if (reader.keys.size() > INT32_MAX) throw std::length_error("too many features for one text");
    starts.push_back(static_cast<int32_t>(reader.keys.size()));
  }
  return py::make_tuple(copy_of(starts), copy_of(reader.keys), copy_of(reader.values));
}

}  // namespace seqlabel::bindings
