// A block's tiles in shared memory, and their product. T is the dtype of the queries,
// in which all products run, and E that of the embeddings.
//
// The left tile has 16 rows and the right tile 32. Both have one slab of columns for each warp.
// A warp multiplies its slab of one by its slab of the other, into its slab of the result.
#pragma once

#include <mma.h>

#include "view.cuh"

namespace {

constexpr int kRows = 16;
constexpr int kDepth = kSlab;  // a slab of the right tile is square, so it can be transposed
constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

template <class T> constexpr bool kTensorCores = false;
#if __CUDA_ARCH__ >= 700
template <> constexpr bool kTensorCores<__half> = true;
#endif
#if __CUDA_ARCH__ >= 800
template <> constexpr bool kTensorCores<__nv_bfloat16> = true;
#endif

// A tile's row is 512 bytes in every dtype. That keeps a block far below the 48 KB that any GPU
// grants with no opt-in, at any width.
constexpr int kRowBytes = 512;
template <class T> constexpr int kColumns = kRowBytes / sizeof(T);
template <class T> constexpr int kWarps = kColumns<T> / kSlab;
template <class T> constexpr int kThreads = kWarps<T> * kWarpSize;

// Rows are padded to spread them over the banks. wmma wants each to start on 32 bytes.
template <class T> constexpr int kPitch = kColumns<T> + (sizeof(T) == 2 ? 16 : 4);
template <class T> constexpr int kResultPitch = kColumns<T> + 8;
__shared__ __align__(32) char left_bytes[kRows * (kRowBytes + 32)];
__shared__ __align__(32) char right_bytes[kDepth * (kRowBytes + 32)];

template <class T> EAL_INLINE T* left_tile() { return reinterpret_cast<T*>(left_bytes); }
template <class T> EAL_INLINE T* right_tile() { return reinterpret_cast<T*>(right_bytes); }
// The result takes the right tile's place, so that two blocks fit in sm_75's 64 KB.
EAL_INLINE float* result_tile() { return reinterpret_cast<float*>(right_bytes); }

// Tiles are filled and emptied in passes of 8 rows, with one pack for each thread.
constexpr int kPassRows = kWarpSize * kPack / kSlab;
template <class T> EAL_INLINE int pass_row(int pass) {
  return pass * kPassRows + threadIdx.x / (kColumns<T> / kPack);
}
template <class T> EAL_INLINE int pass_column() {
  return threadIdx.x % (kColumns<T> / kPack) * kPack;
}

// Work along a row is shared by a team of neighbouring lanes, with one team for each of 16 rows.
template <class T> constexpr int kTeam = kThreads<T> / kRows;
template <class T> EAL_INLINE int team_row() { return threadIdx.x / kTeam<T>; }
template <class T> EAL_INLINE int team_lane() { return threadIdx.x % kTeam<T>; }

template <class T, class Body> EAL_INLINE void team_for(int count, Body body) {
#pragma unroll 1
  for (int index = team_lane<T>(); index < count; index += kTeam<T>) body(index);
}

// Every lane of the warp must call this, whether its team has a row or not.
template <class T, class Combine> EAL_INLINE float team_reduce(float value, Combine combine) {
#pragma unroll
  for (int distance = kTeam<T> / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

template <class T> EAL_INLINE float team_sum(float value) {
  return team_reduce<T>(value, [](float a, float b) { return a + b; });
}

EAL_INLINE int warp_index() { return threadIdx.x / kWarpSize; }
EAL_INLINE int lane_index() { return threadIdx.x % kWarpSize; }

// A warp's 16 x 32 sums in fp32. `add` takes left @ right, or left @ right.T, of the warp's slab;
// only the first `rows` rows of the result are needed. This version uses plain FMA.
template <class T, bool kOnTensorCores = kTensorCores<T>> struct Product {
  float sums[kRows] = {};  // the lane's column

  template <bool kTransposed> EAL_INLINE void add(int rows) {
    T* left = left_tile<T>() + warp_index() * kSlab;
    T* right = right_tile<T>() + warp_index() * kSlab;
#pragma unroll 1
    for (int k = 0; k < kDepth; k += kPack) {
      Floats b;
      if (kTransposed) {
        b = decode(pack_at(right + lane_index() * kPitch<T> + k));
      } else {
#pragma unroll
        for (int i = 0; i < kPack; ++i) b.at[i] = float(right[(k + i) * kPitch<T> + lane_index()]);
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (row >= rows) continue;
        const Floats a = decode(pack_at(left + row * kPitch<T> + k));
#pragma unroll
        for (int i = 0; i < kPack; ++i) sums[row] += a.at[i] * b.at[i];
      }
    }
  }

  EAL_INLINE void write() const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      result_tile()[row * kResultPitch<T> + threadIdx.x] = sums[row];
    }
  }
};

#if __CUDA_ARCH__ >= 700
namespace wmma = nvcuda::wmma;

template <bool kTransposed> struct Layout { using Type = wmma::row_major; };
template <> struct Layout<true> { using Type = wmma::col_major; };

template <class T> struct Product<T, true> {
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[2];

  EAL_INLINE Product() {
    wmma::fill_fragment(sums[0], 0.0f);
    wmma::fill_fragment(sums[1], 0.0f);
  }

  template <bool kTransposed> EAL_INLINE void add(int) {
    T* left = left_tile<T>() + warp_index() * kSlab;
    T* right = right_tile<T>() + warp_index() * kSlab;
#pragma unroll 1
    for (int k = 0; k < kDepth; k += 16) {
      wmma::fragment<wmma::matrix_a, 16, 16, 16, T, wmma::row_major> a;
      wmma::load_matrix_sync(a, left + k, kPitch<T>);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int n = 16 * half;
        wmma::fragment<wmma::matrix_b, 16, 16, 16, T, typename Layout<kTransposed>::Type> b;
        wmma::load_matrix_sync(b, right + (kTransposed ? n * kPitch<T> + k : k * kPitch<T> + n),
                               kPitch<T>);
        wmma::mma_sync(sums[half], a, b, sums[half]);
      }
    }
  }

