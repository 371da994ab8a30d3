// Enough of CUDA C++ to compile the generated kernels for a CPU. machine.cc runs them.
#include <math.h>
#include <stdlib.h>

#include <cstring>
#include <new>
#include <tuple>
#include <utility>

#include "machine.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define CUDART_INF_F INFINITY
#define CUDART_INF ((double)INFINITY)
#define CUDART_NAN_F NAN
#define CUDART_NAN ((double)NAN)

using emulator::blockDim, emulator::blockIdx, emulator::gridDim, emulator::threadIdx;
constexpr int warpSize = 32;

// Types and conversions. The compiler's sanitizer holds each access to its type's alignment.

using half = _Float16;
using __half = half;
using uchar = unsigned char;
#define VECTORS(name, T)                                                 \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; };                   \
  struct __align__(4 * sizeof(T)) name##4 { T x, y, z, w; };             \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }             \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float) VECTORS(int, int) VECTORS(uint, unsigned)
struct __align__(4) half2 { half x, y; };
using __half2 = half2;

inline half __float2half(float x) { return x; }
inline half __float2half_rn(float x) { return x; }
inline float __half2float(half x) { return x; }
inline half2 make_half2(half x, half y) { return {x, y}; }
inline half2 __halves2half2(half x, half y) { return {x, y}; }
inline half2 __floats2half2_rn(float x, float y) { return {half(x), half(y)}; }
inline half2 __float2half2_rn(float x) { return {half(x), half(x)}; }
inline half2 __float22half2_rn(float2 v) { return {half(v.x), half(v.y)}; }
inline float2 __half22float2(half2 v) { return {float(v.x), float(v.y)}; }
inline float __low2float(half2 v) { return v.x; }
inline float __high2float(half2 v) { return v.y; }
#define REINTERPRETS(name, From, To) inline To name(From x) { return __builtin_bit_cast(To, x); }
REINTERPRETS(__float_as_uint, float, unsigned) REINTERPRETS(__uint_as_float, unsigned, float)
REINTERPRETS(__float_as_int, float, int) REINTERPRETS(__int_as_float, int, float)
REINTERPRETS(__half_as_ushort, half, uint16_t) REINTERPRETS(__ushort_as_half, uint16_t, half)
REINTERPRETS(__double_as_longlong, double, long long)

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
#define __expf expf
inline int __popc(unsigned x) { return __builtin_popcount(x); }

// Memory. One thread runs at a time, so every access is atomic and ordered.

template <class T> T __ldg(const T* from) { return *from; }
template <class T> T __ldcg(const T* from) { return *from; }
template <class T, class U> T atomicAdd(T* to, U x) { return std::exchange(*to, *to + T(x)); }
inline void __threadfence() {}
inline void __trap() { emulator::trap(); }
inline size_t __cvta_generic_to_shared(const void* x) { return emulator::shared_address(x); }
inline size_t __cvta_generic_to_global(const void* x) { return (size_t)x; }

// Blocks and warps

inline void __syncthreads(int line = __builtin_LINE()) { emulator::barrier(line); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::sync_warp(mask); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return !__any_sync(mask, !vote); }
#define SHUFFLE(name, mode)                                                        \
  template <class T> T name(unsigned mask, T value, int operand, int width = 32) { \
    static_assert(sizeof value <= 8);                                              \
    uint64_t bits = 0;                                                             \
    std::memcpy(&bits, &value, sizeof value);                                      \
    bits = emulator::shuffle(emulator::mode, mask, bits, operand, width);          \
    std::memcpy(&value, &bits, sizeof value);                                      \
    return value;                                                                  \
  }
SHUFFLE(__shfl_sync, kIndex) SHUFFLE(__shfl_xor_sync, kButterfly)
SHUFFLE(__shfl_up_sync, kUp) SHUFFLE(__shfl_down_sync, kDown)

