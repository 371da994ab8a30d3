// One multiprocessor, as unforgiving as the CUDA and PTX manuals allow. What they leave undefined
// either ends the process with a message, or gives bytes of 0xff: NaN, in every float type.
//
// Blocks run one after another. Their threads are fibers. A warp runs alone as far as the next
// barrier, and a lane as far as the next warp-wide instruction, in an order that alternates between
// blocks. So a missing barrier changes the result.
#undef _FORTIFY_SOURCE  // it forbids a longjmp to another stack
#include "machine.h"

#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

namespace emulator {
Index threadIdx, blockIdx, blockDim, gridDim;

namespace {
constexpr unsigned kWarp = 32, kAllLanes = ~0u, kMostThreads = 1024, kStack = 1 << 16;
constexpr unsigned kMostStatic = 48 << 10;  // on every architecture; more would have to be dynamic
constexpr unsigned kMostVariables = 256, kMostCopies = 256, kMostProducts = 32;

struct Thread;
using Instruction = void(Thread* warp, unsigned lane);  // gives one lane its result
enum State { kRunning, kInWarp, kAtBarrier, kExited };
struct Copy { char* to; const void* from; unsigned size, source_size; int group; };
struct Product { uint64_t a, b, checksum; int columns, group; };  // a wgmma that is under way

struct Thread {
  State state;
  Instruction* instruction;
  unsigned mask;
  int variant;  // of the instruction, or the line of the barrier
  union {
    struct { uint64_t value; int operand, width; } shuffle;
    struct { unsigned a[4], b[2]; float c[4]; } mma;
    unsigned row;
    bool vote;
  } in;
  union { uint64_t value; unsigned registers[4]; float sums[4]; } out;
  int groups;  // committed so far
  unsigned copy_count;
  Copy* copies;
  bool has_let_start, has_waited;  // for other kernels
  bool has_unfenced_copies, has_fenced_registers;
  int product_groups;
  unsigned product_count;
  Product products[kMostProducts];
  float *accumulators, in_flight[128];  // while products are under way, the first hold no value
  jmp_buf context;
};

struct Variable { const void* declaration; size_t start, size; };

Thread threads[kMostThreads], *self;
unsigned fiber_count;
char* stacks;
jmp_buf scheduler;
const Kernel* kernel;
void (*body)(void*);
void* subject;

alignas(4096) char shared[1 << 20];
Variable variables[kMostVariables];
size_t variable_count, shared_end, static_size, dynamic_size;
bool copies_were_fenced;  // by every thread, at the last barrier
float half_values[1 << 16];

void require(bool holds, const char* complaint) {
  if (holds) return;
  fprintf(stderr, "emulator: %s (%s, block %u, thread %u)\n", complaint, kernel->name, blockIdx.x,
          threadIdx.x);
  abort();
}

// Shared memory

char* shared_bytes(unsigned address, unsigned size) {
  require(address % size == 0, "misaligned shared address");
  for (size_t n = 0; n < variable_count; ++n)
    if (address >= variables[n].start && address + size <= variables[n].start + variables[n].size)
      return shared + address;
  require(false, "an address outside every shared variable");
  return nullptr;
}

bool within(const void* pointer, const char* start, size_t size) {
  return (uintptr_t)pointer - (uintptr_t)start < size;
}

// Scheduling

__attribute__((noinline)) void give_way(State state) {
  self->state = state;
  if (!_setjmp(self->context)) _longjmp(scheduler, 1);
}

void fiber() {
  for (;;) give_way(kExited), body(subject);
}

__attribute__((noinline)) void make_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks + size_t{fiber_count} * kStack;
  context.uc_stack.ss_size = kStack;
  makecontext(&context, fiber, 0);
  self = threads + fiber_count++;
  self->copies = (Copy*)malloc(kMostCopies * sizeof(Copy));
  if (!_setjmp(scheduler)) setcontext(&context);
}

void select(Thread* thread) { self = thread, threadIdx.x = thread - threads; }

__attribute__((noinline)) void resume(Thread* thread) {
  select(thread);
  if (!_setjmp(scheduler)) _longjmp(thread->context, 1);
}

void join_warp(Instruction* instruction, unsigned mask, int variant) {
  require(mask >> (self - threads) % kWarp & 1, "a lane that is not in its own mask");
  self->instruction = instruction, self->mask = mask, self->variant = variant;
  give_way(kInWarp);
}

// Runs the instruction that `first` waits at, if every lane of its mask is there or has exited.
bool execute(Thread* warp, const Thread& first) {
  unsigned present = 0;
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    const Thread& t = warp[lane];
    if (!(first.mask >> lane & 1) || t.state == kExited) continue;
    if (t.state != kInWarp || t.instruction != first.instruction || t.mask != first.mask ||
        t.variant != first.variant)
      return false;
    present |= 1u << lane;
  }
  for (unsigned lane = 0; lane < kWarp; ++lane)
    if (present >> lane & 1) warp[lane].mask = present;
  for (unsigned lane = 0; lane < kWarp; ++lane)
    if (present >> lane & 1) select(warp + lane), first.instruction(warp, lane);
  for (unsigned lane = 0; lane < kWarp; ++lane)
    if (present >> lane & 1) warp[lane].state = kRunning;
  return true;
}

