// The forward pass, in one launch: selection, pooled logits, softmax and mix.
#include "launch.cuh"

namespace {

struct Forward {
  Problem problem;
  View source, mixed;
  eal_mask source_mask;
  const float* draws;
  float ratio;
};

__shared__ int slot_rows[kRows];  // the rows in the block's slots
__shared__ int sample_size;       // of the whole sentence

struct Candidate {
  int real;
  float draw;
};

EAL_INLINE Candidate load_candidate(const Forward& f, int sentence, int row) {
  const int sources = f.problem.sources;
  Candidate candidate = {0, -INFINITY};
  if (row < sources) candidate.real = mask_byte(f.source_mask, sentence, row);
  if (row < sources && f.draws) candidate.draw = f.draws[int64_t(sentence) * sources + row];
  return candidate;
}

// Sampled rows fill the slots from the front, and the others from the back. Each block works this
// out for itself, since it costs 5 bytes a row and saves a launch.
EAL_INLINE void sort_rows(const Forward& f, Task task) {
  const Problem& p = f.problem;
  if (warp_index() == 0) {
    const int lane = lane_index();
    // The whole block waits for this warp, so the draws and both masks are under way together.
    Candidate next = load_candidate(f, task.sentence, lane);
    const auto target_row = [&](int n) { return p.target_row(task.sentence, n); };
    bool has_target = false;
    for (int first = 0; first < p.targets && !has_target; first += kWarpSize) {
      has_target = __ballot_sync(kAllLanes, list_rows(first, p.targets, target_row).mine != kNoRow);
    }
    int taken = 0;
#pragma unroll 1
    for (int first = 0; first < p.sources; first += kWarpSize) {
      const int row = first + lane;
      const bool sampled = has_target && next.real && next.draw < f.ratio;
      next = load_candidate(f, task.sentence, row + kWarpSize);
      const unsigned votes = __ballot_sync(kAllLanes, sampled);
      const int before = taken + __popc(votes & ((1u << lane) - 1));
      const int slot = (sampled ? before : p.sources - 1 - (row - before)) - task.first_row;
      if (row < p.sources && slot >= 0 && slot < kRows) slot_rows[slot] = row;
      taken += __popc(votes);
    }
    if (lane == 0) sample_size = taken;
  }
  __syncthreads();
}

template <class T, class E> EAL_INLINE void copy_unsampled(const Forward& f, Task task) {
  const Problem& p = f.problem;
  const int slot = task.first_row + team_row<T>();
  if (slot >= p.sources) return;
  const int row = slot_rows[team_row<T>()];
  if (team_lane<T>() == 0) {
    p.rows_of(task.sentence)[slot] = row;
    if (slot == 0) p.rows_of(task.sentence)[p.sources] = sample_size;
  }
  if (slot < sample_size) return;
  copy_row<T, E>(task.sentence, row, f.source, f.mixed, [](Vector<E> vector) { return vector; });
}

// In place. A thread touches only the logits that it wrote itself, so no barrier comes first.
template <class T> EAL_INLINE void softmax(float* logits, int count) {
  float top = -INFINITY, total = 0.0f;
  team_for<T>(count, [&](int n) { top = fmaxf(top, logits[n]); });
  top = team_reduce<T>(top, [](float a, float b) { return fmaxf(a, b); });
  team_for<T>(count, [&](int n) { total += expf(logits[n] - top); });
  const float inverse = 1.0f / team_sum<T>(total);
  team_for<T>(count, [&](int n) { logits[n] = expf(logits[n] - top) * inverse; });
}

template <class T, class E> EAL_INLINE void mix_sampled(const Forward& f, Task task) {
  const Problem& p = f.problem;
  const int sentence = task.sentence, rows = min(sample_size - task.first_row, kRows);
  if (rows <= 0) return;
  const RowList sampled = list_rows(0, rows, [](int i) { return slot_rows[i]; });
  const auto target_row = [&](int n) { return p.target_row(sentence, n); };

  // The logits pass through global memory, which holds any N and must get the weights anyway.
  const int64_t pairs = p.pairs_of(sentence, task.first_row + team_row<T>());
  dot_rows<T, T>(sentence, p.key, rows, sampled, p.query, p.targets, target_row, p.by_head,
                 p.sign * p.scale, [&](int n, Pair logit, bool real) {
                   p.weights[pairs + n] = real ? p.sign * logit.value : -INFINITY;
                   if (p.by_head) p.winners[pairs + n] = logit.head;
                 });
  softmax<T>(p.weights + pairs, team_row<T>() < rows ? p.targets : 0);

  for (int first_slab = 0; first_slab < p.target.slabs; first_slab += kWarps<T>) {
    const Staged<T, E, kRows> source(f.source, sentence, first_slab, sampled);
    sum_rows<T, E>(sentence, p.target, first_slab, p.targets, target_row, rows,
                   [&](int n) { return Pair{p.weights[pairs + n], kAllHeads}; });
    store_sums<T>(sentence, f.mixed, first_slab, sampled, [&](int pass, const Floats& aligned) {
      const Floats original = decode(source.packs[pass]);
      return join<E>([&](int i) { return E(p.keep * original.at[i] + p.gamma * aligned.at[i]); });
    });
  }
}

template <class T, class E>
__global__ void __launch_bounds__(kThreads<T>, 2) forward_kernel(const Forward f) {
  const Task task = source_task(f.problem);
  sort_rows(f, task);
  if (task.role == kCopy) {
    copy_unsampled<T, E>(f, task);
  } else {
    mix_sampled<T, E>(f, task);
  }
}

}  // namespace

const char* eal_forward(const eal_forward_call* call, int64_t size, void* stream) {
  if (size != sizeof(*call)) return kStale;
  const eal_problem& p = call->problem;
  if (const char* error = check(p, call->source)) return error;
  const View source = embeddings_view(p, p.sources, call->source);
  const View mixed = output_view(p, p.sources, source, call->source.dtype, call->mixed);
  const Forward f = {make_problem(p), source, mixed, call->source_mask, call->draws,
                     float(p.ratio)};
  return with_dtypes(p, [&](auto query_type, auto embedding_type) {
    using T = decltype(query_type);
    using E = decltype(embedding_type);
    return launch(forward_kernel<T, E>, f, f.problem.sources, kSourceRoles, kThreads<T>, stream);
  });
}

const char* eal_probe() {
  cudaFuncAttributes attributes;
  return message(cudaFuncGetAttributes(&attributes, forward_kernel<float, float>));
}
