// The three ways in which tensor cores multiply one stage of a `PipelinedTile`.
//
// `start` may begin an asynchronous product, while `finish` computes or waits for it. Up to kInFlight
// products still read their stages after `finish`. Accumulators are fragments, row by row, and
// `column` says where in its warp's columns a lane's pair of a fragment lies.
#include "split_floats.cuh"
#include "tile_layout.cuh"

namespace convertkit {

template <class Layout>
struct Synchronous : Layout {
  static constexpr int kInFlight = 0;
  static __device__ __forceinline__ void before_barrier() {}
  static __device__ __forceinline__ void start(float*, const typename Layout::Chunk*) {}
  static __device__ __forceinline__ void drain(float*) {}
};

// Halves by `mma`, from fragments that `ldmatrix` brings to registers.
template <class Layout>
struct HalfCore : Synchronous<Layout> {
  static constexpr bool kRunsOnEveryCard = true;

  static __device__ __forceinline__ int column(int fragment, int lane) { return fragment * 8 + lane % 4 * 2; }

  // Of the warp's steps, those from FIRST to before END.
  template <int FIRST = 0, int END = Layout::kSteps>
  static __device__ __forceinline__ void finish(float* accumulators, const typename Layout::Chunk* stage) {
    constexpr int kAcross = Layout::kFragmentsAcross;
    const typename Layout::Warp warp;
    auto* fragments = reinterpret_cast<float(*)[4]>(accumulators);
#pragma unroll
    for (int step = FIRST; step < END; ++step) {
      const unsigned k = warp.depth(step), line = warp.lane % 16, side = warp.lane / 16;
      unsigned weights[kAcross / 2][4];
#pragma unroll
      for (int j = 0; j < kAcross / 2; ++j) {
        // A warp has whole panels or half of one, so the first term is all that it adds to a chunk.
        const unsigned chunk = (kAcross < 4 ? warp.left() / 8 % 4 : j * 2 % 4) + side;
        const auto* lines = stage + (warp.left() / 32 + j / 2) * Layout::kDepth * 4 + k * 4;
        ldmatrix_trans(weights[j], lines + Layout::weight_place(0, line, chunk));
      }
#pragma unroll
      for (int i = 0; i < Layout::kFragmentsDown; ++i) {
        unsigned inputs[4];
        const auto* lines = stage + (warp.top() + i * 16) * Layout::kInputLine;
        ldmatrix(inputs, lines + Layout::input_place(line, k / 8 + side));
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          const unsigned* pair = weights[j / 2] + j % 2 * 2;
          mma_m16n8k16(fragments[i * kAcross + j], inputs, pair[0], pair[1]);
        }
      }
    }
  }
};

// Floats as split_floats.cuh describes. So that a lane reads its weights 16 bytes at a time, product
// j of a panel takes the columns j, 4 + j, 8 + j... Each lane thus ends with 8 consecutive columns.
template <class Layout>
struct FloatCore : Synchronous<Layout> {
  static constexpr bool kRunsOnEveryCard = false;

  static __device__ __forceinline__ int column(int fragment, int lane) {
    return fragment / 4 * 32 + lane % 4 * 8 + fragment % 4 * 2;
  }

  static __device__ __forceinline__ void finish(float* accumulators, const typename Layout::Chunk* stage) {
    constexpr int kAcross = Layout::kFragmentsAcross;
    static_assert(kAcross % 4 == 0, "a warp takes whole panels");
    const typename Layout::Warp warp;
    // Unrolled, a large tile's steps would overlap, and take more registers than there are.
#pragma unroll(Layout::kAccumulators < 64 ? Layout::kSteps : 1)
    for (int step = 0; step < Layout::kSteps; ++step) {
      const unsigned k = warp.depth(step);
      Split<4> weights[kAcross];
#pragma unroll
      for (int n = 0; n < kAcross; ++n) {
        const auto* lines = stage + ((warp.left() / 32 + n / 4) * Layout::kDepth + k + n % 4 * 4) * 8;
        const auto chunk = lines[Layout::weight_place(0, warp.lane % 4, warp.lane / 4)];
#pragma unroll
        for (int j = 0; j < 4; ++j) weights[n / 4 * 4 + j].set(n % 4, chunk.at[j]);
      }
#pragma unroll
      for (int i = 0; i < Layout::kFragmentsDown; ++i) {
        Split<4> inputs[2];
#pragma unroll
        for (int n = 0; n < 2; ++n) {
          unsigned bits[4];
          const auto* lines = stage + (warp.top() + i * 16) * Layout::kInputLine;
          ldmatrix(bits, lines + Layout::input_place(warp.lane % 16, k / 4 + n * 2 + warp.lane / 16));
          inputs[n].set(bits);
        }
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          float product[4];
          split_product(product, inputs, weights[j]);
#pragma unroll
          for (int n = 0; n < 4; ++n) {
            const int fragment = j / 4 * 4 + n % 2 * 2 + j % 4 / 2;
            accumulators[(i * kAcross + fragment) * 4 + n / 2 * 2 + j % 2] += product[n];
          }
        }
      }
    }
  }
};

// Halves by Hopper's `wgmma`, straight from shared memory. Four warps take 64 rows and all columns.
template <class Layout, int IN_FLIGHT>
struct WarpgroupCore : Layout {
  static_assert(Layout::kFragmentsDown == 1 && Layout::kDown % 4 == 0 && Layout::kInputLine == 8, "");
  static constexpr bool kRunsOnEveryCard = false;
  static constexpr int kInFlight = IN_FLIGHT;
  enum Swizzle : unsigned long long { k128Bytes = 1, k64Bytes = 2 };

  // A matrix in shared memory, with the bytes from one of its panels, and from eight lines, to the next.
  static __device__ __forceinline__ unsigned long long descriptor(unsigned address, unsigned panel,
                                                                  unsigned eight_lines, Swizzle swizzle) {
    return address % (1 << 18) / 16 | panel / 16 << 16 | eight_lines / 16ull << 32 | swizzle << 62;
  }

  static __device__ __forceinline__ int column(int fragment, int lane) { return fragment * 8 + lane % 4 * 2; }
  static __device__ __forceinline__ void before_barrier() { show_to_wgmma(); }

  static __device__ __forceinline__ void start(float* accumulators, const typename Layout::Chunk* stage) {
    // The shuffle tells the compiler that the number is the same in all lanes, as descriptors must be.
    const unsigned warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);
    const unsigned top = warp % Layout::kDown / 4 * 64, first = warp / Layout::kDown * Layout::kSteps;
    const auto inputs = descriptor(shared_address(stage), 16, 8 * 128, k128Bytes);
    const auto weights = descriptor(shared_address(stage), Layout::kDepth * 64, 8 * 64, k64Bytes);
    begin_wgmmas();
#pragma unroll
    for (int step = 0; step < Layout::kSteps; ++step) {
      const unsigned k = (first + step) * 16;
      wgmma<Layout::kColumns>(accumulators, inputs + (top * 8 + Layout::input_place(0, k / 8)),
                              weights + (k * 4 + Layout::weight_place(0, 0, 0)));
    }
    commit_wgmmas();
  }

  static __device__ __forceinline__ void finish(float*, const typename Layout::Chunk*) {
    await_wgmmas<IN_FLIGHT>();
  }

  static __device__ __forceinline__ void drain(float* accumulators) {
    await_wgmmas<0>();
#pragma unroll
    for (int n = 0; n < Layout::kAccumulators; ++n) pin(accumulators[n]);
  }
};

}  // namespace convertkit
