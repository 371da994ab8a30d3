// One warp's 16 queries of an attention, on tensor cores. See tensor_attention.py for the whole.
//
// Shared memory holds lines of D (queries, keys) or E (values) elements, which are multiples of 16.
// 16 spare bytes after each line put the lines that are read together in different banks. T is half,
// or float for the products of split_floats.cuh.
//
// Scores and results are mma's fragments of accumulators, one after another. So element n of a thread is
// in the row lane / 4 + 8 (n / 2 % 2), and the column 8 (n / 4) + 2 (lane % 4) + n % 2. The four
// lanes of a row keep the same maximum, and each its own part of the total.
#include "chunks.cuh"
#include "split_floats.cuh"

namespace convertkit {

template <class T, int QUERIES, int KEYS, int D, int E>
struct TensorAttention {
  static constexpr bool kIsHalf = sizeof(T) == 2;
  static constexpr int kLine = 16 / sizeof(T);  // elements in a line of a matrix that ldmatrix reads
  static constexpr int kDPitch = D + kLine, kEPitch = E + kLine;
  static constexpr int kScores = KEYS / 2, kResults = E / 2;  // of a thread

  struct __align__(16) Shared {
    union {
      T queries[QUERIES * kDPitch];  // until they are in registers
      struct {
        T keys[KEYS * kDPitch], values[KEYS * kEPitch];
      } tile;
    };
    int limits[QUERIES / 16];
  };

  static __device__ __forceinline__ Shared& shared() {
    __shared__ Shared memory;
    return memory;
  }

  static __device__ __forceinline__ T* query(int i, int d) { return shared().queries + i * kDPitch + d; }
  static __device__ __forceinline__ T* key(int j, int d) { return shared().tile.keys + j * kDPitch + d; }
  static __device__ __forceinline__ T* value(int j, int e) { return shared().tile.values + j * kEPitch + e; }

  // chunks.cuh's functions, for a place that one of the three above gives.
  template <class From>
  static __device__ __forceinline__ void put_chunk(void* to, const From* from) {
    convertkit::put_chunk(Staged<T>(to), from);
  }

  template <class From>
  static __device__ __forceinline__ void copy_chunk(void* to, const From* from) {
    convertkit::copy_chunk(Staged<T>(to), from);
  }

  static __device__ __forceinline__ void clear_chunk(void* to) { *Staged<T>(to).chunk = {}; }

  // Waits for all copies of all threads.
  static __device__ __forceinline__ void arrive() {
    commit_copies();
    await_copies<0>();
    __syncthreads();
  }

  // Moves the queries to registers. `widest` gets the greatest `limit` of the block's threads.
  static __device__ __forceinline__ void begin(unsigned* queries, int* widest, int limit) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
    for (int step = 4; step < 32; step *= 2) limit = max(limit, __shfl_xor_sync(kWholeWarp, limit, step));
    if (lane == 0) shared().limits[warp] = limit;
    arrive();
    auto* fragments = reinterpret_cast<unsigned(*)[4]>(queries);
#pragma unroll
    for (int n = 0; n < D / kLine / 2; ++n)
      ldmatrix(fragments[n], query(warp * 16 + lane % 16, (2 * n + lane / 16) * kLine));
#pragma unroll
    for (int n = 0; n < QUERIES / 16; ++n) limit = max(limit, shared().limits[n]);
    *widest = limit;
    __syncthreads();
  }

  static __device__ __forceinline__ void score(float* scores, const unsigned* queries) {
    auto* accumulators = reinterpret_cast<float(*)[4]>(scores);
    auto* fragments = reinterpret_cast<const unsigned(*)[4]>(queries);
#pragma unroll
    for (int n = 0; n < kScores; ++n) scores[n] = 0;
    if constexpr (kIsHalf) score_halves(accumulators, fragments);
    else score_floats(accumulators, fragments);
  }

  static __device__ __forceinline__ void score_halves(float (*scores)[4], const unsigned (*queries)[4]) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int d = 0; d < D; d += 16)
