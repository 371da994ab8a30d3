// Products of float32 on tensor cores, nearly as exact as in float32 multiply-adds.
//
// TF32 keeps 11 of a float's 24 significant bits. So each operand is split into those and the rest,
// and of the four products of the parts, all but the smallest are summed. The error of a term is
// below 2^-19 of it. Tensor cores also truncate their sums, which would drift along a long depth, so
// they only sum 16 terms, and an ordinary addition takes that to the accumulator.
#include "ptx.cuh"

namespace convertkit {

// COUNT floats as registers of fragments. The instruction ignores the low bits of `high`.
template <int COUNT>
struct Split {
  unsigned high[COUNT], low[COUNT];

  __device__ __forceinline__ void set(int n, float x) {
    high[n] = __float_as_uint(x);
    low[n] = __float_as_uint(x - __uint_as_float(high[n] & 0xffffe000u));
  }

  __device__ __forceinline__ void set(const unsigned (&bits)[COUNT]) {
#pragma unroll
    for (int n = 0; n < COUNT; ++n) set(n, __uint_as_float(bits[n]));
  }
};

// C (16 x 8) = A (16 x 16) B (16 x 8). `a` is two of `mma_tf32`'s fragments, and so is `b`.
__device__ __forceinline__ void split_product(float (&c)[4], const Split<4> (&a)[2], const Split<4>& b) {
#pragma unroll
  for (int n = 0; n < 4; ++n) c[n] = 0;
#pragma unroll
  for (int k = 0; k < 2; ++k) {
    mma_tf32(c, a[k].low, b.high[2 * k], b.high[2 * k + 1]);
    mma_tf32(c, a[k].high, b.low[2 * k], b.low[2 * k + 1]);
  }
  // The rest of an infinity is NaN. This makes that finite, and the high parts decide the result.
#pragma unroll
  for (int n = 0; n < 4; ++n) c[n] = fmaxf(c[n], -3.4028235e38f);
#pragma unroll
  for (int k = 0; k < 2; ++k) mma_tf32(c, a[k].high, b.high[2 * k], b.high[2 * k + 1]);
}

__device__ __forceinline__ void add_split_product(float (&c)[4], const Split<4> (&a)[2], const Split<4>& b) {
  float product[4];
  split_product(product, a, b);
#pragma unroll
  for (int n = 0; n < 4; ++n) c[n] += product[n];
}

}  // namespace convertkit
