// As much of CUDA as the kernels use, for g++. scheduler.cpp runs the threads.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time. The section lets the scheduler fill shared memory with NaN before each.
#define __shared__ __attribute__((section("shared_memory")))

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx;

inline int min(int a, int b) { return a < b ? a : b; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }

// All threads of the block or warp must meet at the same line. Only __syncthreads orders memory.
void __syncthreads(int line = __builtin_LINE());
unsigned __ballot_sync(unsigned lanes, bool vote, int line = __builtin_LINE());
int __shfl_sync(unsigned lanes, int value, int from, int line = __builtin_LINE());
inline float __shfl_xor_sync(unsigned lanes, float value, int flip, int line = __builtin_LINE()) {
  return __uint_as_float(__shfl_sync(lanes, __float_as_uint(value), threadIdx.x ^ flip, line));
}

enum cudaError_t { cudaSuccess = 0, cudaErrorInvalidConfiguration = 9 };
using cudaStream_t = struct CUstream_st*;
struct cudaFuncAttributes {};
const char* cudaGetErrorString(cudaError_t error);

namespace emulation {

// harness.py mirrors this struct.
struct State {
  int64_t launches, blocks, stream;  // the last two are of the last launch
  int64_t error;                     // set by a test: what CUDA's functions return
  int64_t dry_run;                   // set by a test: launches run no block
  int64_t dropped_blocks;            // set by a test: so many of a launch's last blocks do not run
  int64_t loaded, stored, races;     // counted by traffic.cpp
  int64_t whole_sectors;             // too: 32 bytes in a row that one thread stores
};
extern "C" __attribute__((visibility("default"))) State emulation_state;

[[noreturn]] void fail(const char* reason);
// Whether this is an access to global memory by a thread of a kernel.
bool is_global(const void* address);
cudaError_t launch(void (*thread)(), dim3 grid, dim3 block, size_t shared, cudaStream_t stream);

}  // namespace emulation

template <class Arguments>
cudaError_t cudaLaunchKernel(void (*kernel)(Arguments), dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t stream) {
  static_assert(sizeof(Arguments) <= 4096, "CUDA's limit on a kernel's arguments");
  static void (*current_kernel)(Arguments);
  static Arguments constant_memory;
  current_kernel = kernel;
  constant_memory = *static_cast<Arguments*>(arguments[0]);
  return emulation::launch([] { current_kernel(constant_memory); }, grid, block, shared, stream);
}

template <class Kernel> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel*) {
  return cudaError_t(emulation::emulation_state.error);
}
