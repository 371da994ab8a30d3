// Stands in for both libcuda and libcudart, as NVIDIA's API reference describes them.
//
// Device memory is host memory, filled with NaN, and compiled code is the path of a host library made
// by emulation.py. There are two GPUs. A forked child can neither use nor free anything.
//
// Work is queued on its stream, and runs only when something waits for it, so a missing wait leaves
// stale data. The legacy stream and a GPU's blocking streams wait for each other.
//
// A capturing stream records its work. The capture is invalidated by waiting for that stream or its
// GPU, by a copy of pageable memory, by using the legacy stream if the stream is a blocking one, and,
// unless its mode is relaxed, by allocating or freeing.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  kInvalid = 1, kOutOfMemory = 2, kNotInitialized = 3, kNoSuchDevice = 101, kBadHandle = 400,
  kIllegalState = 401, kNotFound = 500, kNotSupported = 801, kCaptureUnsupported = 900, kCaptureInvalidated = 901,
  kCaptureImplicit = 906, kCaptureWrongThread = 908,
};
enum { kToDevice = 1, kToHost = 2, kOnDevice = 3 };
enum { kMultiprocessors = 16, kMajor = 75, kMinor = 76 };
enum { kGlobal, kThreadLocal, kRelaxed };
enum { kGpus = 2, kMostStreams = 256 };

typedef struct { unsigned grid[3], block[3], shared; void* stream; } Config;
typedef void* Prepare(void** arguments);
typedef struct { void (*run)(void* self, unsigned blocks, unsigned threads, unsigned shared); } Call;
typedef struct Stream Stream;
typedef struct { Stream* stream; long position; } Event;

typedef struct Work {
  enum { kKernel, kCopy, kWait, kGraph } kind;
  Call* call;
  Config config;
  Prepare* function;
  void *to, *staged;
  const void* from;
  size_t size;
  Event event;
  struct Work *graph, *next;
} Work;

typedef struct { Work* nodes; int gpu, destroyed; } Graph;

struct Stream {
  int gpu, blocking;
  Work *first, *last;
  long queued, done;
  int capturing, invalidated, mode;
  pthread_t capturer;
  Work *recorded, **record_end;
};

typedef struct Memory { char* start; size_t size; int pinned; struct Memory* next; } Memory;

// Counters for the tests. `launches` counts kernels and graphs, and `kernels` those outside graphs.
// `copies` is by direction. `waits` counts all calls that block the host until queued work is done.
int emulator_contexts[kGpus], emulator_allocations[kGpus], emulator_launches[kGpus];
int emulator_kernels, emulator_replays, emulator_captures, emulator_live_graphs, emulator_overlaps;
int emulator_copies[4], emulator_pageable_copies, emulator_waits, emulator_device_waits;
size_t emulator_memory = 1ul << 34, emulator_memory_used;

static __thread int* context;  // the current GPU's entry in emulator_contexts
static pid_t owner;
static Stream streams[kMostStreams] = {{.gpu = 0}, {.gpu = 1}};  // first the legacy ones
static int stream_count = kGpus;
static Memory* memories;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void unlock(int* unused) { pthread_mutex_unlock(&mutex); }
static int forked(void) { return owner && owner != getpid() ? kNotInitialized : 0; }
#define ENTER if (forked()) return forked(); \
  __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&mutex)
#define TRY(call) do { int code = (call); if (code) return code; } while (0)

static int current(void) { return context ? context - emulator_contexts : 0; }
static int is_legacy(const Stream* stream) { return stream < streams + kGpus; }
static Stream* stream_of(void* handle) { return (size_t)handle <= 1 ? streams + current() : handle; }

// Queues

static void finish(Stream* stream, long position);

static void run(const Work* work) {
  const Config* config = &work->config;
  switch (work->kind) {
    case kKernel: work->call->run(work->call, config->grid[0], config->block[0], config->shared); break;
    case kCopy: memcpy(work->to, work->from, work->size); break;
    case kWait: finish(work->event.stream, work->event.position); break;
    case kGraph: for (const Work* node = work->graph; node; node = node->next) run(node);
  }
}

static void finish(Stream* stream, long position) {
  while (stream->done < position) {
    Work* work = stream->first;
    run(work);
    stream->first = work->next, ++stream->done;
    free(work->call), free(work->staged), free(work);
  }
}

