// Stands in for ThreadSanitizer's runtime, whose hooks the compiler calls at each load and store.
// It counts the bytes of global memory that kernels move, and finds races between blocks.
#include <cuda_runtime.h>

#include <unordered_map>

namespace {

using emulation::emulation_state;

struct Use {
  unsigned block;
  bool written, by_many_blocks;
};

void record(const void* address, size_t size, bool write) {
  if (!emulation::is_global(address)) return;
  (write ? emulation_state.stored : emulation_state.loaded) += size;
  if (write && size >= 16) {
    static const char* ends[1024];  // of each thread's last wide store
    emulation_state.whole_sectors += size > 16 || address == ends[threadIdx.x];
    ends[threadIdx.x] = static_cast<const char*>(address) + size;
  }

  static std::unordered_map<uintptr_t, Use> uses;  // in this launch, for each two bytes
  static int64_t launch;
  if (launch != emulation_state.launches) uses.clear();
  launch = emulation_state.launches;
  for (size_t byte = 0; byte < size; byte += 2) {
    const uintptr_t key = (reinterpret_cast<uintptr_t>(address) + byte) / 2;
    Use& use = uses.try_emplace(key, Use{blockIdx.x, false, false}).first->second;
    use.written |= write;
    use.by_many_blocks |= use.block != blockIdx.x;
    emulation_state.races += use.written && use.by_many_blocks;
  }
}

}  // namespace

#define HOOKS(size)                                                \
  void __tsan_read##size(void* at) { record(at, size, false); }    \
  void __tsan_write##size(void* at) { record(at, size, true); }

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* at, size_t size) { record(at, size, false); }
void __tsan_write_range(void* at, size_t size) { record(at, size, true); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
}
