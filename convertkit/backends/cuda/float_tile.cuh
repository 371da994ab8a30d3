// A tile of a product in float32 multiply-adds, for cards whose tensor cores have no TF32.
//
// 128 threads sum over the whole depth, a K tile at a time: while one is multiplied from shared
// memory, the next is already on its way into registers. dense.py describes the interface.
#include "chunks.cuh"
#include "operands.cuh"

namespace convertkit {

template <class Operands, int ROWS, int COLUMNS>
struct FloatTile {
  static constexpr int kThreads = 128, kTileDepth = 32, kDown = ROWS / 8, kAcross = COLUMNS / 16;
  // Padding the lines keeps the threads of a warp in different banks.
  static constexpr int kPitch = COLUMNS + 16, kXPitch = kTileDepth + 1;

  struct Shared {
    long long starts[ROWS];
    union {
      struct {
        float x[ROWS * kXPitch], w[kTileDepth * COLUMNS];
      } operands;
      float results[ROWS * kPitch];
    };
  };

  static __device__ __forceinline__ Shared& shared() {
    __shared__ Shared memory;
    return memory;
  }

  static __device__ __forceinline__ void start(int row, long long at) { shared().starts[row] = at; }

  static __device__ __forceinline__ void prefetch(unsigned*, const float*, int, bool) {}

  template <class... Stride>
  static __device__ __forceinline__ void multiply(float* accumulators, const unsigned*, const float* x,
                                                  const float* w, int left, Stride... along_window) {
    const long long strides[] = {along_window...};
    constexpr int kDepth = Operands::kDepth;
    constexpr int kXs = ROWS * kTileDepth / kThreads, kWs = COLUMNS * kTileDepth / kThreads;
    float *xs = shared().operands.x, *ws = shared().operands.w;
    const int t = threadIdx.x, row = t / 16, column = t % 16;
    w += Operands::column_start(left + t % COLUMNS);
    float next_x[kXs], next_w[kWs];
#pragma unroll
    for (int n = 0; n < kDown * kAcross; ++n) accumulators[n] = 0;
    __syncthreads();
    for (int k = 0;; k += kTileDepth) {
      if (k < kDepth) {
        const bool inside = kDepth % kTileDepth == 0 || k + t % kTileDepth < kDepth;
        const long long within = Operands::offset(k + t % kTileDepth, strides);
#pragma unroll
        for (int n = 0; n < kXs; ++n)
          next_x[n] = inside ? x[shared().starts[(n * kThreads + t) / kTileDepth] + within] : 0;
#pragma unroll
        for (int n = 0; n < kWs; ++n) {
          const long long line = k + (n * kThreads + t) / COLUMNS;
          next_w[n] = kDepth % kTileDepth == 0 || line < kDepth ? w[line * Operands::kPanel] : 0;
        }
      }
      if (k > 0) {
#pragma unroll 4
        for (int s = 0; s < kTileDepth; ++s)
#pragma unroll
          for (int i = 0; i < kDown; ++i)
#pragma unroll
            for (int j = 0; j < kAcross; ++j)
              accumulators[i * kAcross + j] +=
                  xs[(i * 8 + row) * kXPitch + s] * ws[s * COLUMNS + j * 16 + column];
      }
      __syncthreads();
      if (k >= kDepth) break;
#pragma unroll
      for (int n = 0; n < kXs; ++n) xs[(n * kThreads + t) / kTileDepth * kXPitch + t % kTileDepth] = next_x[n];
#pragma unroll
      for (int n = 0; n < kWs; ++n) ws[n * kThreads + t] = next_w[n];
      __syncthreads();
    }
  }

  static __device__ __forceinline__ void publish(const float* accumulators, int) {
    const int row = threadIdx.x / 16, column = threadIdx.x % 16;
#pragma unroll
    for (int n = 0; n < kDown * kAcross; ++n)
      shared().results[(n / kAcross * 8 + row) * kPitch + n % kAcross * 16 + column] = accumulators[n];
    __syncthreads();
  }

  template <int COUNT>
  static __device__ __forceinline__ void read(float* to, int row, int column) {
#pragma unroll
    for (int n = 0; n < COUNT; ++n) to[n] = shared().results[row * kPitch + column + n];
  }
};

}  // namespace convertkit
