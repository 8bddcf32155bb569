// The backward pass, in two launches. Each output element has one writer, which sums in a fixed
// order, so there are no atomics and results repeat bit for bit.
#include "launch.cuh"

namespace {

struct Backward {
  Problem problem;
  View grad, grad_query, grad_key, grad_source, grad_target;  // data is null where not wanted
  float* grad_logits;

  EAL_INLINE Pair grad_logit(int64_t pair) const {
    return {grad_logits[pair], problem.by_head ? problem.winners[pair] : kAllHeads};
  }
};

// The gradient of the source, and the zeros in that of the keys.
template <class T, class E> EAL_INLINE void copy_gradients(const Backward& b, Task task) {
  const Problem& p = b.problem;
  const int slot = task.first_row + team_row<T>();
  if (slot >= p.sources) return;
  const int row = p.rows_of(task.sentence)[slot];
  const bool sampled = slot < p.rows_of(task.sentence)[p.sources];
  if (b.grad_key.data && !sampled) {
    team_for<T>(b.grad_key.slabs * (kSlab / kVector<T>), [&](int vector) {
      const Place column = locate(b.grad_key, task.sentence, vector * kVector<T>);
      store(b.grad_key, in_row(b.grad_key, column, row), Vector<T>{});
    });
  }
  if (!b.grad_source.data) return;
  copy_row<T, E>(task.sentence, row, b.grad, b.grad_source, [&](Vector<E> vector) {
    return sampled ? encode<E>(decode(vector), p.keep) : vector;
  });
}

// In place. A thread touches only the values that it wrote itself, so no barrier comes first.
template <class T> EAL_INLINE void softmax_backward(float* grad, const float* weights, int count) {
  float mean = 0.0f;
  team_for<T>(count, [&](int n) { mean += weights[n] * grad[n]; });
  mean = team_sum<T>(mean);
  team_for<T>(count, [&](int n) { grad[n] = weights[n] * (grad[n] - mean); });
}

// The gradients of the sampled logits and keys. The logits' scale is applied after the product,
// in fp32, so that it pushes nothing below fp16's range.
template <class T, class E> EAL_INLINE void differentiate_sampled(const Backward& b, Task task) {
  const Problem& p = b.problem;
  const int sentence = task.sentence;
  const int32_t* slot_rows = p.rows_of(sentence);
  const int rows = min(slot_rows[p.sources] - task.first_row, kRows);
  if (rows <= 0 || !b.grad_logits) return;
  const RowList sampled = list_rows(0, rows, [&](int i) { return slot_rows[task.first_row + i]; });
  const auto target_row = [&](int n) { return p.target_row(sentence, n); };

  const int64_t pairs = p.pairs_of(sentence, task.first_row + team_row<T>());
  dot_rows<T, E>(sentence, b.grad, rows, sampled, p.target, p.targets, target_row, false, p.gamma,
                 [&](int n, Pair dot, bool) { b.grad_logits[pairs + n] = dot.value; });
  softmax_backward<T>(b.grad_logits + pairs, p.weights + pairs,
                      team_row<T>() < rows ? p.targets : 0);

  if (!b.grad_key.data) return;
  for (int first_slab = 0; first_slab < p.query.slabs; first_slab += kWarps<T>) {
    sum_rows<T, T>(sentence, p.query, first_slab, p.targets, target_row, rows,
                   [&](int n) { return b.grad_logit(pairs + n); });
    store_sums<T>(sentence, b.grad_key, first_slab, sampled,
                  [&](int, const Floats& sums) { return encode<T>(sums, p.scale); });
  }
}

template <class T, class E>
__global__ void __launch_bounds__(kThreads<T>, 2) source_side_kernel(const Backward b) {
  const Task task = source_task(b.problem);
  if (task.role == kCopy) {
    copy_gradients<T, E>(b, task);
  } else {
    differentiate_sampled<T, E>(b, task);
  }
}

// The target side sums over a sentence's sampled rows, of which there are about six. That is too
// few to pay for staging tiles, so the values go straight to registers and meet plain FMAs. A block
// takes 16 target positions and 512 columns, and 8 slots at a time: one weight for each thread.
constexpr int kSumColumns = 512, kSumSlots = 8, kSumThreads = kSumSlots * kRows;
__shared__ __align__(16) float sum_weights[kSumThreads];
__shared__ __align__(16) int sum_heads[kSumThreads];

__host__ __device__ int column_tiles(const View& view) {
  return view.data ? tiles_of(view.slabs, kSumColumns / kSlab) : 0;
}

// Writes factor * the sum over the sampled rows of weight_of(pair) * values[row]. With kHeads, a
// weight that names a head counts only in that head's columns.
template <class V, bool kHeads, class WeightOf>
EAL_INLINE void sum_over_sample(const Problem& p, Task task, int tile, const View& values,
                                WeightOf weight_of, float factor, const View& to) {
  // A thread has one vector of columns, at kPositions of the block's positions.
  constexpr int kAcross = kSumColumns / kVector<V>, kPositions = kRows * kAcross / kSumThreads;
  const int column = tile * kSumColumns + threadIdx.x % kAcross * kVector<V>;
  const int first_position = threadIdx.x / kAcross * kPositions;
  const int head = p.by_head ? column / kSlab / values.slabs_per_head : kAllHeads;
  const int sentence = task.sentence, end = min(task.first_row + kRows, p.targets);
  const Place from = locate(values, sentence, column);

  // None of these three loads waits for another.
  const int32_t* slot_rows = p.rows_of(sentence);
  const auto list_slots = [&](int first) {
    return list_rows(first, min(first + kSumSlots, p.sources), [&](int s) { return slot_rows[s]; });
  };
  RowList listed = list_slots(0);
  const int count = slot_rows[p.sources];
  const RowList targets =
      list_rows(task.first_row, end, [&](int n) { return p.target_row(sentence, n); });
  const unsigned real = __ballot_sync(kAllLanes, targets.mine != kNoRow) >> first_position;

  FloatsOf<kVector<V>> sums[kPositions] = {};
#pragma unroll 1
  for (int first = 0; first < count; first += kSumSlots) {
    Place places[kSumSlots];
    Vector<V> vectors[kSumSlots];
#pragma unroll
    for (int s = 0; s < kSumSlots; ++s) {
      const int row = listed.at(s);
      places[s] = in_row(values, from, first + s < count ? row : kNoRow);
    }
    load(values, places, vectors);
    if (first + kSumSlots < count) listed = list_slots(first + kSumSlots);
    const int slot = first + threadIdx.x / kRows, n = task.first_row + threadIdx.x % kRows;
    const Pair pair = slot < count && n < end ? weight_of(p.pairs_of(sentence, slot) + n) : Pair{};
    __syncthreads();  // the last weights may still be in use
    sum_weights[threadIdx.x] = pair.value;
    if (kHeads) sum_heads[threadIdx.x] = pair.head;
    __syncthreads();
#pragma unroll
    for (int s = 0; s < kSumSlots; ++s) {
      if (first + s >= count || from.count <= 0) break;
      const auto row = decode(vectors[s]);
#pragma unroll
      for (int i = 0; i < kPositions; ++i) {
        const int index = s * kRows + first_position + i;
        const float weight = !kHeads || sum_heads[index] == head ? sum_weights[index] : 0.0f;
#pragma unroll
        for (int c = 0; c < kVector<V>; ++c) sums[i].at[c] += weight * row.at[c];
      }
    }
  }

  const Place result = locate(to, sentence, column);
#pragma unroll
  for (int i = 0; i < kPositions; ++i) {
    const int n = task.first_row + first_position + i;
    // A weight of 0 would not keep an infinite value out of the padding.
    const Vector<V> vector = real >> i & 1 ? encode<V>(sums[i], factor) : Vector<V>{};
    store(to, in_row(to, result, n < end ? n : kNoRow), vector);
  }
}

// A block's role is its tile of columns: first those of the queries, then those of the targets.
// No number of blocks is asked for: a thread's 64 sums spill if it has only 128 registers.
template <class T, class E>
__global__ void __launch_bounds__(kSumThreads) target_side_kernel(const Backward b) {
  const Problem& p = b.problem;
  const Task task = target_task(p);
  const int query_tiles = column_tiles(b.grad_query);
  if (task.role < query_tiles) {
    const auto grad_logit = [&](int64_t pair) { return b.grad_logit(pair); };
    sum_over_sample<T, true>(p, task, task.role, p.key, grad_logit, p.scale, b.grad_query);
  } else {
    const auto weight = [&](int64_t pair) { return Pair{p.weights[pair], kAllHeads}; };
    const int tile = task.role - query_tiles;
    sum_over_sample<E, false>(p, task, tile, b.grad, weight, p.gamma, b.grad_target);
  }
}

}  // namespace