static Work* stored(Work work) { return memcpy(malloc(sizeof work), &work, sizeof work); }

static void append(Stream* stream, Work work) {
  Work* last = stored(work);
  *(stream->first ? &stream->last->next : &stream->first) = last;
  stream->last = last, ++stream->queued;
}

static int invalidate(Stream* stream, int code) { stream->invalidated = 1; return code; }

static int order_with_legacy(Stream* stream) {
  for (Stream* other = streams; other < streams + stream_count; ++other) {
    int coupled = is_legacy(stream) ? other->blocking : stream->blocking && is_legacy(other);
    if (other->gpu != stream->gpu || !coupled) continue;
    if (other->capturing) return invalidate(other, kCaptureImplicit);
    if (other->done < other->queued) append(stream, (Work){kWait, .event = {other, other->queued}});
  }
  return 0;
}

static int submit(Stream* stream, Work work) {
  if (stream->capturing) {
    if (stream->invalidated) return kCaptureInvalidated;
    *stream->record_end = stored(work);
    stream->record_end = &(*stream->record_end)->next;
    return 0;
  }
  TRY(order_with_legacy(stream));
  append(stream, work);
  return 0;
}

static int wait_for(Stream* stream) {
  if (stream->capturing) return invalidate(stream, kCaptureUnsupported);
  TRY(order_with_legacy(stream));
  ++emulator_waits;
  finish(stream, stream->queued);
  return 0;
}

static int unsafe_during_capture(void) {
  for (Stream* stream = streams; stream < streams + stream_count; ++stream) {
    int ours = pthread_equal(stream->capturer, pthread_self());
    if (stream->capturing && (stream->mode == kGlobal || (stream->mode == kThreadLocal && ours)))
      return invalidate(stream, kCaptureUnsupported);
  }
  return 0;
}

// Devices

int cuInit(void) { return owner = owner ? owner : getpid(), forked(); }
int cuDeviceGetCount(int* count) { *count = kGpus; return forked(); }
int cudaGetDeviceCount(int* count) { return cuDeviceGetCount(count); }
int cuCtxGetCurrent(int** result) { *result = context; return forked(); }
int cuCtxSetCurrent(int* wanted) { context = wanted; return forked(); }
int cudaGetDevice(int* device) { *device = current(); return forked(); }
int cudaSetDevice(int device) {
  if (device < 0 || device >= kGpus) return kNoSuchDevice;
  *(context = emulator_contexts + device) = 1;
  return forked();
}
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetName(char* name, int size) { snprintf(name, size, "CPU emulator"); return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  const char* count = getenv("EMULATED_MULTIPROCESSORS");
  if (which == kMultiprocessors) return *value = count ? atoi(count) : 1, 0;
  const char* gpu = getenv(device ? "EMULATED_SECOND_GPU" : "EMULATED_GPU");
  int capability = gpu ? atoi(gpu) : 90;
  *value = which == kMajor ? capability / 10 : capability % 10;
  return which == kMajor || which == kMinor ? 0 : kNotSupported;
}
int cudaDeviceGetAttribute(int* value, int which, int device) { return cuDeviceGetAttribute(value, which, device); }
int cudaDeviceSynchronize(void) {
  ENTER;
  for (Stream* stream = streams; stream < streams + stream_count; ++stream)
    if (stream->gpu == current() && stream->capturing) return invalidate(stream, kCaptureUnsupported);
  ++emulator_waits, ++emulator_device_waits;
  for (Stream* stream = streams; stream < streams + stream_count; ++stream)
    if (stream->gpu == current()) finish(stream, stream->queued);
  return 0;
}

// Kernels

int cuModuleLoadData(void** module, const char* path) { return !(*module = dlopen(path, RTLD_NOW)); }
int cuModuleGetFunction(void** function, void* module, const char* name) {
  char symbol[256];
  snprintf(symbol, sizeof symbol, "prepare_%s", name);
  return !(*function = dlsym(module, symbol));
}
int cuFuncGetModule(void** module, void* function) {
  Dl_info found;
  return !dladdr(function, &found) || cuModuleLoadData(module, found.dli_fname);
}
int cuModuleGetGlobal_v2(void** address, size_t* size, void* module, const char* name) {
  return (*address = dlsym(module, name)) ? 0 : kNotFound;
}
int cuLaunchKernelEx(const Config* config, Prepare* prepare, void** arguments) {
  ENTER;
  Stream* stream = stream_of(config->stream);
  if (!config->grid[0] || !config->block[0] || config->block[0] > 1024) return kInvalid;
  if (stream->gpu != current()) return kBadHandle;
  ++emulator_launches[current()], emulator_kernels += !stream->capturing;
  return submit(stream, (Work){kKernel, prepare(arguments), *config, prepare});
}

