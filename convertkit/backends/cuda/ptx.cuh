// One small function for each PTX instruction that the kernels use.
//
// A fragment is a matrix spread over the registers of a warp. A 32-bit register holds two halves,
// the first in its low bits. Below, `g` is lane / 4 and `t` is lane % 4. All 32 lanes must reach an
// `ldmatrix` or an `mma` together.
#include <cuda_fp16.h>

// With overlapped launches, the previous kernel still writes after this one has started. A compiler
// that took a kernel's inputs for constants could move their loads ahead of `wait_for_previous`.
#if __CUDA_ARCH__ >= 900
#define __restrict__
// The runtime overlaps the launches of a module only if it has this: see runtime/cuda/overlap.py.
__device__ int convertkit_waits_for_previous;
#endif

namespace convertkit {

// The level that is being compiled, as card.py defines them.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
constexpr int kLevel = 90;
#elif __CUDA_ARCH__ >= 800
constexpr int kLevel = 80;
#else
constexpr int kLevel = 75;
#endif

// Guards a kernel that only some levels launch, so that the others compile none of it. They stop if
// it is launched all the same, as when CUDA_FORCE_PTX_JIT makes the driver pass over machine code.
template <int LOWEST, int HIGHEST>
__device__ __forceinline__ bool is_level() {
  if (kLevel < LOWEST || HIGHEST < kLevel) __trap();
  return LOWEST <= kLevel && kLevel <= HIGHEST;
}

// Programmatic dependent launch: the next kernel of a graph may start while this one runs.
__device__ __forceinline__ void let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns when the previous kernel has ended. Until then, a kernel may read weights and nothing else.
__device__ __forceinline__ void wait_for_previous() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

// Starts to bring memory into the L2 cache. The address and the size are multiples of 16.
__device__ __forceinline__ void prefetch_to_l2(const void* from, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
               : : "l"(__cvta_generic_to_global(from)), "r"(bytes));
#endif
}

// The nearest finite float16. NaN stays NaN.
__device__ __forceinline__ half saturated_half(float x) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.satfinite.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return __ushort_as_half(bits);
#else
  return __float2half_rn(x > 65504.0f ? 65504.0f : x < -65504.0f ? -65504.0f : x);
#endif
}

// 2 ^ x and 1 / x in one instruction each, within 2 units in the last place. Subnormals become 0.
__device__ __forceinline__ float approximate_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__device__ __forceinline__ float approximate_inverse(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Loads 1, 2 or 4 matrices of 8 x 8 halves from shared memory. Lane 8 i + r gives row r of matrix i:
// 16 bytes, aligned to 16. On sm_75 the other lanes must give a valid address too. Each lane gets
// in `to[i]` the elements [g][2 t] and [g][2 t + 1] of matrix i.
__device__ __forceinline__ void ldmatrix(unsigned (&to)[1], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
               : "=r"(to[0]) : "r"(shared_address(row)) : "memory");
}

__device__ __forceinline__ void ldmatrix(unsigned (&to)[2], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(to[0]), "=r"(to[1]) : "r"(shared_address(row)) : "memory");
}

__device__ __forceinline__ void ldmatrix(unsigned (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row)) : "memory");
}

// The same, but each lane gets the elements [2 t][g] and [2 t + 1][g].
__device__ __forceinline__ void ldmatrix_trans(unsigned (&to)[1], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%1];"
               : "=r"(to[0]) : "r"(shared_address(row)) : "memory");
}

__device__ __forceinline__ void ldmatrix_trans(unsigned (&to)[2], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(to[0]), "=r"(to[1]) : "r"(shared_address(row)) : "memory");
}

__device__ __forceinline__ void ldmatrix_trans(unsigned (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row)) : "memory");
}

// C (16 x 8, float32) += A (16 x 8) B (8 x 8).
//   a0 = A[g][2 t ..]    a1 = A[g + 8][2 t ..]    b = B[2 t ..][g]
//   c = C[g][2 t], C[g][2 t + 1], C[g + 8][2 t], C[g + 8][2 t + 1]
__device__ __forceinline__ void mma_m16n8k8(float (&c)[4], unsigned a0, unsigned a1, unsigned b) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a0), "r"(a1), "r"(b));
}

// C (16 x 8, float32) += A (16 x 16) B (16 x 8). On sm_75 it is two of the above.
//   a = A[g][2 t ..], A[g + 8][2 t ..], A[g][2 t + 8 ..], A[g + 8][2 t + 8 ..]
//   b0 = B[2 t ..][g]    b1 = B[2 t + 8 ..][g]
__device__ __forceinline__ void mma_m16n8k16(float (&c)[4], const unsigned (&a)[4], unsigned b0,
                                             unsigned b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  mma_m16n8k8(c, a[0], a[1], b0);
  mma_m16n8k8(c, a[2], a[3], b1);
#endif
}

// The instructions below do nothing on a level that lacks them, where `is_level` keeps them from use.

// C (16 x 8) += A (16 x 8) B (8 x 8) in TF32, which reads the upper 19 bits of each float32.
//   a = A[g][t], A[g + 8][t], A[g][t + 4], A[g + 8][t + 4]    b0 = B[t][g]    b1 = B[t + 4][g]
__device__ __forceinline__ void mma_tf32(float (&c)[4], const unsigned (&a)[4], unsigned b0,
                                         unsigned b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

// Starts to fill 16 bytes of shared memory: `bytes` of them from global memory, the rest with
// zeros. Both addresses are aligned to 16.
__device__ __forceinline__ void cp_async(void* to, const void* from, int bytes = 16) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               : : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes)
               : "memory");
#endif
}

// Makes a group, which may be empty, of this thread's copies since the last one.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" : : : "memory");
#endif
}

// Waits for all but the newest PENDING groups of this thread. Other threads need a barrier too.
template <int PENDING>
__device__ __forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
#endif
}

// D (64 x COLUMNS, float32) += A (64 x 16) B (16 x COLUMNS), by the four warps of a warpgroup, from
// descriptors of halves in shared memory. Each warp holds 16 rows of D, as mma's fragments side by
// side. It only starts the product. toolchain.py defines it, since the instruction names each register.
template <int COLUMNS>
__device__ __forceinline__ void wgmma(float* d, unsigned long long a, unsigned long long b) {}

// Lets `wgmma` see what this thread has written to shared memory. A barrier must follow.
__device__ __forceinline__ void show_to_wgmma() {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
#endif
}

// Opens a group of `wgmma`s, after the last ordinary use of their accumulators.
__device__ __forceinline__ void begin_wgmmas() {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
#endif
}

__device__ __forceinline__ void commit_wgmmas() {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
#endif
}

// Waits for all but the newest PENDING groups of this warp.
template <int PENDING>
__device__ __forceinline__ void await_wgmmas() {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(PENDING) : "memory");
#endif
}

// Keeps the compiler from moving a use of this accumulator across the instructions above.
__device__ __forceinline__ void pin(float& accumulator) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  asm volatile("" : "+f"(accumulator) : : "memory");
#endif
}

}  // namespace convertkit
