// What compiled kernels (device.h) ask of the emulated multiprocessor (machine.cc).
#include <stddef.h>
#include <stdint.h>

namespace emulator {
struct Index { unsigned x; };  // a kernel that uses y or z does not compile
struct Kernel { const char* name; int architecture; unsigned launch_bound; };

enum Shuffle { kIndex, kUp, kDown, kButterfly };

extern "C" Index threadIdx, blockIdx, blockDim, gridDim;

void run(const Kernel& kernel, unsigned blocks, unsigned count, unsigned dynamic_bytes,
         void (*body)(void*), void* subject);
void trap();

// This block's copy of the `__shared__` variable that `declaration` stands for.
void* static_shared(const void* declaration, size_t size, size_t alignment);
char* dynamic_shared();
size_t shared_address(const void* pointer);

void barrier(int line);
void sync_warp(unsigned mask);
unsigned ballot(unsigned mask, bool vote);
uint64_t shuffle(Shuffle mode, unsigned mask, uint64_t value, int operand, int width);

void ldmatrix(int count, bool transposed, unsigned* const* to, unsigned row);
void mma(int depth, float* const* d, const unsigned* a, const unsigned* b, const float* c);
void mma_tf32(float* const* d, const unsigned* a, const unsigned* b, const float* c);
void cp_async(unsigned to, const void* from, unsigned size, unsigned source_size);
void commit_group();
void wait_group(int pending);

void launch_dependents();
void wait_for_prerequisites();

void fence_proxy();
void wgmma_fence();
void wgmma(int columns, float* d, uint64_t a, uint64_t b);
void wgmma_commit();
void wgmma_wait(int pending);
}  // namespace emulator