// PTX. emulation.py turns each `asm` into a call of the function here that is named after its
// instruction. One that the architecture lacks does not compile.
namespace emulator::ptx {
#define LDMATRIX(n)                                                                               \
  inline void ldmatrix_sync_aligned_m8n8_x##n##_shared_b16(unsigned* const (&r)[n], unsigned p) { \
    ldmatrix(n, false, r, p);                                                                     \
  }                                                                                               \
  inline void ldmatrix_sync_aligned_m8n8_x##n##_trans_shared_b16(unsigned* const (&r)[n],         \
                                                                 unsigned p) {                    \
    ldmatrix(n, true, r, p);                                                                      \
  }
#define MMA(k)                                                                       \
  inline void mma_sync_aligned_m16n8k##k##_row_col_f32_f16_f16_f32(                  \
      float* const (&d)[4], const unsigned (&a)[k / 4], const unsigned (&b)[k / 8], \
      const float (&c)[4]) {                                                         \
    mma(k, d, a, b, c);                                                              \
  }
#define WGMMA(n)                                                                                 \
  inline void wgmma_mma_async_sync_aligned_m64n##n##k16_f32_f16_f16(                             \
      float* const (&d)[n / 2], uint64_t a, uint64_t b, int adds, int a_sign, int b_sign,        \
      int transposes_a, int transposes_b) {                                                      \
    if (adds != 1 || a_sign != 1 || b_sign != 1 || transposes_a || !transposes_b) trap();        \
    wgmma(n, d[0], a, b);                                                                        \
  }
LDMATRIX(1) LDMATRIX(2) LDMATRIX(4) MMA(8)
inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
inline void ex2_approx_ftz_f32(float& to, float x) { to = flushed(exp2f(x)); }
inline void rcp_approx_ftz_f32(float& to, float x) { to = flushed(1 / flushed(x)); }
#if __CUDA_ARCH__ >= 800
MMA(16)
inline void mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32(
    float* const (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2], const float (&c)[4]) {
  mma_tf32(d, a, b, c);
}
inline void cvt_rn_satfinite_f16_f32(unsigned short& to, float x) {
  to = __half_as_ushort(fabsf(x) > 65504 ? copysignf(65504, x) : x);
}
inline void cp_async_cg_shared_global(unsigned to, size_t from, int size, unsigned source_size) {
  cp_async(to, (const void*)from, size, source_size);
}
inline void cp_async_commit_group() { commit_group(); }
inline void cp_async_wait_group(int pending) { wait_group(pending); }
#endif
#if __CUDA_ARCH__ >= 900
inline void griddepcontrol_launch_dependents() { launch_dependents(); }
inline void griddepcontrol_wait() { wait_for_prerequisites(); }
inline void cp_async_bulk_prefetch_L2_global(size_t from, unsigned size) {
  if (from % 16 || size % 16) trap();
}
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
WGMMA(32) WGMMA(64) WGMMA(96) WGMMA(128) WGMMA(192) WGMMA(256)
inline void fence_proxy_async_shared_cta() { fence_proxy(); }
inline void wgmma_fence_sync_aligned() { wgmma_fence(); }
inline void wgmma_commit_group_sync_aligned() { wgmma_commit(); }
inline void wgmma_wait_group_sync_aligned(int pending) { wgmma_wait(pending); }
#endif
}  // namespace emulator::ptx

namespace emulator {
// A kernel with a copy of its arguments, as the driver keeps one.
template <class... A>
struct Call {
  void (*start)(void*, unsigned, unsigned, unsigned);
  Kernel kernel;
  void (*function)(A...);
  std::tuple<A...> arguments;

  static void launch(void* self, unsigned blocks, unsigned threads, unsigned dynamic_bytes) {
    auto body = [](void* call) { std::apply(((Call*)call)->function, ((Call*)call)->arguments); };
    run(((Call*)self)->kernel, blocks, threads, dynamic_bytes, body, self);
  }
};

template <class... A>
void* prepare(Kernel kernel, void (*function)(A...), void** given) {
  void* memory = malloc(sizeof(Call<A...>));
  return new (memory) Call<A...>{Call<A...>::launch, kernel, function, {*(A*)*given++...}};
}
}  // namespace emulator
