// Runs a grid one block at a time, with a fiber for each thread.
//
// No sanitizer instruments this file. So ThreadSanitizer sees only the order that __syncthreads
// gives: a switch of fibers, a shuffle or a wmma call hides no race.
#include <cuda_runtime.h>
#include <mma.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#ifdef WITH_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#else
#define __tsan_create_fiber(flags) nullptr
#define __tsan_get_current_fiber() nullptr
#define __tsan_switch_to_fiber(fiber, flags)
#define __tsan_acquire(address)
#define __tsan_release(address)
#endif

dim3 threadIdx, blockIdx;
// The linker marks the ends of the section and of the whole library.
extern "C" char __start_shared_memory[], __stop_shared_memory[];
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

namespace emulation {

State emulation_state;

namespace {

constexpr int kMaxThreads = 1024, kLanes = 32;

// Where the threads of a block or a warp wait for each other.
struct Gate {
  int waiting, line;
  unsigned openings;
  void* operands[kLanes];
};

struct Fiber {
  void* registers[5];
  void* sanitizer;
  const Gate* gate;
  unsigned openings;  // of the gate, when the fiber came to it
  bool started, done;
};

alignas(64) char stacks[kMaxThreads][64 << 10];
Fiber threads[kMaxThreads], host;
Gate block_gate, warp_gates[kMaxThreads / kLanes];
void (*kernel)();
int block_size;
bool in_kernel;
char block_start, block_end, barrier_order[2];  // addresses for ThreadSanitizer's clocks

// These builtins switch stacks with no system call, unlike swapcontext.
[[noreturn, gnu::noinline]] void jump_to(Fiber& fiber) { __builtin_longjmp(fiber.registers, 1); }
[[noreturn]] void start_fiber(int thread);

[[gnu::noinline]] void switch_fibers(Fiber& from, Fiber& to) {
  if (__builtin_setjmp(from.registers)) return;
  __tsan_switch_to_fiber(to.sanitizer, __tsan_switch_to_fiber_no_sync);
  if (to.started) jump_to(to);
  start_fiber(&to - threads);
}

// A fiber lives on from block to block, since making one is slow.
void run_fiber() {
  for (Fiber& self = threads[threadIdx.x];; switch_fibers(self, host)) {
    __tsan_acquire(&block_start);
    kernel();
    __tsan_release(&block_end);
    self.done = true;
  }
}

void start_fiber(int thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[thread];
  context.uc_stack.ss_size = sizeof(stacks[thread]);
  makecontext(&context, run_fiber, 0);
  threads[thread].started = true;
  setcontext(&context);
  fail("a fiber did not start");
}

// The last thread to come calls `combine` and opens the gate.
template <class Combine> void meet(Gate& gate, int size, int line, Combine combine) {
  if (gate.waiting > 0 && gate.line != line) fail("threads wait for each other at different lines");
  gate.line = line;
  Fiber& self = threads[threadIdx.x];
  self.gate = &gate;
  self.openings = gate.openings;
  if (++gate.waiting == size) {
    combine();
    gate.waiting = 0;
    ++gate.openings;
  }
  switch_fibers(self, host);
}

template <class T, class Combine>
void meet_warp(unsigned lanes, T& operand, int line, Combine combine) {
  if (lanes != 0xffffffffu) fail("only whole warps are emulated");
  Gate& gate = warp_gates[threadIdx.x / kLanes];
  gate.operands[threadIdx.x % kLanes] = &operand;
  meet(gate, kLanes, line, [&] { combine(reinterpret_cast<T**>(gate.operands)); });
}

void run_block() {
  // A loop, since AddressSanitizer would intercept memset and object to the gaps between arrays.
  for (char* byte = __start_shared_memory; byte < __stop_shared_memory; ++byte) *byte = -1;
  for (int thread = 0; thread < block_size; ++thread) {
    threads[thread].gate = nullptr;
    threads[thread].done = false;
  }
  __tsan_release(&block_start);
  for (int running = block_size; running > 0;) {
    bool moved = false;
    for (int turn = 0; turn < block_size; ++turn) {
      // Odd blocks run backwards, so that no result can rely on the order.
      threadIdx.x = blockIdx.x % 2 ? block_size - 1 - turn : turn;
      Fiber& fiber = threads[threadIdx.x];
      if (fiber.done || (fiber.gate && fiber.gate->openings == fiber.openings)) continue;
      if (!fiber.started) fiber.sanitizer = __tsan_create_fiber(0);
      switch_fibers(host, fiber);
      moved = true;
      running -= fiber.done;
    }
    if (!moved) fail("some threads never reach a barrier or a warp's call");
  }
  __tsan_acquire(&block_end);
}

}  // namespace

void fail(const char* reason) {
  fprintf(stderr, "emulation: block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, reason);
  abort();
}

// Stacks, shared memory and a kernel's arguments all lie inside the library.
bool is_global(const void* address) {
  return in_kernel && (address < __ehdr_start || address >= _end);
}

cudaError_t launch(void (*thread)(), dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  if (grid.y * grid.z * block.y * block.z != 1 || block.x % kLanes || shared) {
    fail("only one axis, whole warps and static shared memory are emulated");
  }
  if (emulation_state.error) return cudaError_t(emulation_state.error);
  if (grid.x < 1 || grid.x > INT32_MAX || block.x < 1 || block.x > kMaxThreads) {
    return cudaErrorInvalidConfiguration;
  }
  ++emulation_state.launches;
  emulation_state.blocks = grid.x;
  emulation_state.stream = reinterpret_cast<intptr_t>(stream);
  if (emulation_state.dry_run) return cudaSuccess;
  kernel = thread;
  block_size = block.x;
  host.started = true;
  host.sanitizer = __tsan_get_current_fiber();
  in_kernel = true;
  const int64_t blocks = grid.x - emulation_state.dropped_blocks;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block();
  in_kernel = false;
  return cudaSuccess;
}

void multiply(Operands operands, int line) {
  meet_warp(0xffffffffu, operands, line, [](Operands** lanes) {
    float a[256], b[256], sums[256];
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < kFragment; ++i) {
        a[place_of(0, lane, i)] = lanes[lane]->a[i];
        b[place_of(1, lane, i)] = lanes[lane]->b[i];
        sums[place_of(2, lane, i)] = lanes[lane]->c[i];
      }
    }
    for (int m = 0; m < 16; ++m) {
      for (int k = 0; k < 16; ++k) {
        for (int n = 0; n < 16; ++n) sums[m * 16 + n] += a[m * 16 + k] * b[k * 16 + n];
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < kFragment; ++i) lanes[lane]->d[i] = sums[place_of(2, lane, i)];
    }
  });
}

}  // namespace emulation

