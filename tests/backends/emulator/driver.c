// Stands in for both libcuda and libcudart. Device memory is host memory, filled with NaN, and
// compiled code is the path of a host library made by emulation.py. Graphs record and replay launches.
// There are two GPUs. As with NVIDIA's driver, a forked child can neither use nor free anything.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kInvalid = 1, kNotInitialized = 3, kNoSuchDevice = 101, kNotSupported = 801, kCaptureBroken = 900 };
typedef struct { unsigned grid[3], block[3], shared; void* stream; } Config;
typedef void* Prepare(void** arguments);
typedef struct { void (*run)(void* self, unsigned blocks, unsigned threads); } Call;
typedef struct Launch { Call* call; Config config; struct Launch* next; } Launch;

enum { kGpus = 2 };

int emulator_replays, emulator_contexts[kGpus], emulator_allocations[kGpus], emulator_launches[kGpus];
static __thread int* context;  // the current GPU's entry in emulator_contexts
static pid_t owner;
static Launch *recorded, **record_end;
static void* captured_stream;

static int current(void) { return context ? context - emulator_contexts : 0; }
static int forked(void) { return owner && owner != getpid() ? kNotInitialized : 0; }

int cuInit(void) { return owner = owner ? owner : getpid(), forked(); }
int cuDeviceGetCount(int* count) { *count = kGpus; return forked(); }
int cuCtxGetCurrent(int** result) { *result = context; return forked(); }
int cuCtxSetCurrent(int* wanted) { context = wanted; return forked(); }
int cudaSetDevice(int device) {
  if (device < 0 || device >= kGpus) return kNoSuchDevice;
  *(context = emulator_contexts + device) = 1;
  return forked();
}
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  const char* gpu = getenv(device ? "EMULATED_SECOND_GPU" : "EMULATED_GPU");
  int capability = gpu ? atoi(gpu) : 90;
  *value = which == 75 ? capability / 10 : capability % 10;
  return 0;
}
int cuModuleLoadData(void** module, const char* path) { return !(*module = dlopen(path, RTLD_NOW)); }
int cuModuleGetFunction(void** function, void* module, const char* name) {
  char symbol[256];
  snprintf(symbol, sizeof symbol, "prepare_%s", name);
  return !(*function = dlsym(module, symbol));
}
int cuLaunchKernelEx(const Config* config, Prepare* prepare, void** arguments) {
  if (!config->grid[0] || !config->block[0] || config->block[0] > 1024) return kInvalid;
  if (record_end && config->stream != captured_stream) return kCaptureBroken;
  Call* call = prepare(arguments);
  ++emulator_launches[current()];
  if (record_end) {
    Launch* launch = *record_end = calloc(1, sizeof(Launch));
    *launch = (Launch){call, *config, NULL};
    record_end = &launch->next;
  } else {
    call->run(call, config->grid[0], config->block[0]);
    free(call);
  }
  return 0;
}
int cudaStreamCreate(void** stream) { *stream = &captured_stream; return 0; }
int cudaStreamBeginCapture(void* stream) {
  recorded = NULL, record_end = &recorded, captured_stream = stream;
  return 0;
}
int cudaStreamEndCapture(void* stream, Launch** graph) { *graph = recorded, record_end = NULL; return 0; }
int cudaGraphInstantiate(Launch** executable, Launch* graph) { *executable = graph; return 0; }
int cudaGraphLaunch(Launch* launch) {
  ++emulator_launches[current()];
  for (++emulator_replays; launch; launch = launch->next)
    launch->call->run(launch->call, launch->config.grid[0], launch->config.block[0]);
  return 0;
}
int cudaMalloc(void** memory, size_t size) {
  ++emulator_allocations[current()];
  size = (size / 256 + 1) * 256;
  memset(*memory = aligned_alloc(256, size), 0xff, size);
  return 0;
}
int cudaFree(void* memory) { free(memory); return forked(); }
int cudaMemcpyAsync(void* to, const void* from, size_t size) {
  memcpy(to, from, size);
  return record_end ? kCaptureBroken : 0;
}
int cudaStreamSynchronize(void) { return record_end ? kCaptureBroken : 0; }
int cudaGetDevice(int* device) { *device = current(); return forked(); }
int cudaGetDeviceCount(int* count) { return cuDeviceGetCount(count); }
int cudaMemGetInfo(size_t* available, size_t* total) { *available = *total = 1ul << 34; return 0; }
int cuGetErrorName(int code, const char** text) { *text = "emulator error"; return 0; }
int cuGetErrorString(int code, const char** text) { return cuGetErrorName(code, text); }
const char* cudaGetErrorName(void) { return "emulator error"; }
const char* cudaGetErrorString(void) { return cudaGetErrorName(); }

#define GIVES(code, name) int name(void) { return code; }
GIVES(0, cuFuncSetAttribute) GIVES(0, cuModuleUnload)
GIVES(0, cudaGetLastError) GIVES(0, cudaPeekAtLastError) GIVES(0, cudaDeviceSynchronize)
GIVES(0, cudaStreamDestroy) GIVES(0, cudaGraphDestroy) GIVES(0, cudaGraphExecDestroy)
#define ABSENT(name) GIVES(kNotSupported, name)
ABSENT(cuDeviceGetName) ABSENT(cuTensorMapEncodeTiled) ABSENT(cudaDeviceGetAttribute)
ABSENT(cudaEventCreate) ABSENT(cudaEventDestroy) ABSENT(cudaEventElapsedTime) ABSENT(cudaEventRecord)
ABSENT(cudaEventSynchronize) ABSENT(cudaFreeHost) ABSENT(cudaGetDeviceProperties) ABSENT(cudaMallocHost)
ABSENT(cudaMemcpyPeerAsync) ABSENT(cudaStreamCreateWithFlags) ABSENT(cudaStreamWaitEvent)
