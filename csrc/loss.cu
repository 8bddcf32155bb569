// The loss's row kernel. A block takes one token: its row of logits in each pass. One sweep finds
// the softmax and the losses, and a second turns the logits into their gradient in place.
#include "launch.cuh"

namespace {

constexpr int kLossThreads = 512, kLossWarps = kLossThreads / kWarpSize;
constexpr float kLowest = -3.0e38f;  // not -inf, since a thread that has seen no entry subtracts it
constexpr int kStray = -1;           // any label outside the vocabulary

template <int kPasses> constexpr int kTerms = 2 * kPasses - 1;

struct Loss {
  void* logits;
  const int64_t* labels;
  float* terms;
  const float* factors;
  int64_t pitch, ignore_index, token_stride, term_stride;
  int entries;
  float on_label, on_each, half_kl, softcap, inverse_softcap;
};

template <class T> using Values = FloatsOf<kVector<T>>;

EAL_INLINE float capped(const Loss& l, float logit) {
  return l.softcap * tanhf(logit * l.inverse_softcap);
}

template <class T> EAL_INLINE Values<T> load_logits(const Loss& l, T* from) {
  const Vector<T> vector = pack_at<T, kVector<T>>(from);
  Values<T> values = decode(vector);
  if (l.softcap > 0.0f) {
#pragma unroll
    for (int i = 0; i < kVector<T>; ++i) values.at[i] = capped(l, values.at[i]);
  }
  return values;
}

template <class T> EAL_INLINE void store_vector(T* to, const Values<T>& values) {
  pack_at<T, kVector<T>>(to) = encode<T>(values);
}

// expf takes twice the instructions, which would outlast a V100's memory.
EAL_INLINE float fast_exp(float value) { return exp2f(value * 1.4426950408889634f); }

// A word that a logit of -inf bans has no probability, and must not make a sum NaN.
EAL_INLINE float gap_between(float logit, float other) {
  const float gap = logit - other;
  return fabsf(gap) < INFINITY ? gap : 0.0f;
}

// What a thread, a warp or a block has seen of one pass.
struct Sums {
  float top;    // the largest logit
  float total;  // of exp(logit - top)
  float gaps;   // of exp(logit - top) * (logit - the other pass's)
  float logits;
};

EAL_INLINE Sums rebased(const Sums& sums, float top) {
  const float shrink = fast_exp(sums.top - top);
  return {top, sums.total * shrink, sums.gaps * shrink, sums.logits};
}

// Adds a vector's first `count` entries.
template <class T, bool kPaired>
EAL_INLINE void add_vector(Sums& sums, const Values<T>& logits, const Values<T>& other, int count) {
  float top = sums.top;
#pragma unroll
  for (int i = 0; i < kVector<T>; ++i) {
    if (i < count) top = fmaxf(top, logits.at[i]);
  }
  sums = rebased(sums, top);
#pragma unroll
  for (int i = 0; i < kVector<T>; ++i) {
    if (i >= count) continue;
    const float weight = fast_exp(logits.at[i] - top);
    sums.total += weight;
    sums.logits += logits.at[i];
    if (kPaired) sums.gaps += weight * gap_between(logits.at[i], other.at[i]);
  }
}

// Every lane gets the same result, bit for bit.
EAL_INLINE Sums over_warp(Sums sums) {
  float top = sums.top;
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, distance));
  }
  sums = rebased(sums, top);
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    sums.total += __shfl_xor_sync(kAllLanes, sums.total, distance);
    sums.gaps += __shfl_xor_sync(kAllLanes, sums.gaps, distance);
    sums.logits += __shfl_xor_sync(kAllLanes, sums.logits, distance);
  }
  return sums;
}

// What the first sweep finds of one pass.
struct Summary {
  float top, total, mean_gap, loss;
};

__shared__ Sums warp_sums[2][kLossWarps];
__shared__ Summary summaries[2];
__shared__ int64_t block_label;
__shared__ float block_factors[kTerms<2>];

// Warp 0 leaves the result in `summaries`.
template <class T, int kPasses>
EAL_INLINE void sweep(const Loss& l, T* rows, int label) {
  Sums sums[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) sums[pass] = {kLowest, 0.0f, 0.0f, 0.0f};
  const auto add_column = [&](int column, int count) {
    Values<T> values[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      values[pass] = load_logits(l, rows + pass * l.pitch + column);
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      add_vector<T, kPasses == 2>(sums[pass], values[pass], values[kPasses - 1 - pass], count);
    }
  };
  // Only a row's last vector can be ragged, so the loop is spared the test for each entry.
  int column = threadIdx.x * kVector<T>;
  for (; column + kVector<T> <= l.entries; column += kLossThreads * kVector<T>) {
    add_column(column, kVector<T>);
  }
  if (column < l.entries) add_column(column, l.entries - column);

#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const Sums of_warp = over_warp(sums[pass]);
    if (lane_index() == 0) warp_sums[pass][warp_index()] = of_warp;
  }
  __syncthreads();
  if (warp_index() > 0) return;
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    Sums mine = {kLowest, 0.0f, 0.0f, 0.0f};
    if (lane_index() < kLossWarps) mine = warp_sums[pass][lane_index()];
    const Sums all = over_warp(mine);
    if (lane_index() > 0) continue;
    float right = label == kStray ? 0.0f : float(rows[pass * l.pitch + label]);
    if (l.softcap > 0.0f) right = capped(l, right);
    // With no smoothing, a logit of -inf must not give NaN.
    const float expected = l.on_label * right + (l.on_each > 0.0f ? l.on_each * all.logits : 0.0f);
    const float total = label == kStray ? NAN : all.total;  // which reaches every result
    summaries[pass] = {all.top, total, all.gaps / total, logf(total) + (all.top - expected)};
  }
}

