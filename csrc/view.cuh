// Reads and writes strided tensors, a few elements at a time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "eal_kernels.h"

// Everything is inlined, so that small arrays stay in registers.
#define EAL_INLINE __device__ __forceinline__

namespace {

constexpr int kPack = 8;    // elements that a thread moves at once: 16 or 32 bytes
constexpr int kSlab = 32;   // columns that a warp multiplies at once
constexpr int kNoRow = -1;  // reads as zeros, and is not written

// A [B, rows, heads, head_width] tensor; embeddings have one head. Columns are numbered as if each
// head were padded with zeros to whole slabs, so that no slab holds parts of two heads.
struct View {
  char* data;
  int64_t sentence_bytes, row_bytes, head_bytes, element_bytes;  // strides
  int head_width, slabs_per_head, slabs;
  bool aligned;  // every pack is whole and contiguous, and starts on 16 bytes
};

// Where a pack starts, and how many of its elements exist. With a count below 1, none does.
struct Place {
  char* address;
  int count;
};

// The pack at a column of a sentence's first row.
EAL_INLINE Place locate(const View& view, int sentence, int column) {
  const unsigned padded = view.slabs_per_head * kSlab;
  const int head = view.slabs == view.slabs_per_head ? 0 : column / padded;
  const int first = column - head * padded;
  return {view.data + sentence * view.sentence_bytes + head * view.head_bytes +
              first * view.element_bytes,
          column < view.slabs * kSlab ? view.head_width - first : 0};
}

EAL_INLINE Place in_row(const View& view, Place column, int row) {
  return {column.address + row * view.row_bytes, row == kNoRow ? 0 : column.count};
}

// Elements as they lie in memory. Nothing waits for a load until its pack is decoded.
template <class T, int kSize = kPack> struct Pack {
  uint4 vectors[kSize * sizeof(T) / sizeof(uint4)];
};

// What one instruction moves. Lanes that take neighbouring vectors use all of each 32-byte sector
// that they touch, where packs of fp32 would use half of it twice.
template <class T> constexpr int kVector = sizeof(uint4) / sizeof(T);
template <class T> using Vector = Pack<T, kVector<T>>;

template <int kSize> struct FloatsOf {
  float at[kSize];
};
using Floats = FloatsOf<kPack>;

EAL_INLINE uint32_t bits_of(float value) { return __float_as_uint(value); }
EAL_INLINE uint32_t bits_of(__half value) { return __half_as_ushort(value); }
EAL_INLINE uint32_t bits_of(__nv_bfloat16 value) { return __bfloat16_as_ushort(value); }

template <class T> EAL_INLINE T from_bits(uint32_t bits) { return __uint_as_float(bits); }
template <> EAL_INLINE __half from_bits(uint32_t bits) { return __ushort_as_half(bits); }
template <> EAL_INLINE __nv_bfloat16 from_bits(uint32_t bits) { return __ushort_as_bfloat16(bits); }

// Makes a pack of element_at(0), element_at(1) and so on.
template <class T, int kSize = kPack, class ElementAt>
EAL_INLINE Pack<T, kSize> join(ElementAt element_at) {
  const auto bits = [&](int i) { return bits_of(element_at(i)); };
  if constexpr (kSize == 4) {
    return {{{bits(0), bits(1), bits(2), bits(3)}}};
  } else if constexpr (sizeof(T) == 4) {
    return {{{bits(0), bits(1), bits(2), bits(3)}, {bits(4), bits(5), bits(6), bits(7)}}};
  } else {
    const auto two = [&](int i) { return bits(i) | bits(i + 1) << 16; };
    return {{{two(0), two(2), two(4), two(6)}}};
  }
}

template <class T, int kSize> EAL_INLINE T element(const Pack<T, kSize>& pack, int index) {
  const int byte = index * sizeof(T);
  const uint4& vector = pack.vectors[byte / 16];
  const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
  return from_bits<T>(words[byte % 16 / 4] >> byte % 4 * 8);
}

template <class T, int kSize> EAL_INLINE FloatsOf<kSize> decode(const Pack<T, kSize>& pack) {
  FloatsOf<kSize> values;
#pragma unroll
  for (int i = 0; i < kSize; ++i) values.at[i] = float(element(pack, i));
  return values;
}

// Rounds factor * values to the nearest T.
template <class T, int kSize = kPack>
EAL_INLINE Pack<T, kSize> encode(const FloatsOf<kSize>& values, float factor = 1.0f) {
  return join<T, kSize>([&](int i) { return T(values.at[i] * factor); });
}

template <class T, int kSize = kPack> EAL_INLINE Pack<T, kSize>& pack_at(T* aligned) {
  return *reinterpret_cast<Pack<T, kSize>*>(aligned);
}

// With one branch around all the packs, the wide loads are issued together and overlap.
template <class T, int kSize, int kCount>
EAL_INLINE void load(const View& view, const Place (&from)[kCount],
                     Pack<T, kSize> (&packs)[kCount]) {
  if (view.aligned) {
#pragma unroll
    for (int p = 0; p < kCount; ++p) {
      packs[p] = {};
      if (from[p].count > 0) packs[p] = pack_at<T, kSize>(reinterpret_cast<T*>(from[p].address));
    }
    return;
  }
#pragma unroll
  for (int p = 0; p < kCount; ++p) {
    packs[p] = join<T, kSize>([&](int i) {
      const char* address = from[p].address + i * view.element_bytes;
      return i < from[p].count ? *reinterpret_cast<const T*>(address) : from_bits<T>(0);
    });
  }
}

// Outputs are contiguous.
template <class T, int kSize>
EAL_INLINE void store(const View& view, Place to, const Pack<T, kSize>& pack) {
  if (to.count <= 0) return;
  T* elements = reinterpret_cast<T*>(to.address);
  if (view.aligned) {
    pack_at<T, kSize>(elements) = pack;
    return;
  }
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    if (i < to.count) elements[i] = element(pack, i);
  }
}

// Not a bool, so that nothing waits for the load until the byte is tested.
EAL_INLINE int mask_byte(const eal_mask& mask, int sentence, int position) {
  return mask.data ? mask.data[sentence * mask.strides[0] + position * mask.strides[1]] : 1;
}

}  // namespace
