// wmma's 16 x 16 x 16 product. Each lane loads and stores its own elements, as on a GPU.
#pragma once

#include <cuda_runtime.h>

namespace emulation {

constexpr int kFragment = 8;

// The place in a row-major matrix of a lane's element. CUDA leaves it unspecified, so here it is
// scrambled, and differently for A (0), B (1) and the accumulator (2).
constexpr int place_of(int use, int lane, int element) {
  return ((lane * kFragment + element) * (37 + 54 * use) + 11) % 256;
}

struct Operands {
  const float *a, *b, *c;
  float* d;
};
void multiply(Operands operands, int line);

}  // namespace emulation

namespace nvcuda::wmma {

struct matrix_a { static constexpr int kUse = 0; };
struct matrix_b { static constexpr int kUse = 1; };
struct accumulator { static constexpr int kUse = 2; };
struct row_major { static constexpr bool kByRow = true; };
struct col_major { static constexpr bool kByRow = false; };
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int kM, int kN, int kK, class T, class Layout = void> struct fragment {
  static_assert(kM == 16 && kN == 16 && kK == 16);
  float values[emulation::kFragment];
};
using Sums = fragment<accumulator, 16, 16, 16, float>;

// The PTX manual wants every row on 32 bytes, which is stricter than the C++ guide.
template <class T> void check_alignment(const T* matrix, unsigned pitch) {
  if (reinterpret_cast<uintptr_t>(matrix) % 32 || pitch * sizeof(T) % 32) {
    emulation::fail("a row of a wmma matrix does not start on 32 bytes");
  }
}

inline int offset_of(int use, int element, bool by_row, unsigned pitch) {
  const int place = emulation::place_of(use, threadIdx.x % 32, element);
  return by_row ? place / 16 * pitch + place % 16 : place % 16 * pitch + place / 16;
}

inline void fill_fragment(Sums& sums, float value) {
  for (float& sum : sums.values) sum = value;
}

template <class Use, class T, class Layout>
void load_matrix_sync(fragment<Use, 16, 16, 16, T, Layout>& to, const T* from, unsigned pitch) {
  check_alignment(from, pitch);
  for (int i = 0; i < emulation::kFragment; ++i) {
    to.values[i] = float(from[offset_of(Use::kUse, i, Layout::kByRow, pitch)]);
  }
}

inline void store_matrix_sync(float* to, const Sums& from, unsigned pitch, layout_t layout) {
  check_alignment(to, pitch);
  for (int i = 0; i < emulation::kFragment; ++i) {
    to[offset_of(accumulator::kUse, i, layout == mem_row_major, pitch)] = from.values[i];
  }
}

template <class T, class LayoutA, class LayoutB>
void mma_sync(Sums& d, const fragment<matrix_a, 16, 16, 16, T, LayoutA>& a,
              const fragment<matrix_b, 16, 16, 16, T, LayoutB>& b, const Sums& c,
              int line = __builtin_LINE()) {
  emulation::multiply({a.values, b.values, c.values, d.values}, line);
}

}  // namespace nvcuda::wmma
