// One block's tile of a dense layer. 128 threads sum over the whole depth, a slab at a time: while
// one slab is multiplied from shared memory, the next is already on its way into registers.
//
// Row r of the inputs starts at x + starts[r]. Weights are [panel][depth][32], and the depth is a
// multiple of 64. The sums are left in shared memory, where the generated epilogue reads them.
#include <cuda_fp16.h>
#include <mma.h>

namespace convertkit {

constexpr int kThreads = 128;
constexpr int kPanel = 32;

template <int ROWS, int COLUMNS>
struct Tile {
  // Padding the lines keeps the threads of a warp in different banks.
  static constexpr int kPitch = COLUMNS + 4;
  static constexpr int kOperands = ROWS * 36 + 32 * (COLUMNS + 8);
  static constexpr int kFloats = ROWS * kPitch > kOperands ? ROWS * kPitch : kOperands;

  static __device__ __forceinline__ float* memory() {
    __shared__ __align__(128) float floats[kFloats];
    return floats;
  }

  static __device__ __forceinline__ float sum(int row, int column) {
    return memory()[row * kPitch + column];
  }

  // Columns past the last panel repeat it. The epilogue never reads their sums.
  static __device__ __forceinline__ long long weight_at(long long column, int k, int depth,
                                                        long long panels) {
    const long long panel = column / kPanel < panels ? column / kPanel : panels - 1;
    return (panel * depth + k) * kPanel + column % kPanel;
  }

  template <class Offset>
  static __device__ void multiply(const float* x, const Offset* starts, const float* w,
                                  long long left, int depth, long long panels) {
    constexpr int kSlab = 32, kDown = ROWS / 8, kAcross = COLUMNS / 16;
    constexpr int kXs = ROWS * kSlab / kThreads, kWs = COLUMNS * kSlab / kThreads;
    float* xs = memory();                 // [ROWS][kSlab + 1]
    float* ws = xs + ROWS * (kSlab + 1);  // [kSlab][COLUMNS]
    const int t = threadIdx.x, row = t / 16, column = t % 16;
    float next_x[kXs], next_w[kWs], sums[kDown][kAcross] = {};
    for (int k = 0; k <= depth; k += kSlab) {
      if (k < depth) {
#pragma unroll
        for (int n = 0; n < kXs; ++n) {
          const int at = n * kThreads + t;
          next_x[n] = x[starts[at / kSlab] + k + at % kSlab];
        }
#pragma unroll
        for (int n = 0; n < kWs; ++n) {
          const int at = n * kThreads + t;
          next_w[n] = w[weight_at(left + at % COLUMNS, k + at / COLUMNS, depth, panels)];
        }
      }
      if (k > 0) {
#pragma unroll 8
        for (int s = 0; s < kSlab; ++s)
#pragma unroll
          for (int i = 0; i < kDown; ++i)
#pragma unroll
            for (int j = 0; j < kAcross; ++j)
              sums[i][j] += xs[(i * 8 + row) * (kSlab + 1) + s] * ws[s * COLUMNS + j * 16 + column];
      }
      __syncthreads();
      if (k == depth) break;
#pragma unroll
      for (int n = 0; n < kXs; ++n) {
        const int at = n * kThreads + t;
        xs[at / kSlab * (kSlab + 1) + at % kSlab] = next_x[n];
      }
#pragma unroll
      for (int n = 0; n < kWs; ++n) ws[n * kThreads + t] = next_w[n];
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kDown; ++i)
#pragma unroll
      for (int j = 0; j < kAcross; ++j) memory()[(i * 8 + row) * kPitch + j * 16 + column] = sums[i][j];
    __syncthreads();
  }

  // On tensor cores, with float sums. Each of the four warps has a quarter of the tile.
  template <class Offset>
  static __device__ void multiply(const half* x, const Offset* starts, const half* w, long long left,
                                  int depth, long long panels) {
    using namespace nvcuda::wmma;
    constexpr int kSlab = 64, kDown = ROWS / 32, kAcross = COLUMNS / 32;
    constexpr int kXPitch = kSlab + 8, kWPitch = COLUMNS + 8;
    constexpr int kXs = ROWS * kSlab / 8 / kThreads, kWs = COLUMNS * kSlab / 8 / kThreads;
    half* xs = reinterpret_cast<half*>(memory());
    half* ws = xs + ROWS * kXPitch;
    const int t = threadIdx.x, top = t / 64 * (ROWS / 2), first = t / 32 % 2 * (COLUMNS / 2);
    uint4 next_x[kXs], next_w[kWs];  // eight halves each
    fragment<accumulator, 16, 16, 16, float> sums[kDown][kAcross];
#pragma unroll
    for (int n = 0; n < kDown * kAcross; ++n) fill_fragment(sums[n / kAcross][n % kAcross], 0.0f);
    for (int k = 0; k <= depth; k += kSlab) {
      if (k < depth) {
#pragma unroll
        for (int n = 0; n < kXs; ++n) {
          const int at = (n * kThreads + t) * 8;
          next_x[n] = *reinterpret_cast<const uint4*>(x + starts[at / kSlab] + k + at % kSlab);
        }
#pragma unroll
        for (int n = 0; n < kWs; ++n) {
          const int at = (n * kThreads + t) * 8;
          const long long where = weight_at(left + at % COLUMNS, k + at / COLUMNS, depth, panels);
          next_w[n] = *reinterpret_cast<const uint4*>(w + where);
        }
      }
      if (k > 0) {
#pragma unroll
        for (int s = 0; s < kSlab; s += 16) {
          fragment<matrix_b, 16, 16, 16, half, row_major> weights[kAcross];
#pragma unroll
          for (int j = 0; j < kAcross; ++j)
            load_matrix_sync(weights[j], ws + s * kWPitch + first + j * 16, kWPitch);
#pragma unroll
          for (int i = 0; i < kDown; ++i) {
            fragment<matrix_a, 16, 16, 16, half, row_major> inputs;
            load_matrix_sync(inputs, xs + (top + i * 16) * kXPitch + s, kXPitch);
#pragma unroll
            for (int j = 0; j < kAcross; ++j) mma_sync(sums[i][j], inputs, weights[j], sums[i][j]);
          }
        }
      }
      __syncthreads();
      if (k == depth) break;
#pragma unroll
      for (int n = 0; n < kXs; ++n) {
        const int at = (n * kThreads + t) * 8;
        *reinterpret_cast<uint4*>(xs + at / kSlab * kXPitch + at % kSlab) = next_x[n];
      }
#pragma unroll
      for (int n = 0; n < kWs; ++n) {
        const int at = (n * kThreads + t) * 8;
        *reinterpret_cast<uint4*>(ws + at / COLUMNS * kWPitch + at % COLUMNS) = next_w[n];
      }
      __syncthreads();
    }
#pragma unroll
    for (int n = 0; n < kDown * kAcross; ++n) {
      float* corner = memory() + (top + n / kAcross * 16) * kPitch + first + n % kAcross * 16;
      store_matrix_sync(corner, sums[n / kAcross][n % kAcross], kPitch, mem_row_major);
    }
    __syncthreads();
  }
};

}  // namespace convertkit
