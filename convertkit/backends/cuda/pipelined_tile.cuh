// One block's tile of a product on tensor cores, with float32 accumulators. dense.py describes the
// interface, tile_layout.cuh a stage of shared memory, and cores.cuh how one is multiplied.
//
// From sm_80 on, all threads fill the stages ahead with cp.async, which can gather any rows. On sm_75
// there are two stages, and the next K tile passes through registers. `read` adds up the shares of
// split-K in a fixed order, so results do not vary from run to run.
//
// A block has DYNAMIC_BYTES of dynamic shared memory, or with 0 the static kind, which ends at 48 KB.
#include "cores.cuh"
#include "operands.cuh"

namespace convertkit {

// Swizzles go by the bits of an address, so the first stage is aligned to the longest of them.
__device__ __forceinline__ char* dynamic_shared_memory() {
  extern __shared__ char dynamic_memory[];
  return dynamic_memory + -shared_address(dynamic_memory) % 1024;
}

template <class Operands, class Core, int STAGES, int PARTS, int DYNAMIC_BYTES>
struct PipelinedTile {
  using T = typename Core::Element;
  using Chunk = typename Core::Chunk;
  static constexpr int kThreads = Core::kThreads, kDepth = Operands::kDepth, kStage = Core::kStage;
  static constexpr int kTiles = (kDepth + Core::kDepth - 1) / Core::kDepth;  // along the depth
  static constexpr int kStages = kLevel >= 80 ? STAGES : 2, kAhead = kStages - 1 - Core::kInFlight;
  // In chunks: a thread's share of each operand in a stage, and a panel's.
  static constexpr int kInputs = Core::kRows * Core::kRow / kThreads;
  static constexpr int kWeights = Core::kColumns * Core::kRow / kThreads;
  static constexpr int kPanel = Core::kDepth * Core::kWeightLine;
  // A convolution's weights are stored in narrower panels than a stage has.
  static constexpr int kStored = Operands::kPanel, kStoredPanels = Core::kColumns / kStored;
  static constexpr int kPartRows = Core::kRows / PARTS;
  static_assert((kInputs + kWeights) * kThreads == kStage && Core::kDown % PARTS == 0, "");
  static_assert(32 % kStored == 0 && (kPanel % kThreads == 0 || kThreads % kPanel == 0), "");

  union Shared {
    Chunk stages[kStages * kStage];
    float results[Core::kSplit * kPartRows * Core::kColumns];
  };

  static __device__ __forceinline__ Shared& shared() {
    if constexpr (DYNAMIC_BYTES) {
      static_assert(sizeof(Shared) + 1024 <= DYNAMIC_BYTES, "");
      return *reinterpret_cast<Shared*>(dynamic_shared_memory());
    } else {
      __shared__ Shared memory;
      return memory;
    }
  }

  // Where each row starts. They lie in the last stage, which is filled only after they are read.
  static __device__ __forceinline__ long long* starts() {
    return reinterpret_cast<long long*>(shared().stages + (kStages - 1) * kStage);
  }

  // A thread's chunks of a K tile: first those of the inputs, then those of the weights.
  struct Loader {
    const T* rows[kInputs];
    const T* weights;
    int first_panel;
    const long long* strides;

    __device__ __forceinline__ Loader(const T* w, int left) : weights(w), first_panel(left / kStored) {}

    static __device__ __forceinline__ unsigned row(int n) {
      return n * (kThreads / Core::kRow) + threadIdx.x / Core::kRow;
    }

    static __device__ __forceinline__ unsigned panel(int n) {
      return (n - kInputs) * kThreads / kPanel + threadIdx.x % kThreads / kPanel;
    }

    // A chunk's first place along the depth of its K tile.
    static __device__ __forceinline__ unsigned depth(int n) {
      if (n < kInputs) return threadIdx.x % Core::kRow * Core::kElements;
      return (n - kInputs) * kThreads % kPanel / Core::kWeightLine + threadIdx.x % kPanel / Core::kWeightLine;
    }

