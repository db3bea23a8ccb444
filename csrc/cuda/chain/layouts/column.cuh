// A thread's part of one column of a table, in registers, and its products with a vector.
#pragma once

#include "../best.cuh"
#include "../stage.cuh"

namespace seqlabel::cuda {

// It has `count` rows: all, or else whole chunks.
template <int Width>
class Column {
 public:
  SEQLABEL_DEVICE void load(const Quad* first, int pitch, int count) {
    count_ = count;
    each_quad([&](int q) { quads_[q] = first[unsigned(q * pitch)]; });
  }

  // The sum of vector[i] * column[i].
  SEQLABEL_DEVICE float dot(const Quad* vector) const {
    return sum([&](int q, Quad& parts) {
      const Quad quad = vector[q];
      for (int n = 0; n < 4; ++n) parts.at[n] += quad.at[n] * quads_[q].at[n];
    });
  }

  // The sum of factors[i] * exp(wholes[i] + own + column[i]).
  SEQLABEL_DEVICE float dot_split(const Quad* factors, const Quad* wholes, float own) const {
    return sum([&](int q, Quad& parts) {
      const Quad factor = factors[q], whole = wholes[q];
      for (int n = 0; n < 4; ++n) {
        parts.at[n] += factor.at[n] * __expf((whole.at[n] + own) + quads_[q].at[n]);
      }
    });
  }

  // The highest vector[i] + column[i]. The Quads of a chunk go side by side, to hide latency.
  SEQLABEL_DEVICE Best<float> best(const Quad* vector, int first_row) const {
    Best<float> best = {-kInfinity, 0};
    each_quad([&](int q) {
      const Quad quad = vector[q];
      Best<float> of_quad = {quad.at[0] + quads_[q].at[0], 4 * q};
      for (int n = 1; n < 4; ++n) of_quad.offer(quad.at[n] + quads_[q].at[n], 4 * q + n);
      best.offer(of_quad.score, of_quad.index);
    });
    return {best.score, first_row + best.index};
  }

 private:
  static constexpr int kChunk = kWarp;  // rows between two branches

  // body(q) for each chunk's first Quad.
  template <class Body>
  SEQLABEL_DEVICE void each_chunk(Body body) const {
#pragma unroll
    for (int first = 0; first < Width; first += kChunk) {
      if (first > 0 && first >= count_) break;
      body(first / 4);
    }
  }

  template <class Body>
  SEQLABEL_DEVICE void each_quad(Body body) const {
    each_chunk([&](int first) {
#pragma unroll
      for (int q = first; q < first + kChunk / 4 && q < Width / 4; ++q) body(q);
    });
  }

  // Of the terms that add(q, parts) adds. Each chunk starts afresh, so that a large term swallows
  // few small ones.
  template <class Add>
  SEQLABEL_DEVICE float sum(Add add) const {
    float total = -0.0f;  // adding to which takes no instruction
    each_chunk([&](int first) {
      Quad parts = {{-0.0f, -0.0f, -0.0f, -0.0f}};
#pragma unroll
      for (int q = first; q < first + kChunk / 4 && q < Width / 4; ++q) add(q, parts);
      total += (parts.at[0] + parts.at[1]) + (parts.at[2] + parts.at[3]);
    });
    return total;
  }

  Quad quads_[Width / 4];
  int count_ = 0;
};

}  // namespace seqlabel::cuda
