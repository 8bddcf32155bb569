/* The C interface of the CUDA kernels. It links no torch.
 *
 * Each call launches on the calling thread's current device, does not wait, and returns NULL or a
 * static message. Strides count elements. Outputs are contiguous. No size is 0. Every field takes
 * 8 bytes, so there is no padding and Python fills a struct with one `struct.pack`.
 */
#ifndef EAL_KERNELS_H
#define EAL_KERNELS_H

#include <stdint.h>

#ifdef __cplusplus
#define EAL_API extern "C" __attribute__((visibility("default")))
#else
#define EAL_API
#endif

enum { EAL_FLOAT32, EAL_FLOAT16, EAL_BFLOAT16 };
enum { EAL_MEAN, EAL_MAX, EAL_MIN };

typedef struct {
  void* data;
  int64_t strides[4];
} eal_heads;

typedef struct {
  void* data;
  int64_t dtype;
  int64_t strides[3];
} eal_embeddings;

typedef struct {
  const uint8_t* data; /* NULL passes everything */
  int64_t strides[2];
} eal_mask;

/* What both passes are given. */
typedef struct {
  int64_t batch, sources, targets, heads, head_width, width; /* B, M, N, H, Dh, E */
  int64_t dtype;                                             /* of query and key */
  int64_t pooling;
  double ratio, gamma, scale;
  eal_heads query;       /* [B, N, H, Dh] */
  eal_heads key;         /* [B, M, H, Dh] */
  eal_embeddings target; /* [B, N, E] */
  eal_mask target_mask;  /* [B, N] */
  /* The forward pass writes these three and the backward pass reads them. A sentence's rows are
   * sorted into slots, the sampled ones first. */
  float* weights;   /* [B, M, N]: the row of A for each sampled slot */
  int16_t* winners; /* [B, M, N]: the head behind each logit; unused in mean pooling */
  int32_t* rows;    /* [B, M + 1]: the row in each slot, then the number sampled */
} eal_problem;

typedef struct {
  eal_problem problem;
  eal_embeddings source; /* [B, M, E] */
  eal_mask source_mask;  /* [B, M] */
  const float* draws;    /* [B, M] uniforms; NULL passes everything */
  void* mixed;           /* [B, M, E] in source's dtype */
} eal_forward_call;

typedef struct {
  eal_problem problem;
  eal_embeddings grad; /* [B, M, E] */
  float* grad_logits;  /* [B, M, N] scratch, needed for grad_query or grad_key */
  void *grad_query, *grad_key, *grad_source, *grad_target; /* NULL where not wanted */
} eal_backward_call;

/* A chunk of the loss. `Backend.loss_rows` in eal_kernels/backends/interface.py has the meanings. */
typedef struct {
  int64_t tokens, passes, pitch, entries; /* the pitch is a multiple of 8 */
  int64_t dtype;
  int64_t ignore_index;
  int64_t factor_strides[2];
  double on_label, on_each, half_kl;
  double softcap;        /* 0 for none */
  void* logits;          /* [tokens, passes, pitch] */
  const int64_t* labels; /* [tokens] */
  float* terms;          /* [tokens, 1] for one pass, and [tokens, 3] for two */
  const float* factors;  /* in the terms' shape; NULL leaves the logits as they are */
} eal_loss_call;

/* `size` is that of the caller's struct, so that a stale library is refused and not misread. */
EAL_API const char* eal_forward(const eal_forward_call* call, int64_t size, void* stream);
EAL_API const char* eal_backward(const eal_backward_call* call, int64_t size, void* stream);
EAL_API const char* eal_loss_rows(const eal_loss_call* call, int64_t size, void* stream);

/* Says whether the driver can load the kernels on the current device. */
EAL_API const char* eal_probe(void);

#endif