    // Swizzles repeat every eight lines, so most places are constants apart, and share a register.
    static __device__ __forceinline__ int place(int n) {
      if (n >= kInputs)
        return (n - kInputs) * kThreads + Core::weight_place(panel(kInputs), depth(kInputs),
                                                             threadIdx.x % Core::kWeightLine);
      static_assert(kThreads / Core::kRow % 8 == 0, "");
      return n * (kThreads / Core::kRow) * Core::kInputLine +
             Core::input_place(row(0), threadIdx.x % Core::kRow);
    }

    // Whether a chunk is one aligned read. The others lie past the depth, or must be gathered.
    static __device__ __forceinline__ bool is_whole(int n, int k) {
      constexpr bool kFillsTiles = kDepth > 0 && kDepth % Core::kDepth == 0;
      return (Operands::kChunked || n >= kInputs) && (kFillsTiles || k < kDepth);
    }

    // Panels past the last repeat it, and no one reads their results.
    __device__ __forceinline__ const T* panel_start(int number) const {
      if (Operands::kPanels % kStoredPanels) number = min(number, Operands::kPanels - 1 - first_panel);
      return weights + 1ll * kStored * kDepth * first_panel + 1ll * kStored * kDepth * number;
    }

    __device__ __forceinline__ const T* address(int n, int k) const {
      if (n < kInputs) return rows[n] + Operands::offset(k, strides);
      const unsigned column = threadIdx.x % Core::kWeightLine * Core::kElements;
      return panel_start(panel(n) * (32 / kStored) + column / kStored) + column % kStored + 1ll * kStored * k;
    }

    __device__ __forceinline__ Chunk read(int n, int tile) const {
      const int k = tile * Core::kDepth + depth(n);
      if (is_whole(n, k)) return *reinterpret_cast<const Chunk*>(address(n, k));
      Chunk chunk = {};
      if (!Operands::kChunked && n < kInputs) {
#pragma unroll
        for (int i = 0; i < Core::kElements; ++i)
          if (k + i < kDepth) chunk.at[i] = *address(n, k + i);
      }
      return chunk;
    }

    // Starts to copy the chunks from FIRST to before END, if there is such a K tile.
    template <int FIRST, int END>
    __device__ __forceinline__ void fetch(int tile, Chunk* stage) const {
      if (tile >= kTiles) return;
#pragma unroll
      for (int n = FIRST; n < END; ++n) {
        const int k = tile * Core::kDepth + depth(n);
        if (kLevel >= 80 && is_whole(n, k)) cp_async(stage + place(n), address(n, k));
        else stage[place(n)] = read(n, tile);
      }
    }
  };

  // Of the blocks that share these weights, the first asks for all of them, ahead of their use.
  static __device__ __forceinline__ void prefetch(unsigned*, const T* w, int left, bool is_first) {
    const Loader loader(w, left);
#pragma unroll
    for (int tile = 0; tile < kAhead; ++tile)
      loader.template fetch<kInputs, kInputs + kWeights>(tile, shared().stages + tile * kStage);
    if (kTiles > kAhead && is_first && threadIdx.x < kStoredPanels)
      prefetch_to_l2(loader.panel_start(threadIdx.x), kStored * kDepth * sizeof(T));
  }

  static __device__ __forceinline__ void start(int row, long long at) { starts()[row] = at; }

  // A group is committed even past the last K tile, so that the count of pending ones stays fixed.
  static __device__ __forceinline__ void run_ahead(float* accumulators, const Loader& loader) {
    Chunk* stages = shared().stages;
#pragma unroll 1
    for (int tile = 0, current = 0, spent = kAhead; tile < kTiles; ++tile) {
      await_copies<kAhead - 1>();
      Core::before_barrier();
      __syncthreads();  // this K tile has arrived, and every warp has left the spent stage
      Core::start(accumulators, stages + current * kStage);
      loader.template fetch<0, kInputs + kWeights>(tile + kAhead, stages + spent * kStage);
      commit_copies();
      Core::finish(accumulators, stages + current * kStage);
      current = current + 1 == kStages ? 0 : current + 1;
      spent = spent + 1 == kStages ? 0 : spent + 1;
    }
    Core::drain(accumulators);
  }