void run_warp(Thread* warp, bool ascending) {
  for (bool waiting = true; waiting;) {
    for (unsigned n = 0; n < kWarp; ++n)
      if (Thread* t = warp + (ascending ? n : kWarp - 1 - n); t->state == kRunning) resume(t);
    bool moved = waiting = false;
    for (unsigned lane = 0; lane < kWarp; ++lane)
      if (warp[lane].state == kInWarp) waiting = true, moved |= execute(warp, warp[lane]);
    require(moved || !waiting, "a warp-wide instruction that only some lanes of its mask reach");
  }
}

void run_block(unsigned count, bool ascending) {
  unsigned warps = (count + kWarp - 1) / kWarp;
  variable_count = shared_end = static_size = 0;
  for (Thread* t = threads; t < threads + warps * kWarp; ++t) {
    t->state = t < threads + count ? kRunning : kExited;
    t->groups = t->copy_count = t->product_groups = t->product_count = 0;
    t->has_let_start = t->has_waited = t->has_unfenced_copies = t->has_fenced_registers = false;
  }
  for (;;) {
    for (unsigned n = 0; n < warps; ++n)
      run_warp(threads + (ascending ? n : warps - 1 - n) * kWarp, ascending);
    bool exited = threads[0].state == kExited;
    copies_were_fenced = true;
    for (unsigned n = 0; n < count; ++n) {
      const Thread& t = threads[n];
      require(exited ? t.state == kExited : t.state == kAtBarrier && t.variant == threads[0].variant,
              "a barrier that only some threads reach");
      require(!exited || t.has_waited || !t.has_let_start, "an end before the previous kernel's");
      copies_were_fenced &= !t.has_unfenced_copies;
    }
    if (exited) return;
    for (unsigned n = 0; n < count; ++n) threads[n].state = kRunning;
  }
}

// Warp-wide instructions

void do_nothing(Thread*, unsigned) {}

void do_ballot(Thread* warp, unsigned lane) {
  warp[lane].out.value = 0;
  for (unsigned n = 0; n < kWarp; ++n)
    if (warp[lane].mask >> n & 1 && warp[n].in.vote) warp[lane].out.value |= 1u << n;
}

// A lane whose source is beyond its segment of `width` lanes keeps its own value. A butterfly may
// read an earlier segment.
void do_shuffle(Thread* warp, unsigned lane) {
  Thread& t = warp[lane];
  int width = t.in.shuffle.width, operand = t.in.shuffle.operand & 31, own = lane;
  require(width > 0 && width <= 32 && !(width & (width - 1)), "a shuffle of an invalid width");
  int first = own & -width, last = first + width - 1;
  int source = t.variant == kIndex ? first + operand % width
               : t.variant == kUp  ? own - operand
               : t.variant == kDown ? own + operand
                                    : own ^ operand;
  if (t.variant == kUp ? source < first : source > last) source = own;
  require(t.mask >> source & 1, "a shuffle from a lane that takes no part");
  t.out.value = warp[source].in.shuffle.value;
}

