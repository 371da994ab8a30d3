// Small kernels, right and wrong, for test_emulator.py. Each reads `in` and writes `out`.

// in: A[16][16], then B[16][8], then B again as [8][16]. out: four times A B, each [16][8].
extern "C" __global__ void product(const half* in, float* out, int flaw) {
  __shared__ __align__(16) half a[16][16], b[16][8], transposed[8][16];
  const int lane = threadIdx.x;
  for (int n = lane; n < 256; n += 32) a[n / 16][n % 16] = in[n];
  for (int n = lane; n < 128; n += 32)
    b[n / 8][n % 8] = in[256 + n], transposed[n / 16][n % 16] = in[384 + n];
  __syncwarp();
  unsigned left[4], two[2], four[4], low[1], high[1];
  float c[4][4] = {};
  convertkit::ldmatrix(left, &a[lane % 16][lane / 16 * 8]);
  convertkit::ldmatrix_trans(two, b[lane % 16]);
  convertkit::mma_m16n8k16(c[0], left, two[0], two[1]);
  convertkit::ldmatrix(two, &transposed[lane % 8][lane / 8 % 2 * 8]);
  convertkit::mma_m16n8k16(c[1], left, two[0], two[1]);
  convertkit::ldmatrix(low, transposed[lane % 8]);
  convertkit::ldmatrix_trans(high, b[8 + lane % 8]);
  convertkit::mma_m16n8k16(c[2], left, low[0], high[0]);
  convertkit::ldmatrix_trans(four, b[(lane + lane / 16 * 8) % 16]);
  convertkit::mma_m16n8k16(c[3], left, four[3], four[2]);
  for (int n = 0; n < 16; ++n)
    out[n / 4 * 128 + (lane / 4 + n / 2 % 2 * 8) * 8 + lane % 4 * 2 + n % 2] = c[n / 4][n % 4];
}

extern "C" __global__ void shuffles(const half* in, float* out, int flaw) {
  const int lane = threadIdx.x;
  out[lane] = __shfl_sync(~0u, lane, 11, 8);
  out[32 + lane] = __shfl_up_sync(~0u, lane, 3, 16);
  out[64 + lane] = __shfl_down_sync(~0u, (double)lane, 3);
  out[96 + lane] = __shfl_xor_sync(~0u, lane, 5);
  if (lane < 16) out[128 + lane] = __ballot_sync(0xffff, lane % 8 == 1);
  else out[128 + lane] = __ballot_sync(0xffff0000, lane == 16);
}

enum { kNone, kNoBarrier, kNoWait, kShortWait, kNoCommit, kEarlyRefill };

// 64 threads copy two stages of 512 halves, and read each backwards. The last 16 bytes of a stage
// are half filled with zeros.
extern "C" __global__ void pipeline(const half* in, float* out, int flaw) {
#if __CUDA_ARCH__ >= 800
  __shared__ __align__(16) half stages[2][512];
  const int own = threadIdx.x * 8;
  for (int stage = 0; stage < 2; ++stage) {
    convertkit::cp_async(stages[stage] + own, in + stage * 512 + own, own == 504 ? 8 : 16);
    if (flaw != kNoCommit) convertkit::commit_copies();
  }
  for (int stage = 0; stage < 2; ++stage) {
    if (flaw != kNoWait) {
      if (stage == 0 || flaw == kShortWait) convertkit::await_copies<1>();
      else convertkit::await_copies<0>();
    }
    if (flaw != kNoBarrier) __syncthreads();
    for (int n = own; n < own + 8; ++n) out[stage * 512 + n] = stages[stage][511 - n];
    if (flaw == kEarlyRefill) convertkit::cp_async(stages[stage] + own, in + own);
  }
#endif
}

extern "C" __global__ void __launch_bounds__(64) misuse(const half* in, float* out, int flaw) {
  __shared__ __align__(16) half tile[64];
  __shared__ half unaligned[64];
  const int lane = threadIdx.x;
  unsigned one[1], four[4] = {};
  float c[4] = {};
  if (flaw == 1) convertkit::ldmatrix(one, tile + 4);
  if (flaw == 2) convertkit::ldmatrix(one, unaligned);
  if (flaw == 3) convertkit::ldmatrix(one, in);
  if (flaw == 4) convertkit::ldmatrix(one, tile + lane * 8);  // valid from sm_80 on
  if (flaw == 5 && lane < 16) convertkit::mma_m16n8k16(c, four, 0, 0);
  if (flaw == 6 && lane < 16) __shfl_xor_sync(~0u, lane, 16);
  if (flaw == 7 && lane < 16) __shfl_xor_sync(~0u, lane, 1);
  if (flaw == 7) __syncthreads();
  if (flaw == 8 && lane < 16) __syncthreads();
  if (flaw == 9) *(float4*)(out + 2) = make_float4(0, 0, 0, 0);
  if (flaw == 10) {
    __shared__ float large[12 * 1024];
    out[0] = large[0];
  }
#if __CUDA_ARCH__ >= 800
  if (flaw == 11) convertkit::cp_async(tile, in + 4);
  if (flaw == 12) convertkit::cp_async(out, in);
  if (flaw == 13) convertkit::cp_async(tile, tile + 8);
  if (flaw == 14) convertkit::cp_async(tile, in, 17);
#endif
}