#pragma unroll
      for (int j = 0; j < KEYS; j += 16) {
        unsigned keys[4];
        ldmatrix(keys, key(j + lane / 16 * 8 + lane % 8, d + lane / 8 % 2 * 8));
        mma_m16n8k16(scores[j / 8], queries[d / 16], keys[0], keys[1]);
        mma_m16n8k16(scores[j / 8 + 1], queries[d / 16], keys[2], keys[3]);
      }
  }

  static __device__ __forceinline__ void score_floats(float (*scores)[4], const unsigned (*queries)[4]) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int d = 0; d < D; d += 16) {
      Split<4> left[2], right;
      left[0].set(queries[d / 8]), left[1].set(queries[d / 8 + 1]);
#pragma unroll
      for (int j = 0; j < KEYS; j += 8) {
        unsigned keys[4];
        ldmatrix(keys, key(j + lane % 8, d + lane / 8 * 4));
        right.set(keys);
        add_split_product(scores[j / 8], left, right);
      }
    }
  }

  // The place of a thread's element `n` of one of its two rows.
  static __device__ __forceinline__ int in_row(int row, int n) { return n / 2 * 4 + row * 2 + n % 2; }

  // Turns scores into weights, and fades what was summed under a lower maximum.
  static __device__ __forceinline__ void soften(float* scores, float* tops, float* totals,
                                                float* results, float scale) {
    constexpr float kLog2E = 1.4426950408889634f;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float top = tops[row];
#pragma unroll
      for (int n = 0; n < kScores / 2; ++n) top = fmaxf(top, scores[in_row(row, n)]);
      top = max_of_lanes<4>(top);
      const float fade = exp2f((tops[row] - top) * scale * kLog2E);
      tops[row] = top;
      totals[row] *= fade;
#pragma unroll
      for (int n = 0; n < kResults / 2; ++n) results[in_row(row, n)] *= fade;
#pragma unroll
      for (int n = 0; n < kScores / 2; ++n) {
        float& score = scores[in_row(row, n)];
        score = approximate_exp2((score - top) * (scale * kLog2E));
        totals[row] += score;
      }
    }
  }

  // Weights that a gate has multiplied may be of any size. This counts them, and the results, in a
  // unit for each row: its largest weight so far. They then fit in float16.
  static __device__ __forceinline__ void rescale(float* weights, float* units, float* results) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float unit = units[row];
#pragma unroll
      for (int n = 0; n < kScores / 2; ++n) unit = fmaxf(unit, fabsf(weights[in_row(row, n)]));
      unit = max_of_lanes<4>(unit);
      const float inverse = 1 / unit, change = units[row] / unit;
      units[row] = unit;
#pragma unroll
      for (int n = 0; n < kResults / 2; ++n) results[in_row(row, n)] *= change;
#pragma unroll
      for (int n = 0; n < kScores / 2; ++n) weights[in_row(row, n)] *= inverse;
    }
  }

  static __device__ __forceinline__ void mix(float* results, const float* weights) {
    auto* accumulators = reinterpret_cast<float(*)[4]>(results);
    if constexpr (kIsHalf) mix_halves(accumulators, weights);
    else mix_floats(accumulators, weights);
  }

  // Two fragments of accumulators side by side have the layout of one left operand.
  static __device__ __forceinline__ void mix_halves(float (*results)[4], const float* weights) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < KEYS; j += 16) {
      const float* w = weights + j / 2;
      const unsigned fragment[4] = {pack(w[0], w[1]), pack(w[2], w[3]), pack(w[4], w[5]), pack(w[6], w[7])};
#pragma unroll
      for (int e = 0; e < E; e += 16) {
        unsigned values[4];
        ldmatrix_trans(values, value(j + lane % 16, e + lane / 16 * 8));
        mma_m16n8k16(results[e / 8], fragment, values[0], values[1]);
        mma_m16n8k16(results[e / 8 + 1], fragment, values[2], values[3]);
      }
    }
  }

  // A lane has the weights of the keys 2 t and 2 t + 1, where a left operand has t and t + 4. The order
  // of a sum's terms is free, so it takes the values of those same keys.
  static __device__ __forceinline__ void mix_floats(float (*results)[4], const float* weights) {
    const float* own = shared().tile.values + threadIdx.x % 4 * 2 * kEPitch + threadIdx.x % 32 / 4;
#pragma unroll
    for (int j = 0; j < KEYS; j += 16) {
      Split<4> left[2], right;
#pragma unroll
      for (int n = 0; n < 8; ++n) left[n / 4].set(n % 2 * 2 + n / 2 % 2, weights[j / 2 + n]);
#pragma unroll
      for (int e = 0; e < E; e += 8) {
#pragma unroll
        for (int n = 0; n < 4; ++n) right.set(n, own[(j + n / 2 * 8 + n % 2) * kEPitch + e]);
        add_split_product(results[e / 8], left, right);
      }
    }
  }
};

}  // namespace convertkit
