// The matrix product behind every step, for sums of products and for maxima of sums.
//
// A tile of the result stays in registers while `depth` runs: each step loads a few vectors of the
// right matrix and broadcasts one number for each row of the left. Every entry is accumulated in
// the same order whatever its tile, so a sequence's result does not depend on its neighbours.
#pragma once

#include "../../backend.h"
#include "rows.h"
#include "runs.h"

namespace seqlabel::SEQLABEL_ISA {

// The accumulators, the loaded vectors and a broadcast must fit in the registers.
constexpr int kTileVectors = 3;
constexpr int kTileRows = kRegisters == 32 ? 8 : 4;

// Beside a large term, a float32 sum can lose 6e-8 of itself to each small one. So `multiply` takes
// only this many one by one, and then adds such blocks in pairs, the pairs in pairs, and so on.
constexpr int64_t kTermsPerBlock = 16;

template <class Real>
constexpr int64_t kPanelWidth = kTileVectors * kLanes<Real>;

// Entry (row, k) is data[row * row_stride + k * depth_stride].
template <class Real>
struct Left {
  const Real* data;
  int64_t row_stride, depth_stride;
};

// Columns come in panels of kPanelWidth. Entry (k, j) of panel p is
// data[p * panel_stride + k * depth_stride + j].
template <class Real>
struct Right {
  const Real* data;
  int64_t panel_stride, depth_stride;
  Runs nonzero = {};  // optional: for each panel, the k that `multiply` cannot skip
};

template <class Real>
struct Product {
  Left<Real> left;
  Right<Real> right;
  Real* out;
  int64_t out_stride;
  int64_t rows, depth, columns;  // depth >= 1; columns in whole vectors
};

void multiply(const Product<float>& product);       // out = left @ right
void multiply(const Product<double>& product);      // likewise
void max_plus_add(const Product<float>& product);   // out += max over k of left + right, both <= 0
void max_plus_add(const Product<double>& product);  // likewise

// out += left @ right, term by term. Given the runs of a K x K matrix, it may skip that one's
// zeros.
void multiply_add(const Product<float>& product, const Runs& nonzero);

struct SumOfProducts {
  template <class V>
  static SEQLABEL_INLINE V term(V a, V b) {
    return a * b;
  }
  using Combine = Add;
};

// Of numbers that are at most 0.
struct MaxOfSums {
  template <class V>
  static SEQLABEL_INLINE V term(V a, V b) {
    return add_beside_maxima(a, b);
  }
  struct Combine {
    template <class V>
    SEQLABEL_INLINE V operator()(V a, V b) const {
      return nearer_zero(a, b);
    }
  };
};

// The part of a result that is in registers: `Rows` rows from `row` on, of one panel.
template <class Real, int Rows, int Vectors>
struct Tile {
  // body(r, v) for each of its vectors.
  template <class Body>
  static SEQLABEL_INLINE void each(const Body& body) {
    unrolled<Rows>([&](int r) SEQLABEL_LAMBDA {
      unrolled<Vectors>([&](int v) SEQLABEL_LAMBDA { body(r, v); });
    });
  }

  // Becomes the combination of the terms `begin` to `end`, taken one by one.
  template <class Semiring>
  SEQLABEL_INLINE void accumulate(const Product<Real>& product, int64_t row, int64_t panel,
                                  int64_t begin, int64_t end) {
    const int64_t row_stride = product.left.row_stride;
    const int64_t left_step = product.left.depth_stride, right_step = product.right.depth_stride;
    const Real* left = product.left.data + row * row_stride + begin * left_step;
    const Real* right =
        product.right.data + panel * product.right.panel_stride + begin * right_step;
    const auto step = [&](auto combine) SEQLABEL_LAMBDA {
      Vec<Real> columns[Vectors];
      unrolled<Vectors>([&](int v)
                            SEQLABEL_LAMBDA { columns[v] = load(right + v * kLanes<Real>); });
      each([&](int r, int v) SEQLABEL_LAMBDA {
        combine(totals[r][v], Semiring::term(splat(left[r * row_stride]), columns[v]));
      });
    };
    step([](Vec<Real>& total, Vec<Real> term) SEQLABEL_LAMBDA { total = term; });
    for (int64_t remaining = end - begin - 1; remaining > 0; --remaining) {
      left += left_step, right += right_step;
      step([](Vec<Real>& total, Vec<Real> term)
               SEQLABEL_LAMBDA { total = typename Semiring::Combine{}(total, term); });
    }
  }

