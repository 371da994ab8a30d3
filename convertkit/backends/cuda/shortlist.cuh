// The first few elements of a long row, in two passes of a block of 32 warps.
//
// The first pass finds each warp's best element. At least k elements are as good as the k-th of
// those, and seldom many more. The second pass lists them in shared memory, where each finds its place
// by counting those before it. If ties overflow the list, select.cuh has to do the work.
#include "select.cuh"

namespace convertkit {

constexpr int kShortlistWarps = 32, kMostListed = 1024;

struct Shortlist {
  SortKey bests[kShortlistWarps], keys[kMostListed];
  int positions[kMostListed], count;
};

__device__ __forceinline__ Shortlist& shortlist() {
  __shared__ Shortlist state;
  return state;
}

// The better of an element and `best`. Smaller keys are better.
template <class T>
__device__ __forceinline__ SortKey better_key(T value, bool descending, SortKey best) {
  const SortKey key = descending ? ~sort_key(value) : sort_key(value);
  return key < best ? key : best;
}

__device__ __forceinline__ SortKey least_of_warp(SortKey key) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const SortKey other = __shfl_xor_sync(~0u, key, step);
    key = other < key ? other : key;
  }
  return key;
}

// From each thread's best key, the worst key that can be among the `wanted` best.
__device__ __forceinline__ SortKey shortlist_bound(SortKey best, int wanted) {
  Shortlist& s = shortlist();
  const int lane = threadIdx.x % 32;
  best = least_of_warp(best);
  if (lane == 0) s.bests[threadIdx.x / 32] = best;
  if (threadIdx.x == 0) s.count = 0;
  __syncthreads();
  int as_good = 0;
#pragma unroll
  for (int warp = 0; warp < kShortlistWarps; ++warp) as_good += s.bests[warp] <= s.bests[lane];
  return least_of_warp(as_good >= wanted ? s.bests[lane] : ~0ull);
}

template <class T>
__device__ __forceinline__ void list_if_within(T value, bool descending, int position, SortKey bound) {
  Shortlist& s = shortlist();
  const SortKey key = better_key(value, descending, ~0ull);
  if (key > bound) return;
  const int slot = atomicAdd(&s.count, 1);
  if (slot < kMostListed) s.keys[slot] = key, s.positions[slot] = position;
}

// Fills `chosen` in order, and says whether it could. The two passes may round a computed element
// differently, so the list can even be too short.
__device__ __forceinline__ int choose_from_shortlist(int wanted, int* chosen) {
  Shortlist& s = shortlist();
  const int own = threadIdx.x;
  __syncthreads();
  if (s.count < wanted || s.count > kMostListed) return 0;
  if (own < s.count) {
    int before = 0;
    for (int n = 0; n < s.count; ++n)
      before += s.keys[n] < s.keys[own] || (s.keys[n] == s.keys[own] && s.positions[n] < s.positions[own]);
    if (before < wanted) chosen[before] = s.positions[own];
  }
  return 1;
}

}  // namespace convertkit