  // Takes some steps through a K tile, while COUNT chunks of the next pass through registers.
  template <int CHUNK, int COUNT, int FIRST, int END>
  static __device__ __forceinline__ void overlap(float* accumulators, const Loader& loader, int tile) {
    Chunk next[COUNT];
#pragma unroll
    for (int n = 0; n < COUNT; ++n) next[n] = loader.read(CHUNK + n, tile + 1 < kTiles ? tile + 1 : tile);
    Core::template finish<FIRST, END>(accumulators, shared().stages + tile % 2 * kStage);
#pragma unroll
    for (int n = 0; n < COUNT; ++n)
      shared().stages[(tile + 1) % 2 * kStage + Loader::place(CHUNK + n)] = next[n];
  }

  // One operand at a time, since both at once would leave too few registers for the accumulators.
  static __device__ __forceinline__ void run_through_registers(float* accumulators, const Loader& loader) {
#pragma unroll 1
    for (int tile = 0; tile < kTiles; ++tile) {
      __syncthreads();
      overlap<0, kInputs, 0, Core::kSteps / 2>(accumulators, loader, tile);
      overlap<kInputs, kWeights, Core::kSteps / 2, Core::kSteps>(accumulators, loader, tile);
    }
  }

  template <class... Stride>
  static __device__ __forceinline__ void multiply(float* accumulators, const unsigned*, const T* x,
                                                  const T* w, int left, Stride... along_window) {
    const long long strides[] = {along_window...};
    Loader loader(w, left);
    loader.strides = strides;
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kInputs; ++n) loader.rows[n] = x + starts()[Loader::row(n)];
#pragma unroll
    for (int tile = 0; tile < kAhead; ++tile) {
      loader.template fetch<0, kInputs>(tile, shared().stages + tile * kStage);
      commit_copies();
    }
#pragma unroll
    for (int n = 0; n < Core::kAccumulators; ++n) accumulators[n] = 0;
    if constexpr (kLevel >= 80) run_ahead(accumulators, loader);
    else if constexpr (Core::kRunsOnEveryCard) run_through_registers(accumulators, loader);
  }

  // The four rows that half a warp writes at once are moved to different banks.
  static __device__ __forceinline__ float* cell(unsigned share, unsigned row, unsigned column) {
    return shared().results + (share * kPartRows + row) * Core::kColumns + (column ^ row % 4 * 8);
  }

  static __device__ __forceinline__ void publish(const float* accumulators, int part) {
    const typename Core::Warp warp;
    __syncthreads();
    if (PARTS == 1 || warp.top() / kPartRows == part) {
#pragma unroll
      for (int n = 0; n < Core::kAccumulators / 2; ++n) {
        const int i = n / 2 / Core::kFragmentsAcross, j = n / 2 % Core::kFragmentsAcross;
        float* first = cell(warp.share, warp.top() % kPartRows + warp.lane / 4,
                            warp.left() + Core::column(j, warp.lane));
        store_vector<2>(first + (i * 16 + n % 2 * 8) * Core::kColumns, accumulators + 2 * n);
      }
    }
    __syncthreads();
  }

  // COUNT is at most 8, and divides the column.
  template <int COUNT>
  static __device__ __forceinline__ void read(float* to, int row, int column) {
    load_vector<COUNT>(to, cell(0, row, column));
#pragma unroll
    for (int share = 1; share < Core::kSplit; ++share) {
      float more[COUNT];
      load_vector<COUNT>(more, cell(share, row, column));
#pragma unroll
      for (int n = 0; n < COUNT; ++n) to[n] += more[n];
    }
  }
};

}  // namespace convertkit
