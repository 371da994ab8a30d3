// Enough of CUDA C++ to run the generated kernels on a CPU. Blocks run one after another. The threads
// of a block are fibers that give way at each barrier, in an order that alternates between blocks, so
// a missing barrier changes the result.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <ucontext.h>

#include <cstring>
#include <new>
#include <tuple>
#include <utility>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define CUDART_INF_F INFINITY
#define CUDART_INF ((double)INFINITY)
#define CUDART_NAN_F NAN
#define CUDART_NAN ((double)NAN)

using half = _Float16;
using uchar = unsigned char;
struct __align__(16) uint4 { unsigned x, y, z, w; };
static struct { unsigned x; } threadIdx, blockIdx;
inline half __float2half_rn(float x) { return x; }
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

namespace emulator {
constexpr unsigned kStack = 1 << 16;
static ucontext_t scheduler, fibers[1024];
static bool finished[1024];
static void (*body)(void*);
static void* subject;

static void start() {
  body(subject);
  finished[threadIdx.x] = true;
}

static void run_block(unsigned threads) {
  static char* stacks = static_cast<char*>(malloc(1024ul * kStack));
  for (unsigned t = 0; t < threads; ++t) {
    if (!fibers[t].uc_link) getcontext(&fibers[t]);
    fibers[t].uc_stack = {stacks + t * kStack, 0, kStack};
    fibers[t].uc_link = &scheduler;
    makecontext(&fibers[t], start, 0);
    finished[t] = false;
  }
  for (unsigned waiting = threads; waiting;) {
    waiting = 0;
    for (unsigned n = 0; n < threads; ++n) {
      threadIdx.x = blockIdx.x % 2 ? n : threads - 1 - n;
      swapcontext(&scheduler, &fibers[threadIdx.x]);
      waiting += !finished[threadIdx.x];
    }
    if (waiting && waiting != threads) abort();  // a barrier that only some threads reach
  }
}

// A kernel with a copy of its arguments, as the driver keeps one.
template <class... A>
struct Call {
  void (*run)(void*, unsigned, unsigned);
  void (*kernel)(A...);
  std::tuple<A...> arguments;

  static void launch(void* self, unsigned blocks, unsigned threads) {
    subject = self;
    body = [](void* call) { std::apply(((Call*)call)->kernel, ((Call*)call)->arguments); };
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block(threads);
  }
};

template <class... A>
void* prepare(void (*kernel)(A...), void** given) {
  return new (malloc(sizeof(Call<A...>))) Call<A...>{Call<A...>::launch, kernel, {*(A*)*given++...}};
}
}  // namespace emulator

inline void __syncthreads() { swapcontext(&emulator::fibers[threadIdx.x], &emulator::scheduler); }

// Each lane computes its own 8 of a fragment's 256 sums. The alignment rules are the hardware's.
namespace nvcuda::wmma {
struct matrix_a; struct matrix_b; struct accumulator; struct row_major;
enum layout_t { mem_row_major };
template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment { T x[256]; };

inline void check(const void* corner, unsigned pitch_bytes) {
  if ((uintptr_t)corner % 32 || pitch_bytes % 16) abort();
}
template <class F> void fill_fragment(F& f, float value) { for (auto& x : f.x) x = value; }
template <class F> void load_matrix_sync(F& f, const half* corner, unsigned pitch) {
  check(corner, pitch * sizeof(half));
  for (int row = 0; row < 16; ++row) std::memcpy(f.x + row * 16, corner + row * pitch, 32);
}
template <class C, class A, class B> void mma_sync(C& out, const A& a, const B& b, const C& in) {
  for (int n = threadIdx.x % 32; n < 256; n += 32) {
    float sum = in.x[n];
    for (int k = 0; k < 16; ++k) sum += (float)a.x[n / 16 * 16 + k] * (float)b.x[k * 16 + n % 16];
    out.x[n] = sum;
  }
}
template <class F> void store_matrix_sync(float* corner, const F& f, unsigned pitch, layout_t) {
  check(corner, pitch * sizeof(float));
  for (int n = threadIdx.x % 32; n < 256; n += 32) corner[n / 16 * pitch + n % 16] = f.x[n];
}
}  // namespace nvcuda::wmma
