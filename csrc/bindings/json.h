// The lines of `seqlabel annotate`, straight from the arrays. Each is, byte for byte, what Python's
// `json_line` makes of a record and `Annotation.to_dict`, which take ten times as long.
#pragma once

#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "text.h"

namespace seqlabel::bindings {

// Hands `write` UTF-8 in pieces that stay in the cache, and that end between characters.
class JsonWriter {
 public:
  explicit JsonWriter(py::handle write) : write_(write), buffer_(new char[kPiece + kSlack]) {}

  void flush() {
    write_(py::bytes(buffer_.get(), size_));
    size_ = 0;
  }

  // At most kSlack bytes.
  void put(std::string_view bytes) {
    std::memcpy(buffer_.get() + size_, bytes.data(), bytes.size());
    size_ += bytes.size();
    if (size_ >= kPiece) flush();
  }

  void integer(int64_t value) {
    char digits[kSlack];
    put({digits, static_cast<size_t>(std::to_chars(digits, std::end(digits), value).ptr - digits)});
  }

  // Rounded to four digits.
  void probability(double value) {
    if (!(value >= 0 && value < 9)) return put("null");
    const long scaled = std::lrint(value * 10'000);
    char digits[] = {0, '.', 0, 0, 0, 0};
    digits[0] = '0' + scaled / 10'000;
    for (long at = 5, rest = scaled; at > 1; --at, rest /= 10) digits[at] = '0' + rest % 10;
    size_t size = sizeof digits;
    while (size > 3 && digits[size - 1] == '0') --size;
    put({digits, size});
  }

  void string(const Token& text, int64_t start, int64_t end) {
    if (start < 0 || start > end || end > text.length) {
      throw py::index_error("a token lies outside its text");
    }
    put("\"");
    for (int64_t i = start; i < end; ++i) {
      const uint32_t code = text(i);
      const bool is_plain = code >= ' ' && code <= '~' && code != '"' && code != '\\';
      is_plain ? character(code) : escaped(code);
    }
    put("\"");
  }

  void string(py::handle object) {
    const Token text = Token::of(object);
    string(text, 0, text.length);
  }

  // Each key with its value and a comma. `encode` takes over unless all are strings or integers.
  void members(const py::dict& record, py::handle encode) {
    for (const auto& [key, value] : record) {
      if (PyUnicode_Check(value.ptr()) || PyLong_CheckExact(value.ptr())) continue;
      const py::object object = encode(record);
      const Token json = Token::of(object);
      for (int64_t i = 1; i < json.length - 1; ++i) character(json(i));
      return put(", ");
    }
    for (const auto& [key, value] : record) {
      string(key);
      put(": ");
      PyUnicode_Check(value.ptr()) ? string(value) : verbatim(py::str(value));
      put(", ");
    }
  }

 private:
  static constexpr size_t kPiece = 256 << 10, kSlack = 32;

  void verbatim(const py::str& object) {
    const Token text = Token::of(object);
    for (int64_t i = 0; i < text.length; ++i) character(text(i));
  }

  void character(uint32_t code) {
    char bytes[4] = {static_cast<char>(code)};
    if (code < 0x80) return put({bytes, 1});
    const size_t size = code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t at = size - 1; at > 0; --at, code >>= 6) bytes[at] = 0x80 | (code & 0x3f);
    bytes[0] = static_cast<char>(0xf00 >> size | code);
    put({bytes, size});
  }

  // Also what JSON may leave as it is, though it steers a terminal, ends a line, or is a surrogate.
  void escaped(uint32_t code) {
    if (code >= 0xa0 && code != 0x2028 && code != 0x2029 && code >> 11 != 0xd800 >> 11) {
      return character(code);
    }
    constexpr std::string_view kNamed = "\"\\\b\f\n\r\t", kNames = "\"\\bfnrt";
    const size_t at = code < 0x80 ? kNamed.find(static_cast<char>(code)) : kNamed.npos;
    char bytes[kSlack];
    const int size = at == kNamed.npos ? std::snprintf(bytes, kSlack, "\\u%04x", code)
                                       : std::snprintf(bytes, kSlack, "\\%c", kNames[at]);
    put({bytes, static_cast<size_t>(size)});
  }

  py::handle write_;
  std::unique_ptr<char[]> buffer_;
  size_t size_ = 0;
};

// The entities or the tokens of all the texts, from a tuple (bounds, starts, ends, tags,
// confidences, names). Text i has those from bounds[i] on, and each tag has a name.
class JsonItems {
 public:
  JsonItems(const py::tuple& items, int64_t texts) : names_(items[5]) {
    const int64_t count = py::len(items[1]);
    bounds_ = sized<int64_t>(items[0], "bounds", 1, texts + 1);
    starts_ = sized<int64_t>(items[1], "starts", 1, count);
    ends_ = sized<int64_t>(items[2], "ends", 1, count);
    tags_ = sized<int32_t>(items[3], "tags", 1, count);
    confidences_ = sized<float>(items[4], "confidences", 1, count);
    check_range(bounds_, texts + 1, count + 1, "a bound");
    check_range(tags_, count, names_.size(), "a tag");
  }

  void write(JsonWriter& out, int64_t number, const Token& text, std::string_view name_key) const {
    for (int64_t i = bounds_[number]; i < bounds_[number + 1]; ++i) {
      if (i > bounds_[number]) out.put(", ");
      out.put("{\"text\": "), out.string(text, starts_[i], ends_[i]);
      out.put(", \"start\": "), out.integer(starts_[i]);
      out.put(", \"end\": "), out.integer(ends_[i]);
      out.put(name_key), out.string(PyTuple_GET_ITEM(names_.ptr(), tags_[i]));
      out.put(", \"confidence\": "), out.probability(confidences_[i]);
      out.put("}");
    }
  }

 private:
  py::tuple names_;
  const int64_t *bounds_, *starts_, *ends_;
  const int32_t* tags_;
  const float* confidences_;
};

// A line for each record and its text. `tokens` may be None.
inline void json_lines(const py::list& records, const py::list& texts, const py::tuple& entities,
                       py::handle tokens, py::handle encode, py::handle write) {
  const int64_t count = texts.size();
  const JsonItems of_entities(entities, count);
  std::optional<JsonItems> of_tokens;
  if (!tokens.is_none()) of_tokens.emplace(tokens.cast<py::tuple>(), count);
  JsonWriter out(write);
  for (int64_t i = 0; i < count; ++i) {
    const py::object held = texts[i];
    const Token text = Token::of(held);
    out.put("{"), out.members(records[i], encode);
    out.put("\"entities\": ["), of_entities.write(out, i, text, ", \"type\": ");
    if (of_tokens) out.put("], \"tokens\": ["), of_tokens->write(out, i, text, ", \"tag\": ");
    out.put("]}\n");
  }
  out.flush();
}

}  // namespace seqlabel::bindings