// Streams and events

int cudaStreamCreateWithFlags(Stream** stream, unsigned non_blocking) {
  ENTER;
  if (stream_count == kMostStreams) return kOutOfMemory;
  *(*stream = streams + stream_count++) = (Stream){current(), !non_blocking};
  return 0;
}
int cudaStreamCreate(Stream** stream) { return cudaStreamCreateWithFlags(stream, 0); }
int cudaStreamSynchronize(void* handle) { ENTER; return wait_for(stream_of(handle)); }
int cudaEventCreateWithFlags(Event** event) { *event = calloc(1, sizeof(Event)); return forked(); }
int cudaEventRecord(Event* event, void* handle) {
  ENTER;
  Stream* stream = stream_of(handle);
  if (stream->capturing) return kNotSupported;
  TRY(order_with_legacy(stream));
  *event = (Event){stream, stream->queued};
  return 0;
}
int cudaStreamWaitEvent(void* handle, Event* event) {
  ENTER;
  if (stream_of(handle)->capturing) return kNotSupported;
  return event->stream ? submit(stream_of(handle), (Work){kWait, .event = *event}) : 0;
}

// Graphs

int cudaStreamBeginCapture(void* handle, int mode) {
  ENTER;
  Stream* stream = stream_of(handle);
  if (is_legacy(stream)) return kCaptureUnsupported;
  if (stream->capturing) return kIllegalState;
  stream->capturing = 1, stream->invalidated = 0, stream->mode = mode;
  stream->capturer = pthread_self(), stream->recorded = NULL, stream->record_end = &stream->recorded;
  return 0;
}
int cudaStreamEndCapture(void* handle, Graph** graph) {
  ENTER;
  Stream* stream = stream_of(handle);
  if (!stream->capturing) return kIllegalState;
  if (stream->mode != kRelaxed && !pthread_equal(stream->capturer, pthread_self()))
    return kCaptureWrongThread;
  stream->capturing = 0, *graph = NULL;
  if (stream->invalidated) return kCaptureInvalidated;
  *(*graph = malloc(sizeof(Graph))) = (Graph){stream->recorded, stream->gpu};
  return 0;
}
int cuGraphGetEdges_v2(Graph* graph, Work** sources, Work** targets, void* kinds, size_t* count) {
  size_t n = 0;
  for (Work* node = graph->nodes; node && node->next; node = node->next, ++n)
    if (sources && n < *count) sources[n] = node, targets[n] = node->next;
  return *count = n, 0;
}
int cuGraphNodeGetType(Work* node, int* type) { return *type = node->kind != kKernel, 0; }
int cuGraphKernelNodeGetParams_v2(Work* node, Prepare** function) {
  return *function = node->function, node->kind == kKernel ? 0 : kInvalid;
}
int cuGraphRemoveDependencies_v2(void) { return 0; }  // nodes run in the order of their capture
int cuGraphAddDependencies_v2(Graph* graph, Work** sources, Work** targets, char (*kinds)[8], size_t count) {
  for (size_t n = 0; n < count; ++n) {
    if (sources[n]->next != targets[n]) return kNotSupported;
    if (kinds[n][2] && (sources[n]->kind != kKernel || targets[n]->kind != kKernel)) return kInvalid;
    emulator_overlaps += kinds[n][2];
  }
  return 0;
}
int cudaGraphInstantiate(Graph** executable, Graph* graph) {
  ENTER;
  if (!graph || graph->destroyed) return kInvalid;
  *(*executable = malloc(sizeof(Graph))) = *graph;
  ++emulator_captures, ++emulator_live_graphs;
  return 0;
}
int cudaGraphDestroy(Graph* graph) { ENTER; return !graph || graph->destroyed++ ? kInvalid : 0; }
int cudaGraphExecDestroy(Graph* graph) {
  ENTER;
  if (!graph || graph->destroyed++) return kInvalid;
  --emulator_live_graphs;
  return 0;
}
int cudaGraphLaunch(Graph* graph, void* handle) {
  ENTER;
  Stream* stream = stream_of(handle);
  if (graph->destroyed || graph->gpu != stream->gpu) return kInvalid;
  ++emulator_launches[stream->gpu], ++emulator_replays;
  return submit(stream, (Work){kGraph, .graph = graph->nodes});
}