  SEQLABEL_INLINE void add(const Tile& other) {
    each([&](int r, int v) SEQLABEL_LAMBDA { totals[r][v] += other.totals[r][v]; });
  }

  Vec<Real> totals[Rows][Vectors];
};

// N rows of a result, as rows(n, j): in registers, or in memory if `Vectors` is 0.
template <int N, int Vectors>
struct ResultRows : Tile<float, N, Vectors> {
  static constexpr int kCount = N;
  SEQLABEL_INLINE Floats& operator()(int n, int64_t j) {
    return this->totals[n][j / kLanes<float>];
  }
};

template <int N>
struct ResultRows<N, 0> {
  static constexpr int kCount = N;
  SEQLABEL_INLINE Floats& operator()(int n, int64_t j) {
    return *reinterpret_cast<Floats*>(first + n * stride + j);
  }
  float* first;
  int64_t stride;
};

// Calls finish(r, rows) with the rows of left @ right from r on, up to four at a time. Short rows
// are handed over in registers, and only long ones pass through `product.out`.
template <int Vectors, class Finish>
SEQLABEL_INLINE void multiply_then(const Width<float, Vectors>&, const Product<float>& product,
                                   const Finish& finish) {
  static_assert(Vectors <= kTileVectors);
  if constexpr (Vectors == 0) multiply(product);
  in_groups<4>(product.rows, [&](int64_t r, auto count) SEQLABEL_LAMBDA {
    ResultRows<count, Vectors> rows;
    if constexpr (Vectors == 0) {
      rows = {product.out + r * product.out_stride, product.out_stride};
    } else {
      // So few blocks need no tree.
      constexpr int kWhole = (Vectors * kLanes<float> - 1) / kTermsPerBlock;
      rows.template accumulate<SumOfProducts>(product, r, 0, kWhole * kTermsPerBlock,
                                              product.depth);
      unrolled<kWhole>([&](int block) SEQLABEL_LAMBDA {
        Tile<float, count, Vectors> more;
        more.template accumulate<SumOfProducts>(product, r, 0, block * kTermsPerBlock,
                                                (block + 1) * kTermsPerBlock);
        rows.add(more);
      });
    }
    finish(r, rows);
  });
}

// A K x K right matrix with each panel contiguous, so that it streams from the cache.
template <class Real>
class Panels {
 public:
  Panels(const Width<Real>& width, Context& context)
      : depth_stride_(lesser(width.padded(), kPanelWidth<Real>)),
        panel_stride_(depth_stride_ * width.num_tags),
        data_(context.allocate<Real>((width.padded() - 1) / kPanelWidth<Real> + 1, panel_stride_)) {
  }

  // A view of ordinary padded rows.
  Panels(const Width<Real>& width, Real* rows)
      : depth_stride_(width.padded()), panel_stride_(kPanelWidth<Real>), data_(rows) {}

  SEQLABEL_INLINE Real* at(int64_t k, int64_t j) const {
    return data_ + j / kPanelWidth<Real> * panel_stride_ + k * depth_stride_ +
           j % kPanelWidth<Real>;
  }
  SEQLABEL_INLINE int64_t depth_stride() const { return depth_stride_; }
  SEQLABEL_INLINE const Runs& nonzero() const { return nonzero_; }
  SEQLABEL_INLINE operator Right<Real>() const {
    return {data_, panel_stride_, depth_stride_, nonzero_};
  }

  // Once it is filled: lets products skip its zeros, if most of it is zeros that lie together.
  void skip_zeros(const Width<Real>& width, Context& context) {
    const auto counts = [&](int64_t panel, int64_t k) {
      const int64_t first = panel * kPanelWidth<Real>;
      const Real* row = at(k, first);
      const int64_t columns = lesser(width.padded() - first, kPanelWidth<Real>);
      for (int64_t j = 0; j < columns; j += kLanes<Real>) {
        if (equal_lanes(load(row + j), Vec<Real>{}) != kAllLanes<Real>) return true;
      }
      return false;
    };
    const int64_t panels = (width.padded() - 1) / kPanelWidth<Real> + 1;
    nonzero_ = Runs(panels, width.num_tags, 1, counts, context);
  }

 private:
  int64_t depth_stride_, panel_stride_;
  Real* data_;
  Runs nonzero_;
};

}  // namespace seqlabel::SEQLABEL_ISA