// Lanes 8 i to 8 i + 7 give the rows of matrix i, and four consecutive lanes receive a row.
void do_ldmatrix(Thread* warp, unsigned lane) {
  Thread& t = warp[lane];
  require(t.mask == kAllLanes, "ldmatrix in a warp that is not whole");
  unsigned count = t.variant / 2, transposed = t.variant % 2;
  if (lane < 8 * count || kernel->architecture <= 750) shared_bytes(t.in.row, 16);
  for (unsigned matrix = 0; matrix < count; ++matrix) {
    uint16_t pair[2];
    for (unsigned i = 0; i < 2; ++i) {
      unsigned row = lane / 4, column = lane % 4 * 2 + i;
      const char* start = shared_bytes(warp[8 * matrix + (transposed ? column : row)].in.row, 16);
      memcpy(pair + i, start + 2 * (transposed ? row : column), 2);
    }
    t.out.registers[matrix] = pair[0] | unsigned{pair[1]} << 16;
  }
}

float element(const unsigned* registers, int i) {
  return half_values[registers[i / 2] >> i % 2 * 16 & 0xffff];
}

// The manual's "Matrix Fragments for mma.m16n8k16 with floating point type". Those for m16n8k8 are
// its a0 to a3, b0 and b1.
void do_mma(Thread* warp, unsigned lane) {
  static float a[16][16], b[16][8];
  Thread& t = warp[lane];
  require(t.mask == kAllLanes, "mma in a warp that is not whole");
  int depth = t.variant;
  for (unsigned n = 0; lane == 0 && n < kWarp; ++n) {
    int group = n >> 2, in_group = n % 4;
    for (int i = 0; i < depth / 2; ++i) {
      int row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
      a[row][in_group * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = element(warp[n].in.mma.a, i);
    }
    for (int i = 0; i < depth / 4; ++i)
      b[in_group * 2 + (i & 1) + (i >= 2 ? 8 : 0)][group] = element(warp[n].in.mma.b, i);
  }
  for (int i = 0; i < 4; ++i) {
    int row = (lane >> 2) + (i >= 2 ? 8 : 0), column = lane % 4 * 2 + (i & 1);
    float sum = t.in.mma.c[i];
    for (int k = 0; k < depth; ++k) sum += a[row][k] * b[k][column];
    t.out.sums[i] = sum;
  }
}

// The manual's "Matrix Fragments for mma.m16n8k8", for .tf32. The 13 low bits are ignored.
void do_mma_tf32(Thread* warp, unsigned lane) {
  Thread& t = warp[lane];
  require(t.mask == kAllLanes, "mma in a warp that is not whole");
  auto value = [](unsigned bits) { return __builtin_bit_cast(float, bits >> 13 << 13); };
  for (int i = 0; i < 4; ++i) {
    double sum = t.in.mma.c[i];
    for (int k = 0; k < 8; ++k) {
      unsigned a = warp[lane / 4 * 4 + k % 4].in.mma.a[i / 2 + k / 4 * 2];
      unsigned b = warp[(lane % 4 * 2 + i % 2) * 4 + k % 4].in.mma.b[k / 4];
      sum += double{value(a)} * value(b);
    }
    float rounded = sum;  // tensor cores round towards zero
    t.out.sums[i] = isfinite(rounded) && fabs(rounded) > fabs(sum) ? nextafterf(rounded, 0) : rounded;
  }
}

// The manual's "Shared Memory Matrix Layout": a matrix is made of swizzled blocks of 8 lines. A line
// runs along the depth, or along the columns if the matrix is transposed.
uint16_t matrix_element(uint64_t descriptor, bool transposed, unsigned outer, unsigned k) {
  auto field = [&](int first) { return (descriptor >> first & 0x3fff) * 16; };
  unsigned mode = descriptor >> 62, line = 256 >> mode, leading = field(16), stride = field(32);
  require(mode && !(descriptor >> 46 & 0xffff), "a matrix descriptor that is not emulated");
  unsigned address = field(0) + (transposed
      ? outer * 2 / line * leading + outer * 2 % line + k / 8 * stride + k % 8 * line
      : outer / 8 * stride + outer % 8 * line + k * 2);
  address ^= address >> 3 & (line - 16);
  return *(uint16_t*)shared_bytes(address, 2);
}

float wgmma_a[16][16], wgmma_b[256][16];

// Reads what the current warp multiplies, and gives a checksum.
uint64_t read_operands(const Product& product) {
  uint64_t checksum = 0;
  auto read = [&](uint64_t descriptor, bool transposed, unsigned outer, float* to) {
    for (unsigned k = 0; k < 16; ++k) {
      uint16_t bits = matrix_element(descriptor, transposed, outer, k);
      to[k] = half_values[bits], checksum = checksum * 65599 + bits;
    }
  };
  for (unsigned row = 0; row < 16; ++row)
    read(product.a, false, threadIdx.x / kWarp % 4 * 16 + row, wgmma_a[row]);
  for (int column = 0; column < product.columns; ++column) read(product.b, true, column, wgmma_b[column]);
  return checksum;
}

void do_wgmma(Thread* warp, unsigned lane) {
  Thread& t = warp[lane];
  Product &product = t.products[t.product_count - 1], &first = warp->products[t.product_count - 1];
  require(t.mask == kAllLanes && blockDim.x % 128 == 0, "wgmma in a warpgroup that is not whole");
  require(product.a == first.a && product.b == first.b, "wgmma with descriptors that differ by lane");
  if (lane == 0) product.checksum = read_operands(product);
  for (int i = 0; i < product.columns / 2; ++i) {
    const float *a = wgmma_a[lane / 4 + i / 2 % 2 * 8], *b = wgmma_b[i / 4 * 8 + lane % 4 * 2 + i % 2];
    for (int k = 0; k < 16; ++k) t.in_flight[i] += a[k] * b[k];
  }
}

__attribute__((constructor)) void power_on() {
  stacks = (char*)malloc(size_t{kMostThreads} * kStack);
  for (unsigned n = 0; n < 1 << 16; ++n) half_values[n] = __builtin_bit_cast(_Float16, uint16_t(n));
}
}  // namespace

