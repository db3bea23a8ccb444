// From users' dicts of features to keys and values. taggers/_own.py defines them.
#pragma once

#include <cmath>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "../taggers/blake2b.h"
#include "arrays.h"

namespace seqlabel::bindings {

// The key of a feature's name. A digest takes several times as long as all else that is done for a
// feature, and most names come again and again, so recent ones are kept. The GIL guards them.
inline uint64_t key_of(std::string_view name) {
  struct alignas(64) Slot {
    uint64_t key;
    uint8_t size;  // 0 while it is empty
    char name[55];
  };
  constexpr size_t kSlots = 1 << 14;  // a megabyte
  static Slot slots[kSlots];
  if (name.empty() || name.size() > sizeof(Slot::name)) return blake2b::digest(name);
  Slot& slot = slots[std::hash<std::string_view>{}(name) % kSlots];
  if (std::string_view(slot.name, slot.size) != name) {
    slot.key = blake2b::digest(name), slot.size = name.size();
    name.copy(slot.name, name.size());
  }
  return slot.key;
}

// An entry for each feature of a text's tokens. Token n has those from starts[n] on.
class OwnFeatures {
 public:
  // From a list of dicts for each sentence. read_other(dict) gives the (key, value) pairs of one
  // that has any but the plain kinds of value, or raises.
  OwnFeatures(py::handle sentences, py::handle read_other) {
    starts.reserve(kUsualEntries), keys.reserve(kUsualEntries), values.reserve(kUsualEntries);
    for (const py::handle sentence : sentences) {
      for (const py::handle token : sentence) {
        size_ = 0;
        if (!add_entries(token.ptr(), 0)) {
          keys.resize(starts.back()), values.resize(starts.back());
          for (const py::handle entry : read_other(token)) {
            const auto [key, value] = entry.cast<std::pair<uint64_t, float>>();
            keys.push_back(key), values.push_back(value);
          }
        }
        if (keys.size() > INT32_MAX) throw std::length_error("too many features for one text");
        starts.push_back(static_cast<int32_t>(keys.size()));
      }
    }
  }

  std::vector<int32_t> starts{0};
  std::vector<uint64_t> keys;
  std::vector<float> values;

 private:
  static constexpr size_t kUsualEntries = 512;  // of a sentence
  static constexpr int kDeepest = 8;
  static constexpr double kLargest = 1e30;

  // These run no Python, and return false at anything that is not plain.
  bool add_entries(PyObject* dict, int depth) {
    if (!PyDict_CheckExact(dict) || depth > kDeepest) return false;
    const size_t prefix = size_;
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value);) {
      if (value == Py_False) continue;
      size_ = prefix;
      if (!extend_name(key)) return false;
      const bool is_word = depth == 0 && name() == "word";
      if (!is_word && !add_value(value, depth)) return false;
    }
    return true;
  }

  bool add_value(PyObject* value, int depth) {
    if (value == Py_True) return add(1);
    if (PyFloat_CheckExact(value)) return add(PyFloat_AS_DOUBLE(value));
    if (PyLong_CheckExact(value)) {
      int overflows;
      const long long number = PyLong_AsLongLongAndOverflow(value, &overflows);
      return !overflows && add(static_cast<double>(number));
    }
    name_[size_++] = ':';
    if (PyUnicode_CheckExact(value)) return extend_name(value) && add(1);
    if (!PyList_CheckExact(value)) return add_entries(value, depth + 1);
    const size_t prefix = size_;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(value); ++i) {
      size_ = prefix;
      if (!extend_name(PyList_GET_ITEM(value, i)) || !add(1)) return false;
    }
    return true;
  }

  // It leaves room for a colon.
  bool extend_name(PyObject* text) {
    if (!PyUnicode_CheckExact(text)) return false;
    Py_ssize_t size = PyUnicode_GET_LENGTH(text);
    const void* bytes = PyUnicode_IS_COMPACT_ASCII(text) ? PyUnicode_DATA(text)
                                                         : PyUnicode_AsUTF8AndSize(text, &size);
    if (!bytes) return PyErr_Clear(), false;  // half of a surrogate pair
    if (size_ + size >= name_.size()) name_.resize(size_ + size + 1);
    std::memcpy(name_.data() + size_, bytes, size);
    size_ += size;
    return true;
  }

  bool add(double value) {
    if (!(std::abs(value) <= kLargest)) return false;
    if (value != 0) keys.push_back(key_of(name())), values.push_back(value);
    return true;
  }

  std::string_view name() const { return {name_.data(), size_}; }

  std::string name_;  // room for that of the feature being read, which has `size_` bytes
  size_t size_ = 0;
};

inline py::tuple own_features(const Kernels&, py::handle sentences, py::handle read_other) {
  const OwnFeatures own(sentences, read_other);
  return py::make_tuple(copy_of(own.starts), copy_of(own.keys), copy_of(own.values));
}

}  // namespace seqlabel::bindings