const char* eal_backward(const eal_backward_call* call, int64_t size, void* stream) {
  if (size != sizeof(*call)) return kStale;
  const eal_problem& p = call->problem;
  if (const char* error = check(p, call->grad)) return error;
  const Problem problem = make_problem(p);
  const View grad = embeddings_view(p, p.sources, call->grad);
  const Backward b = {problem,
                      grad,
                      output_view(p, p.targets, problem.query, p.dtype, call->grad_query),
                      output_view(p, p.sources, problem.key, p.dtype, call->grad_key),
                      output_view(p, p.sources, grad, p.target.dtype, call->grad_source),
                      output_view(p, p.targets, problem.target, p.target.dtype, call->grad_target),
                      call->grad_logits};
  return with_dtypes(p, [&](auto query_type, auto embedding_type) {
    using T = decltype(query_type);
    using E = decltype(embedding_type);
    const char* error = nullptr;
    if (b.grad_logits || b.grad_source.data) {
      error = launch(source_side_kernel<T, E>, b, problem.sources, kSourceRoles, kThreads<T>,
                     stream);
    }
    const int roles = column_tiles(b.grad_query) + column_tiles(b.grad_target);
    if (error || roles == 0) return error;
    return launch(target_side_kernel<T, E>, b, problem.targets, roles, kSumThreads, stream);
  });
}
