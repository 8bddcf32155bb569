// IEEE half precision in plain C++, since g++ has _Float16 on x86 only from version 12.
#pragma once

#include <cuda_runtime.h>

struct __half {
  uint16_t bits;

  __half() = default;

  explicit __half(float value) {
    const uint32_t sign = __float_as_uint(value) >> 16 & 0x8000;
    const float size = fabsf(value);
    const uint32_t raw = __float_as_uint(size);
    if (size != size) {
      bits = 0x7fff;
    } else if (size >= 65520.0f) {
      bits = sign | 0x7c00;
    } else if (size < 0x1p-14f) {
      // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition rounds.
      bits = sign | (__float_as_uint(size + 0.5f) - __float_as_uint(0.5f));
    } else {
      bits = sign | (raw - (112u << 23) + 0xfff + (raw >> 13 & 1)) >> 13;
    }
  }

  explicit operator float() const {
    const uint32_t sign = uint32_t(bits & 0x8000) << 16, rest = bits & 0x7fff;
    if (rest < 0x400) return __uint_as_float(sign | __float_as_uint(rest * 0x1p-24f));
    return __uint_as_float(sign | ((rest << 13) + ((rest >= 0x7c00 ? 224u : 112u) << 23)));
  }
};

inline __half __ushort_as_half(uint16_t bits) { return __builtin_bit_cast(__half, bits); }
inline uint16_t __half_as_ushort(__half value) { return value.bits; }