// Memory

static int allocate(void** start, size_t size, int pinned) {
  TRY(unsafe_during_capture());
  if (!pinned && emulator_memory_used + size > emulator_memory) return kOutOfMemory;
  if (!pinned) ++emulator_allocations[current()], emulator_memory_used += size;
  size_t rounded = (size / 256 + 1) * 256;
  memset(*start = aligned_alloc(256, rounded), 0xff, rounded);
  Memory* memory = malloc(sizeof(Memory));
  *memory = (Memory){*start, size, pinned, memories};
  memories = memory;
  return 0;
}

static int release(void* start, int pinned) {
  TRY(unsafe_during_capture());
  Memory** link = &memories;
  while (*link && (*link)->start != start) link = &(*link)->next;
  Memory* memory = *link;
  if (!memory || memory->pinned != pinned) return start ? kInvalid : 0;
  ++emulator_waits, ++emulator_device_waits;  // freeing waits for all that is queued
  for (Stream* stream = streams; stream < streams + stream_count; ++stream) finish(stream, stream->queued);
  if (!pinned) emulator_memory_used -= memory->size;
  *link = memory->next;
  free(start), free(memory);
  return 0;
}

static int lies_in(const char* start, size_t size, int pinned) {
  for (Memory* memory = memories; memory; memory = memory->next)
    if (memory->start <= start && start + size <= memory->start + memory->size) return memory->pinned == pinned;
  return 0;
}

int cudaMalloc(void** start, size_t size) { ENTER; return allocate(start, size, 0); }
int cudaMallocHost(void** start, size_t size) { ENTER; return allocate(start, size, 1); }
int cudaFree(void* start) { ENTER; return release(start, 0); }
int cudaFreeHost(void* start) { ENTER; return release(start, 1); }
int cudaMemGetInfo(size_t* available, size_t* total) {
  *available = emulator_memory - emulator_memory_used, *total = emulator_memory;
  return forked();
}

// Pageable memory is staged at once on its way to the device, and waited for on its way back.
int cudaMemcpyAsync(void* to, const void* from, size_t size, int direction, void* handle) {
  ENTER;
  Stream* stream = stream_of(handle);
  if (!size) return 0;
  if (direction < kToDevice || direction > kOnDevice) return kNotSupported;
  if (direction != kToHost && !lies_in(to, size, 0)) return kInvalid;
  if (direction != kToDevice && !lies_in(from, size, 0)) return kInvalid;
  int pageable = direction != kOnDevice && !lies_in(direction == kToHost ? to : from, size, 1);
  if (pageable && stream->capturing) return invalidate(stream, kCaptureUnsupported);
  emulator_copies[direction] += !stream->capturing, emulator_pageable_copies += pageable;
  Work copy = {kCopy, .to = to, .from = from, .size = size};
  if (pageable && direction == kToDevice) copy.from = copy.staged = memcpy(malloc(size), from, size);
  TRY(submit(stream, copy));
  return pageable && direction == kToHost ? wait_for(stream) : 0;
}

// Errors

const char* cudaGetErrorString(int code) { return code == kOutOfMemory ? "out of memory" : "emulator error"; }
const char* cudaGetErrorName(int code) { return cudaGetErrorString(code); }
int cuGetErrorString(int code, const char** text) { *text = cudaGetErrorString(code); return 0; }
int cuGetErrorName(int code, const char** text) { return cuGetErrorString(code, text); }

#define GIVES(code, name) int name(void) { return code; }
GIVES(0, cuFuncSetAttribute) GIVES(0, cuModuleUnload) GIVES(0, cudaStreamDestroy)
GIVES(0, cudaGetLastError) GIVES(0, cudaPeekAtLastError)
#define ABSENT(name) GIVES(kNotSupported, name)
ABSENT(cuTensorMapEncodeTiled) ABSENT(cudaGetDeviceProperties)
ABSENT(cudaEventCreate) ABSENT(cudaEventDestroy) ABSENT(cudaEventElapsedTime)
ABSENT(cudaEventSynchronize) ABSENT(cudaMemcpyPeerAsync)