void run(const Kernel& wanted, unsigned blocks, unsigned count, unsigned dynamic_bytes,
         void (*function)(void*), void* call) {
  static pthread_mutex_t busy = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&busy);
  kernel = &wanted, body = function, subject = call;
  gridDim.x = blocks, blockDim.x = count, dynamic_size = dynamic_bytes;
  // Of the cards that run sm_80 code, sm_86 has the least.
  int most_shared = kernel->architecture >= 900 ? 227 : kernel->architecture >= 800 ? 99 : 64;
  require(dynamic_bytes <= most_shared * 1024, "more dynamic shared memory than a block can have");
  require(count && count <= kMostThreads, "a block of an invalid size");
  require(count <= kernel->launch_bound, "more threads than __launch_bounds__ allows");
  require(blocks && blocks <= 0x7fffffff, "a grid of an invalid size");
  while (fiber_count < count) make_fiber();
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block(count, blockIdx.x % 2);
  pthread_mutex_unlock(&busy);
}

void trap() { require(false, "a trap"); }

// A variable gets the alignment that it asks for and no more, and a gap on both sides.
static char* shared_variable(const void* declaration, size_t size, size_t alignment, bool is_static) {
  for (size_t n = 0; n < variable_count; ++n)
    if (variables[n].declaration == declaration) return shared + variables[n].start;
  require((static_size += size * is_static) <= kMostStatic, "more than 48 KB of static shared memory");
  require(variable_count < kMostVariables, "too many shared variables to emulate");
  size_t start = (shared_end / 1024 + 2) * 1024 + alignment;
  variables[variable_count++] = {declaration, start, size};
  memset(shared + shared_end, 0xff, start + size + 1024 - shared_end);
  shared_end = start + size;
  return shared + start;
}

void* static_shared(const void* declaration, size_t size, size_t alignment) {
  return shared_variable(declaration, size, alignment, true);
}

char* dynamic_shared() { return shared_variable(&dynamic_size, dynamic_size, 16, false); }

size_t shared_address(const void* pointer) {
  return within(pointer, shared, sizeof shared) ? (const char*)pointer - shared : 0;
}

void barrier(int line) { self->variant = line, give_way(kAtBarrier); }

void sync_warp(unsigned mask) { join_warp(do_nothing, mask, 0); }

unsigned ballot(unsigned mask, bool vote) {
  self->in.vote = vote;
  join_warp(do_ballot, mask, 0);
  return self->out.value;
}

