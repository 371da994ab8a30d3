// A few rows times a strip of the matrix, as in decoding. dense.py describes the interface.
//
// The time goes into reading each weight once. A block takes 16 columns, the fewest that fill a
// 32-byte sector in float16, so that a small matrix still makes many blocks. Its threads share the
// depth, and read 16 bytes at a time straight into registers: the first EARLY times ahead of the
// previous kernel's end.
#include "chunks.cuh"
#include "operands.cuh"

namespace convertkit {

template <class Operands, class T, int ROWS, int WARPS, int EARLY>
struct MatrixVector {
  static constexpr int kColumns = 16, kOwn = 16 / sizeof(T);  // columns of a block, of a thread
  static constexpr int kAcross = kColumns / kOwn, kLines = WARPS * 32 / kAcross;
  static constexpr int kDepth = Operands::kDepth, kReads = (kDepth + kLines - 1) / kLines;

  struct Shared {
    long long starts[ROWS];
    float results[WARPS][ROWS * kColumns];
  };

  static __device__ __forceinline__ Shared& shared() {
    __shared__ Shared memory;
    return memory;
  }

  // The place along the depth of one of this thread's reads, and whether there is such a place.
  static __device__ __forceinline__ int depth(int read) { return read * kLines + threadIdx.x / kAcross; }
  static __device__ __forceinline__ bool exists(int k) { return kDepth % kLines == 0 || k < kDepth; }

  static __device__ __forceinline__ void load_weights(unsigned* to, const T* w, int left, int k) {
    w += Operands::column_start(left + threadIdx.x % kAcross * kOwn) + 1ll * k * Operands::kPanel;
    load_vector<4>(to, reinterpret_cast<const unsigned*>(w));
  }

  static __device__ __forceinline__ void prefetch(unsigned* early, const T* w, int left, bool) {
#pragma unroll
    for (int read = 0; read < EARLY && read < kReads; ++read)
      if (exists(depth(read))) load_weights(early + 4 * read, w, left, depth(read));
    if (kReads > EARLY && threadIdx.x == 0 && left % Operands::kPanel == 0)
      prefetch_to_l2(w + Operands::column_start(left), kDepth * Operands::kPanel * sizeof(T));
  }

  static __device__ __forceinline__ void start(int row, long long at) { shared().starts[row] = at; }

  static __device__ __forceinline__ void accumulate(float* accumulators, const unsigned* weights,
                                                    const T* x) {
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      const float input = static_cast<float>(x[shared().starts[row]]);
#pragma unroll
      for (int n = 0; n < kOwn; ++n) {
        const float weight = kOwn == 8 ? unpack(weights[n / 2], n % 2) : __uint_as_float(weights[n]);
        accumulators[row * kOwn + n] += input * weight;
      }
    }
  }

  template <class... Stride>
  static __device__ __forceinline__ void multiply(float* accumulators, const unsigned* early, const T* x,
                                                  const T* w, int left, Stride... along_window) {
    const long long strides[] = {along_window...};
#pragma unroll
    for (int n = 0; n < ROWS * kOwn; ++n) accumulators[n] = 0;
    __syncthreads();
#pragma unroll
    for (int read = 0; read < EARLY && read < kReads; ++read)
      if (const int k = depth(read); exists(k))
        accumulate(accumulators, early + 4 * read, x + Operands::offset(k, strides));
#pragma unroll 6
    for (int read = EARLY; read < kReads; ++read)
      if (const int k = depth(read); exists(k)) {
        unsigned weights[4];
        load_weights(weights, w, left, k);
        accumulate(accumulators, weights, x + Operands::offset(k, strides));
      }
  }

  // Adds up the lanes that are STEP or less apart. Each of a pair of lanes takes over half of their
  // COUNT accumulators, so the shuffles halve at each step. `first` numbers a lane's first one.
  template <int STEP, int COUNT>
  static __device__ __forceinline__ void add_lanes(float* accumulators, int first) {
    const int t = threadIdx.x;
    if constexpr (STEP < kAcross) {
#pragma unroll
      for (int n = 0; n < COUNT; ++n) {
        const int row = (first + n) / kOwn, column = t % kAcross * kOwn + (first + n) % kOwn;
        shared().results[t / 32][row * kColumns + column] = accumulators[n];
      }
    } else {
      static_assert(COUNT % 2 == 0, "too few rows to share among the lanes");
      const bool upper = t & STEP;
#pragma unroll
      for (int n = 0; n < COUNT / 2; ++n) {
        const float low = accumulators[n], high = accumulators[n + COUNT / 2];
        accumulators[n] = (upper ? high : low) + __shfl_xor_sync(kWholeWarp, upper ? low : high, STEP);
      }
      add_lanes<STEP / 2, COUNT / 2>(accumulators, first + upper * (COUNT / 2));
    }
  }

  static __device__ __forceinline__ void publish(float* accumulators, int) {
    add_lanes<16, ROWS * kOwn>(accumulators, 0);
    __syncthreads();
  }

  template <int COUNT>
  static __device__ __forceinline__ void read(float* to, int row, int column) {
#pragma unroll
    for (int n = 0; n < COUNT; ++n) {
      to[n] = shared().results[0][row * kColumns + column + n];
#pragma unroll
      for (int warp = 1; warp < WARPS; ++warp) to[n] += shared().results[warp][row * kColumns + column + n];
    }
  }
};

}  // namespace convertkit
