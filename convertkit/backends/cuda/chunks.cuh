// Moves chunks of eight elements, which in float16 are the 16 bytes that one instruction can move.
//
// From sm_80 on, a copy to shared memory that converts nothing is asynchronous. Other threads may
// read it after `commit_copies`, `await_copies` and a barrier.
#include "ptx.cuh"

namespace convertkit {

constexpr int kChunk = 8;
constexpr unsigned kWholeWarp = 0xffffffffu;

template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Aligned {
  T at[COUNT];
};

// The place of a chunk in shared memory, which is aligned to 16 bytes.
template <class T>
struct Staged {
  Aligned<T, kChunk>* chunk;
  __device__ explicit Staged(void* place) : chunk(static_cast<Aligned<T, kChunk>*>(place)) {}
};

__device__ __forceinline__ bool is_aligned(const void* pointer) {
  return reinterpret_cast<unsigned long long>(pointer) % 16 == 0;
}

// Two floats as the halves of one register.
__device__ __forceinline__ unsigned pack(float low, float high) {
  const half2 pair = __floats2half2_rn(low, high);
  unsigned bits;
  memcpy(&bits, &pair, sizeof bits);
  return bits;
}

// Moves COUNT elements between registers and global memory, where they are aligned to their size.
template <int COUNT, class T>
__device__ __forceinline__ void load_vector(T* to, const T* from) {
  const auto vector = *reinterpret_cast<const Aligned<T, COUNT>*>(from);
#pragma unroll
  for (int n = 0; n < COUNT; ++n) to[n] = vector.at[n];
}

template <int COUNT, class T>
__device__ __forceinline__ void store_vector(T* to, const T* from) {
  Aligned<T, COUNT> vector;
#pragma unroll
  for (int n = 0; n < COUNT; ++n) vector.at[n] = from[n];
  *reinterpret_cast<Aligned<T, COUNT>*>(to) = vector;
}

// Reads a chunk from any address.
template <class T>
__device__ __forceinline__ Aligned<T, kChunk> read_chunk(const T* from) {
  if (is_aligned(from)) return *reinterpret_cast<const Aligned<T, kChunk>*>(from);
  Aligned<T, kChunk> chunk;
#pragma unroll
  for (int n = 0; n < kChunk; ++n) chunk.at[n] = from[n];
  return chunk;
}

// `put_chunk` is from registers, and `copy_chunk` from global memory. A `float*` is in registers.
template <class T>
__device__ __forceinline__ void put_chunk(float* to, const T* from) {
#pragma unroll
  for (int n = 0; n < kChunk; ++n) to[n] = static_cast<float>(from[n]);
}

__device__ __forceinline__ void put_chunk(Staged<half> to, const float* from) {
  Aligned<half, kChunk> rounded;
#pragma unroll
  for (int n = 0; n < kChunk; ++n) rounded.at[n] = saturated_half(from[n]);
  *to.chunk = rounded;
}

template <class T>
__device__ __forceinline__ void put_chunk(Staged<float> to, const T* from) {
  Aligned<float, kChunk> chunk;
  put_chunk(chunk.at, from);
  *to.chunk = chunk;
}

template <class Place, class T>
__device__ __forceinline__ void copy_chunk(Place to, const T* from) {
  put_chunk(to, read_chunk(from).at);
}

template <class T>
__device__ __forceinline__ void copy_chunk(Staged<T> to, const T* from) {
  if (kLevel >= 80 && is_aligned(from)) {
#pragma unroll
    for (int n = 0; n < kChunk; n += 16 / sizeof(T)) cp_async(to.chunk->at + n, from + n);
  } else {
    *to.chunk = read_chunk(from);
  }
}

// Halves to registers, two to each. Until they are unpacked, nothing waits for them to arrive.
__device__ __forceinline__ void put_chunk(unsigned* to, const float* from) {
#pragma unroll
  for (int n = 0; n < kChunk / 2; ++n) to[n] = pack(from[2 * n], from[2 * n + 1]);
}

__device__ __forceinline__ void copy_chunk(unsigned* to, const half* from) {
  if (is_aligned(from)) {
    const auto words = *reinterpret_cast<const Aligned<unsigned, kChunk / 2>*>(from);
#pragma unroll
    for (int n = 0; n < kChunk / 2; ++n) to[n] = words.at[n];
  } else {
    float gathered[kChunk];
    put_chunk(gathered, from);
    put_chunk(to, gathered);
  }
}

__device__ __forceinline__ float unpack(unsigned bits, int which) {
  half2 pair;
  memcpy(&pair, &bits, sizeof pair);
  return which ? __high2float(pair) : __low2float(pair);
}

// Over each LANES neighbouring lanes, which all get the result. The whole warp must call these.
template <int LANES>
__device__ __forceinline__ float sum_of_lanes(float x) {
#pragma unroll
  for (int step = 1; step < LANES; step *= 2) x += __shfl_xor_sync(kWholeWarp, x, step);
  return x;
}

template <int LANES>
__device__ __forceinline__ float max_of_lanes(float x) {
#pragma unroll
  for (int step = 1; step < LANES; step *= 2) x = fmaxf(x, __shfl_xor_sync(kWholeWarp, x, step));
  return x;
}

}  // namespace convertkit
