// What the kernels of both passes know of a call, and which part of it a block takes.
#pragma once

#include "rows.cuh"

namespace {

struct Problem {
  int batch, sources, targets;
  int busy_tiles;     // of slots: those that a sample of the expected size reaches
  bool by_head;       // max or min pooling
  float sign;         // -1 for min pooling, which is the negated max of the negated logits
  float scale;        // of the logits; for mean pooling, divided by the number of heads
  float gamma, keep;  // keep = 1 - gamma
  View query, key, target;
  eal_mask target_mask;
  float* weights;
  int16_t* winners;
  int32_t* rows;

  EAL_INLINE int target_row(int sentence, int n) const {
    return mask_byte(target_mask, sentence, n) ? n : kNoRow;
  }

  // Where a slot's row starts in `weights`, `winners` and the gradient of the logits.
  EAL_INLINE int64_t pairs_of(int sentence, int slot) const {
    return (int64_t(sentence) * sources + slot) * targets;
  }

  EAL_INLINE int32_t* rows_of(int sentence) const {
    return rows + int64_t(sentence) * (sources + 1);
  }
};

__host__ __device__ constexpr int tiles_of(int size, int tile) { return (size + tile - 1) / tile; }

// The grid has one axis, since the other two end at 65,535.
struct Task {
  int sentence, first_row, role;
};

EAL_INLINE Task target_task(const Problem& p) {
  const int tiles = tiles_of(p.targets, kRows), rest = blockIdx.x / p.batch;
  return {int(blockIdx.x % p.batch), rest % tiles * kRows, rest / tiles};
}

// On the source side, each 16 slots have two blocks, so that plain copies wait for no product.
enum SourceRole { kMultiply, kCopy, kSourceRoles };

// Blocks tend to start in the order of their numbers, so the longest work comes first: the busy
// tiles' products, then all copies, then the other tiles' products, which mostly find no row.
// With a return for each of the three, nvcc 12.9 spills in `copy_row`.
EAL_INLINE Task source_task(const Problem& p) {
  const int tiles = tiles_of(p.sources, kRows), turn = blockIdx.x / p.batch;
  const bool copies = turn >= p.busy_tiles && turn < p.busy_tiles + tiles;
  const int tile = turn - (copies ? p.busy_tiles : turn < p.busy_tiles ? 0 : tiles);
  return {int(blockIdx.x % p.batch), tile * kRows, copies ? kCopy : kMultiply};
}

}  // namespace