using namespace emulation;

void __syncthreads(int line) {
  // Two clocks in turn, or a late thread would see what an early one did after the barrier.
  [[maybe_unused]] char* order = &barrier_order[block_gate.openings % 2];
  __tsan_release(order);
  meet(block_gate, block_size, line, [] {});
  __tsan_acquire(order);
}

int __shfl_sync(unsigned lanes, int value, int from, int line) {
  struct Shuffle { int given, taken, from; } mine = {value, 0, from % kLanes};
  meet_warp(lanes, mine, line, [](Shuffle** all) {
    for (int i = 0; i < kLanes; ++i) all[i]->taken = all[all[i]->from]->given;
  });
  return mine.taken;
}

unsigned __ballot_sync(unsigned lanes, bool vote, int line) {
  unsigned mine = vote;
  meet_warp(lanes, mine, line, [](unsigned** all) {
    unsigned votes = 0;
    for (int i = 0; i < kLanes; ++i) votes |= *all[i] << i;
    for (int i = 0; i < kLanes; ++i) *all[i] = votes;
  });
  return mine;
}

// What -fsanitize=alignment calls. A GPU faults on such an access, and x86 does not.
extern "C" void __ubsan_handle_type_mismatch_v1_abort(void*, void*) { fail("misaligned address"); }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidConfiguration ? "invalid configuration argument" : "unknown";
}
