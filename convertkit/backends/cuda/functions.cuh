// Cheaper forms of functions, for the epilogues of float16 layers.
#include "ptx.cuh"

namespace convertkit {

// 1 + erf(x) within 1e-6, in half the instructions of erff: Abramowitz and Stegun's formula 7.1.26.
__device__ __forceinline__ float one_plus_erf(float x) {
  const float t = approximate_inverse(1 + 0.3275911f * fabsf(x));
  const float series =
      0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
  const float tail = t * series * approximate_exp2(-1.44269504f * x * x);
  return x < 0 ? tail : 2 - tail;
}

}  // namespace convertkit
