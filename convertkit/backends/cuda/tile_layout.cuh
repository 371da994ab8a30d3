// How a tile on tensor cores lays out its operands in shared memory, and shares them among warps.
//
// A stage holds one K tile, DEPTH deep, in chunks of 16 bytes: first the inputs, in blocks of
// [ROWS][at most 8 chunks], then the weights, in their panels of [DEPTH][32 columns]. Chunks are
// permuted within a line, so that the lines that are read together lie in different banks with no
// padding. For halves these permutations are `wgmma`'s swizzles of 128 and 64 bytes.
//
// The warps form a grid of DOWN x ACROSS x SPLIT. The last shares each K tile's depth (split-K).
#include "chunks.cuh"

namespace convertkit {

template <int CHUNKS>
__device__ __forceinline__ int swizzled(unsigned line, unsigned chunk) {
  static_assert(CHUNKS == 4 || CHUNKS == 8, "lines are 64 or 128 bytes");
  return line * CHUNKS + (chunk ^ (CHUNKS == 4 ? line / 2 % 4 : line % 8));
}

template <class T, int ROWS, int COLUMNS, int DEPTH, int DOWN, int ACROSS, int SPLIT>
struct TileLayout {
  using Element = T;
  static constexpr int kElements = 16 / sizeof(T);  // of a chunk
  using Chunk = Aligned<T, kElements>;
  static constexpr int kRows = ROWS, kColumns = COLUMNS, kDepth = DEPTH, kDown = DOWN, kSplit = SPLIT;
  static constexpr int kThreads = 32 * DOWN * ACROSS * SPLIT;
  // In chunks: a row of the inputs, a line of one of their blocks, a line of a panel, and a stage.
  static constexpr int kRow = DEPTH / kElements, kInputLine = kRow < 8 ? kRow : 8;
  static constexpr int kWeightLine = 32 / kElements, kStage = (ROWS + COLUMNS) * kRow;
  // A warp's share: fragments of 16 x 8 accumulators, and steps of 16 along the depth.
  static constexpr int kFragmentsDown = ROWS / DOWN / 16, kFragmentsAcross = COLUMNS / ACROSS / 8;
  static constexpr int kAccumulators = kFragmentsDown * kFragmentsAcross * 4, kSteps = DEPTH / 16 / SPLIT;

  struct Warp {
    unsigned lane, across, down, share;
    __device__ __forceinline__ Warp()
        : lane(threadIdx.x % 32), across(threadIdx.x / 32 % ACROSS),
          down(threadIdx.x / 32 / ACROSS % DOWN), share(threadIdx.x / 32 / ACROSS / DOWN) {}
    __device__ __forceinline__ unsigned top() const { return down * kFragmentsDown * 16; }
    __device__ __forceinline__ unsigned left() const { return across * kFragmentsAcross * 8; }
    __device__ __forceinline__ unsigned depth(int step) const { return (share * kSteps + step) * 16; }
  };

  static __device__ __forceinline__ int input_place(unsigned row, unsigned chunk) {
    return chunk / kInputLine * ROWS * kInputLine + swizzled<kInputLine>(row, chunk % kInputLine);
  }

  // Floats are read by lanes that take two neighbouring chunks of four lines.
  static __device__ __forceinline__ int weight_place(unsigned panel, unsigned k, unsigned chunk) {
    const int within = kWeightLine == 4 ? swizzled<4>(k, chunk) : k * 8 + (chunk ^ k % 4 * 2);
    return ROWS * kRow + panel * DEPTH * kWeightLine + within;
  }
};

}  // namespace convertkit