template <class T, int kPasses>
EAL_INLINE void write_gradient(const Loss& l, T* rows, int label) {
  float top[kPasses], inverse[kPasses], mean_gap[kPasses], factor[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    top[pass] = summaries[pass].top;
    inverse[pass] = 1.0f / summaries[pass].total;
    mean_gap[pass] = summaries[pass].mean_gap;
    factor[pass] = block_factors[pass];
  }
  const float pull = l.half_kl * block_factors[kTerms<kPasses> - 1];
  // From the row's end, since what the first sweep read last is likeliest to be in the cache.
  const int last = (l.entries - 1) / kVector<T> - int(threadIdx.x);
  for (int column = last * kVector<T>; column >= 0; column -= kLossThreads * kVector<T>) {
    Values<T> logits[kPasses], gradients[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      logits[pass] = load_logits(l, rows + pass * l.pitch + column);
    }
#pragma unroll
    for (int i = 0; i < kVector<T>; ++i) {
      const float wanted = column + i == label ? l.on_label + l.on_each : l.on_each;
      float p[kPasses];
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        p[pass] = fast_exp(logits[pass].at[i] - top[pass]) * inverse[pass];
      }
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const int other = kPasses - 1 - pass;
        float gradient = factor[pass] * (p[pass] - wanted);
        if (kPasses == 2) {
          const float gap = gap_between(logits[pass].at[i], logits[other].at[i]);
          gradient += pull * ((p[pass] - p[other]) + p[pass] * (gap - mean_gap[pass]));
        }
        if (l.softcap > 0.0f) {
          const float tanh = logits[pass].at[i] * l.inverse_softcap;
          gradient *= 1.0f - tanh * tanh;
        }
        gradients[pass].at[i] = gradient;
      }
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      store_vector(rows + pass * l.pitch + column, gradients[pass]);
    }
  }
}

template <class T, int kPasses>
__global__ void __launch_bounds__(kLossThreads, 2) loss_kernel(const Loss l) {
  T* rows = static_cast<T*>(l.logits) + int64_t(blockIdx.x) * kPasses * l.pitch;
  if (threadIdx.x == 0) block_label = l.labels[blockIdx.x];
  if (threadIdx.x < kPasses) summaries[threadIdx.x] = {};
  if (threadIdx.x < kTerms<kPasses> && l.factors) {
    const float* factors = l.factors + blockIdx.x * l.token_stride;
    block_factors[threadIdx.x] = factors[threadIdx.x * l.term_stride];
  }
  __syncthreads();
  const bool real = block_label != l.ignore_index;
  const int label = block_label >= 0 && block_label < l.entries ? int(block_label) : kStray;
  if (real) sweep<T, kPasses>(l, rows, label);
  __syncthreads();  // which also keeps the label's logit until it has been read
  float* terms = l.terms + int64_t(blockIdx.x) * kTerms<kPasses>;
  if (threadIdx.x < kPasses) terms[threadIdx.x] = summaries[threadIdx.x].loss;
  if (kPasses == 2 && threadIdx.x == 2) {
    terms[2] = (summaries[0].mean_gap + summaries[1].mean_gap) / 2.0f;
  }
  if (!l.factors) return;
  if (real) return write_gradient<T, kPasses>(l, rows, label);
  for (int column = threadIdx.x * kVector<T>; column < l.entries;
       column += kLossThreads * kVector<T>) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) store_vector(rows + pass * l.pitch + column, {});
  }
}

}  // namespace

const char* eal_loss_rows(const eal_loss_call* call, int64_t size, void* stream) {
  if (size != sizeof(*call)) return kStale;
  const eal_loss_call& c = *call;
  for (const int64_t count : {c.tokens, c.entries}) {
    if (count < 1 || count > 1 << 30) return "every size must be from 1 to 2^30";
  }
  if (c.passes != 1 && c.passes != 2) return "there must be one pass or two";
  if (reinterpret_cast<uintptr_t>(c.logits) % 16 || c.pitch % 8 || c.pitch < c.entries) {
    return "each row of logits must have whole vectors, and start on 16 bytes";
  }
  Loss l = {c.logits, c.labels, c.terms, c.factors,
            c.pitch, c.ignore_index, c.factor_strides[0], c.factor_strides[1], int(c.entries),
            float(c.on_label), float(c.on_each), float(c.half_kl),
            float(c.softcap), c.softcap > 0.0 ? float(1.0 / c.softcap) : 0.0f};
  const auto run = [&](auto type) {
    using T = decltype(type);
    void (*kernel)(Loss) = c.passes == 1 ? loss_kernel<T, 1> : loss_kernel<T, 2>;
    void* pointers[] = {&l};
    return message(cudaLaunchKernel(kernel, dim3(unsigned(c.tokens)), dim3(kLossThreads), pointers,
                                    0, static_cast<cudaStream_t>(stream)));
  };
  if (c.dtype == EAL_FLOAT32) return run(float());
  if (c.dtype == EAL_FLOAT16) return run(__half());
  if (c.dtype == EAL_BFLOAT16) return run(__nv_bfloat16());
  return "unknown dtype";
}
