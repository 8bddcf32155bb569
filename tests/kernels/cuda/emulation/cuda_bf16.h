// bfloat16, rounded to nearest even.
#pragma once

#include <cuda_runtime.h>

struct __nv_bfloat16 {
  uint16_t bits;

  __nv_bfloat16() = default;

  explicit __nv_bfloat16(float value) {
    const uint32_t raw = __float_as_uint(value);
    bits = value != value ? 0x7fff : (raw + 0x7fff + (raw >> 16 & 1)) >> 16;
  }

  explicit operator float() const { return __uint_as_float(uint32_t(bits) << 16); }
};

inline uint16_t __bfloat16_as_ushort(__nv_bfloat16 value) { return value.bits; }
inline __nv_bfloat16 __ushort_as_bfloat16(uint16_t bits) {
  return __builtin_bit_cast(__nv_bfloat16, bits);
}