  EAL_INLINE void write() const {
    float* to = result_tile() + warp_index() * kSlab;
    wmma::store_matrix_sync(to, sums[0], kResultPitch<T>, wmma::mem_row_major);
    wmma::store_matrix_sync(to + 16, sums[1], kResultPitch<T>, wmma::mem_row_major);
  }
};
#endif

template <class T> EAL_INLINE void publish(const Product<T>& product) {
  static_assert(kRows * kResultPitch<T> * sizeof(float) <= sizeof(right_bytes));
  __syncthreads();  // other warps may still be reading the right tile
  product.write();
  __syncthreads();
}

// A list of up to 32 rows of a view, held by each warp with one entry in each lane. So looking them
// up costs a thread one load of a mask or an index. Every lane must take part in `at`.
struct RowList {
  int mine;
  EAL_INLINE int at(int index) const { return __shfl_sync(kAllLanes, mine, index); }
};

// Lists row_of(first), row_of(first + 1) and so on, up to `end`.
template <class RowOf> EAL_INLINE RowList list_rows(int first, int end, RowOf row_of) {
  const int index = first + lane_index();
  return {index < end ? row_of(index) : kNoRow};
}

// The places in a view of a thread's share of a tile.
template <class T, int kTileRows> struct Share {
  static constexpr int kPasses = kTileRows / kPassRows;
  Place places[kPasses];

  EAL_INLINE Share(const View& view, int sentence, int first_slab, RowList rows) {
    const Place column = locate(view, sentence, first_slab * kSlab + pass_column<T>());
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      places[pass] = in_row(view, column, rows.at(pass_row<T>(pass)));
    }
  }
};

// A thread's share of a tile, on its way from a view of dtype V. Loading and placing are two steps,
// so that all loads are under way before the first is awaited.
template <class T, class V, int kTileRows> struct Staged {
  static constexpr int kPasses = Share<T, kTileRows>::kPasses;
  Pack<V> packs[kPasses];

  EAL_INLINE Staged(const View& view, int sentence, int first_slab, RowList rows) {
    load(view, Share<T, kTileRows>(view, sentence, first_slab, rows).places, packs);
  }

  EAL_INLINE void place(T* tile) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      Pack<T>& to = pack_at(tile + pass_row<T>(pass) * kPitch<T> + pass_column<T>());
      if constexpr (sizeof(V) == sizeof(T)) {
        to = packs[pass];
      } else {
        to = encode<T>(decode(packs[pass]));
      }
    }
  }
};

}  // namespace