uint64_t shuffle(Shuffle mode, unsigned mask, uint64_t value, int operand, int width) {
  self->in.shuffle = {value, operand, width};
  join_warp(do_shuffle, mask, mode);
  return self->out.value;
}

void ldmatrix(int count, bool transposed, unsigned* const* to, unsigned row) {
  self->in.row = row;
  join_warp(do_ldmatrix, kAllLanes, 2 * count + transposed);
  for (int i = 0; i < count; ++i) *to[i] = self->out.registers[i];
}

void mma(int depth, float* const* d, const unsigned* a, const unsigned* b, const float* c) {
  memcpy(self->in.mma.a, a, depth), memcpy(self->in.mma.b, b, depth / 2);
  memcpy(self->in.mma.c, c, sizeof self->in.mma.c);
  join_warp(do_mma, kAllLanes, depth);
  for (int i = 0; i < 4; ++i) *d[i] = self->out.sums[i];
}

void mma_tf32(float* const* d, const unsigned* a, const unsigned* b, const float* c) {
  memcpy(self->in.mma.a, a, sizeof self->in.mma.a), memcpy(self->in.mma.b, b, sizeof self->in.mma.b);
  memcpy(self->in.mma.c, c, sizeof self->in.mma.c);
  join_warp(do_mma_tf32, kAllLanes, 0);
  for (int i = 0; i < 4; ++i) *d[i] = self->out.sums[i];
}

// The copy may land at any time up to its wait, so until then the destination holds neither value.
void cp_async(unsigned to, const void* from, unsigned size, unsigned source_size) {
  require(source_size <= size, "cp.async with a source size above its copy size");
  require((uintptr_t)from % size == 0, "misaligned global address");
  require(!within(from, shared, sizeof shared) && !within(from, stacks, kMostThreads * kStack),
          "cp.async from outside global memory");
  require(self->copy_count < kMostCopies, "too many copies in flight to emulate");
  char* destination = (char*)memset(shared_bytes(to, size), 0xff, size);
  self->copies[self->copy_count++] = {destination, from, size, source_size, self->groups};
}

void commit_group() { ++self->groups; }

void wait_group(int pending) {
  unsigned left = 0;
  for (unsigned n = 0; n < self->copy_count; ++n) {
    Copy copy = self->copies[n];
    if (copy.group >= self->groups - pending) self->copies[left++] = copy;
    else memcpy(memset(copy.to, 0, copy.size), copy.from, copy.source_size);
  }
  self->has_unfenced_copies |= left < self->copy_count;
  self->copy_count = left;
}

// Kernels never overlap here. But one that ends without waiting would free its successor to race.
void launch_dependents() { self->has_let_start = true; }
void wait_for_prerequisites() { self->has_waited = true; }

void fence_proxy() { self->has_unfenced_copies = false; }
void wgmma_fence() { self->has_fenced_registers = true; }

// The operands may be read at any time up to the wait, so they must not change until then.
void wgmma(int columns, float* d, uint64_t a, uint64_t b) {
  require(copies_were_fenced, "wgmma after copies with no proxy fence");
  require(self->has_fenced_registers, "wgmma with no wgmma.fence");
  require(self->product_count < kMostProducts, "too many products in flight to emulate");
  if (!self->product_count) {
    memcpy(self->in_flight, self->accumulators = d, columns / 2 * sizeof(float));
    memset(d, 0xff, columns / 2 * sizeof(float));
  }
  require(d == self->accumulators, "products in flight for several accumulators are not emulated");
  self->products[self->product_count++] = {a, b, 0, columns, self->product_groups};
  join_warp(do_wgmma, kAllLanes, columns);
}

void wgmma_commit() { ++self->product_groups; }

void wgmma_wait(int pending) {
  unsigned left = 0;
  for (unsigned n = 0; n < self->product_count; ++n) {
    Product product = self->products[n];
    if (product.group >= self->product_groups - pending) self->products[left++] = product;
    else if (threadIdx.x % kWarp == 0)
      require(read_operands(product) == product.checksum, "operands that change during a wgmma");
  }
  if (self->product_count && !left) {
    memcpy(self->accumulators, self->in_flight, self->products->columns / 2 * sizeof(float));
    self->has_fenced_registers = false;
  }
  self->product_count = left;
}
}  // namespace emulator
