// The host's side: turns the C structs into views, and launches a kernel.
#pragma once

#include <math.h>

#include <initializer_list>

#include "problem.cuh"

namespace {

constexpr const char* kStale = "the library is from another version of eal-kernels; build it again";

// `shape` is [B, rows, heads, head_width].
View make_view(void* data, int64_t dtype, const int64_t (&shape)[4], const int64_t (&strides)[4]) {
  const int64_t bytes = dtype == EAL_FLOAT32 ? 4 : 2;
  bool aligned = reinterpret_cast<uintptr_t>(data) % 16 == 0;
  aligned = aligned && strides[3] == 1 && shape[3] % kPack == 0;
  for (int axis = 0; axis < 3; ++axis) {
    aligned = aligned && (shape[axis] == 1 || strides[axis] * bytes % 16 == 0);
  }
  const int slabs_per_head = tiles_of(int(shape[3]), kSlab);
  return {static_cast<char*>(data), strides[0] * bytes, strides[1] * bytes, strides[2] * bytes,
          strides[3] * bytes, int(shape[3]), slabs_per_head, int(shape[2]) * slabs_per_head,
          aligned};
}

View embeddings_view(const eal_problem& p, int64_t rows, const eal_embeddings& tensor) {
  const auto& strides = tensor.strides;
  return make_view(tensor.data, tensor.dtype, {p.batch, rows, 1, p.width},
                   {strides[0], strides[1], 0, strides[2]});
}

// A contiguous tensor with the heads of `like`.
View output_view(const eal_problem& p, int64_t rows, const View& like, int64_t dtype, void* data) {
  const int64_t heads = like.slabs / like.slabs_per_head, width = like.head_width;
  return make_view(data, dtype, {p.batch, rows, heads, width},
                   {rows * heads * width, heads * width, width, 1});
}

// Offsets are 64-bit. Counts of rows and columns are 32-bit, with room to round them up.
const char* check(const eal_problem& p, const eal_embeddings& source_side) {
  if (source_side.dtype != p.target.dtype) return "the embeddings' dtypes differ";
  constexpr int64_t kLimit = 1 << 30;
  for (const int64_t size : {p.batch, p.sources, p.targets, p.heads, p.head_width, p.width}) {
    if (size < 1 || size > kLimit) return "every size must be from 1 to 2^30";
  }
  if (p.heads * (p.head_width + kSlab) > kLimit) return "the queries are too wide";
  if (p.pooling != EAL_MEAN && p.heads > INT16_MAX) return "at most 32,767 heads can be pooled";
  return nullptr;
}

Problem make_problem(const eal_problem& p) {
  const bool by_head = p.pooling != EAL_MEAN;
  // The mean over heads is one dot product over all of them. Where they lie end to end, they are
  // read as one wide head, which needs no padding.
  const auto end_to_end = [&](const eal_heads& tensor) {
    return tensor.strides[2] == p.head_width * tensor.strides[3];
  };
  const int64_t heads = !by_head && end_to_end(p.query) && end_to_end(p.key) ? 1 : p.heads;
  const auto heads_view = [&](int64_t rows, const eal_heads& tensor) {
    return make_view(tensor.data, p.dtype, {p.batch, rows, heads, p.heads / heads * p.head_width},
                     tensor.strides);
  };
  const int expected_sample = int(ceil(fmin(fmax(p.ratio, 0.0), 1.0) * p.sources));
  return {int(p.batch), int(p.sources), int(p.targets), tiles_of(expected_sample, kRows), by_head,
          p.pooling == EAL_MIN ? -1.0f : 1.0f, float(by_head ? p.scale : p.scale / p.heads),
          float(p.gamma), float(1.0 - p.gamma),
          heads_view(p.targets, p.query), heads_view(p.sources, p.key),
          embeddings_view(p, p.targets, p.target), p.target_mask, p.weights, p.winners, p.rows};
}

const char* message(cudaError_t error) {
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

// Starts one block for each sentence, each tile of `rows` and each role.
template <class Arguments>
const char* launch(void (*kernel)(Arguments), Arguments arguments, int rows, int roles, int threads,
                   void* stream) {
  const int64_t tiles = int64_t(arguments.problem.batch) * tiles_of(rows, kRows);
  if (tiles > INT32_MAX / roles) return "the batch needs over 2^31 - 1 blocks; split it";
  void* pointers[] = {&arguments};
  return message(cudaLaunchKernel(kernel, dim3(unsigned(tiles * roles)), dim3(threads),
                                  pointers, 0, static_cast<cudaStream_t>(stream)));
}

// Calls run with a value of the queries' C++ type, and one of the embeddings'.
template <class Run> const char* with_dtypes(const eal_problem& p, Run run) {
  const bool wide = p.target.dtype == EAL_FLOAT32;
  if (!wide && p.target.dtype != p.dtype) return "embeddings must be fp32 or of the queries' dtype";
  const auto with_queries = [&](auto type) { return wide ? run(type, float()) : run(type, type); };
  if (p.dtype == EAL_FLOAT32) return with_queries(float());
  if (p.dtype == EAL_FLOAT16) return with_queries(__half());
  if (p.dtype == EAL_BFLOAT16) return with_queries(__nv_bfloat16());
  return "unknown dtype";
}

}  // namespace
