// The three things that a block does with 16 rows: dot products, weighted sums and copies.
// All threads of the block must join in the first two. A `row_of` maps an index to a row or kNoRow.
#pragma once

#include "tiles.cuh"

namespace {

// A block holds 16 x 32 pairs of rows. A thread has these many, all in its team's row.
template <class T> constexpr int kPairs = kDepth / kTeam<T>;
template <class T> EAL_INLINE int pair_column(int pair) { return pair * kTeam<T> + team_lane<T>(); }

constexpr int kAllHeads = -1;

// A number for a pair of rows, and the head that it comes from or applies to.
struct Pair {
  float value;
  int head;
};

// For i < rows and j < count, calls emit(j, pair, real) in the team of row i. The pair holds the
// largest over heads (unless by_head, the sum) of scale * a[a_rows[i]] . b[b_row_of(j)], and `real`
// says whether that row of b exists. Both views have dtype V.
template <class T, class V, class RowOf, class Emit>
EAL_INLINE void dot_rows(int sentence, const View& a, int rows, RowList a_rows, const View& b,
                         int count, RowOf b_row_of, bool by_head, float scale, Emit emit) {
  const int slabs_per_sum = by_head ? a.slabs_per_head : a.slabs;
  for (int first = 0; first < count; first += kDepth) {
    const RowList b_rows = list_rows(first, count, b_row_of);
    float sums[kPairs<T>] = {};
    Pair best[kPairs<T>] = {};
    int head = 0, summed = 0;
    for (int first_slab = 0; first_slab < a.slabs; first_slab += kWarps<T>) {
      const int slabs = min(a.slabs - first_slab, kWarps<T>);
      const Staged<T, V, kRows> left(a, sentence, first_slab, a_rows);
      const Staged<T, V, kDepth> right(b, sentence, first_slab, b_rows);
      __syncthreads();  // the last result may still be in use
      left.place(left_tile<T>());
      right.place(right_tile<T>());
      __syncthreads();
      Product<T> product;
      if (warp_index() < slabs) product.template add<true>(rows);
      publish(product);

      const float* result = result_tile() + team_row<T>() * kResultPitch<T>;
#pragma unroll 1
      for (int slab = 0; slab < slabs; ++slab) {
#pragma unroll
        for (int i = 0; i < kPairs<T>; ++i) sums[i] += result[slab * kSlab + pair_column<T>(i)];
        if (++summed < slabs_per_sum) continue;
#pragma unroll
        for (int i = 0; i < kPairs<T>; ++i) {
          const float value = sums[i] * scale;
          // As in torch.max, the first of equals wins and NaN beats any number.
          if (head == 0 || value > best[i].value || value != value) best[i] = {value, head};
          sums[i] = 0.0f;
        }
        ++head;
        summed = 0;
      }
    }
#pragma unroll
    for (int i = 0; i < kPairs<T>; ++i) {
      const int j = first + pair_column<T>(i);
      const bool real = b_rows.at(pair_column<T>(i)) != kNoRow;
      if (team_row<T>() < rows && j < count) emit(j, best[i], real);
    }
  }
}

// In the team of each row below `rows`, sums weight_of(j) * values[row_of(j)] over j < count, in
// one tile of columns. A weight that names a head counts only in that head's columns.
// `store_sums` takes the result.
template <class T, class V, class RowOf, class WeightOf>
EAL_INLINE void sum_rows(int sentence, const View& values, int first_slab, int count, RowOf row_of,
                         int rows, WeightOf weight_of) {
  Product<T> product;
  for (int first = 0; first < count; first += kDepth) {
    const RowList listed = list_rows(first, count, row_of);
    const Staged<T, V, kDepth> right(values, sentence, first_slab, listed);
    Pair weights[kPairs<T>];
#pragma unroll
    for (int i = 0; i < kPairs<T>; ++i) {
      const int j = first + pair_column<T>(i);
      const bool exists = team_row<T>() < rows && j < count;
      weights[i] = exists ? weight_of(j) : Pair{0.0f, kAllHeads};
    }
    __syncthreads();  // the last tiles or result may still be in use
    right.place(right_tile<T>());
#pragma unroll
    for (int i = 0; i < kPairs<T>; ++i) {
      T* left = left_tile<T>() + team_row<T>() * kPitch<T> + pair_column<T>(i);
      const T weight = T(weights[i].value), zero = T(0.0f);
      const int start = weights[i].head * values.slabs_per_head - first_slab;
#pragma unroll
      for (int slab = 0; slab < kWarps<T>; ++slab) {
        const bool in_head = slab >= start && slab < start + values.slabs_per_head;
        left[slab * kSlab] = weights[i].head == kAllHeads || in_head ? weight : zero;
      }
    }
    __syncthreads();
    if (first_slab + warp_index() < values.slabs) product.template add<false>(rows);
  }
  publish(product);
}

// Writes finish(pass, sums) to the listed rows of a view, for each of the thread's packs of sums.
template <class T, class Finish>
EAL_INLINE void store_sums(int sentence, const View& to, int first_slab, RowList rows,
                           Finish finish) {
  const Share<T, kRows> share(to, sentence, first_slab, rows);
#pragma unroll
  for (int pass = 0; pass < share.kPasses; ++pass) {
    if (share.places[pass].count <= 0) continue;
    float* sums = result_tile() + pass_row<T>(pass) * kResultPitch<T> + pass_column<T>();
    store(to, share.places[pass], finish(pass, decode(pack_at(sums))));
  }
}

// A team copies one row of embeddings, through change(vector).
template <class T, class E, class Change>
EAL_INLINE void copy_row(int sentence, int row, const View& from, const View& to, Change change) {
  constexpr int kInFlight = 32 / kVector<E>, kStep = kTeam<T> * kVector<E>;
  const auto place = [&](const View& view, int column) {
    const Place start = in_row(view, locate(view, sentence, 0), row);
    return Place{start.address + column * view.element_bytes, view.head_width - column};
  };
  const int width = from.head_width;
  for (int first = team_lane<T>() * kVector<E>; first < width; first += kInFlight * kStep) {
    Place places[kInFlight];
    Vector<E> vectors[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) places[i] = place(from, first + i * kStep);
    load(from, places, vectors);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) store(to, place(to, first + i * kStep), change(vectors[i]));
  }
}

}  // namespace
