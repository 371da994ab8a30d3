// Stands in for both libcuda and libcudart. Device memory is host memory, filled with NaN, and
// compiled code is the path of a host library made by emulation.py. Graphs record and replay launches.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kInvalid = 1, kNotSupported = 801, kCaptureBroken = 900 };
typedef struct { unsigned grid[3], block[3], shared; void* stream; } Config;
typedef void* Prepare(void** arguments);
typedef struct { void (*run)(void* self, unsigned blocks, unsigned threads); } Call;
typedef struct Launch { Call* call; Config config; struct Launch* next; } Launch;

int emulator_replays;
static Launch *recorded, **record_end;
static void* captured_stream;

int cuInit(void) { return 0; }
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetAttribute(int* value, int which) {
  const char* gpu = getenv("EMULATED_GPU");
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
  for (++emulator_replays; launch; launch = launch->next)
    launch->call->run(launch->call, launch->config.grid[0], launch->config.block[0]);
  return 0;
}
int cudaMalloc(void** memory, size_t size) {
  size = (size / 256 + 1) * 256;
  memset(*memory = aligned_alloc(256, size), 0xff, size);
  return 0;
}
int cudaFree(void* memory) { free(memory); return 0; }
int cudaMemcpyAsync(void* to, const void* from, size_t size) {
  memcpy(to, from, size);
  return record_end ? kCaptureBroken : 0;
}
int cudaStreamSynchronize(void) { return record_end ? kCaptureBroken : 0; }
int cudaGetDevice(int* device) { *device = 0; return 0; }
int cudaGetDeviceCount(int* count) { *count = 1; return 0; }
int cudaMemGetInfo(size_t* available, size_t* total) { *available = *total = 1ul << 34; return 0; }
int cuGetErrorName(int code, const char** text) { *text = "emulator error"; return 0; }
int cuGetErrorString(int code, const char** text) { return cuGetErrorName(code, text); }
const char* cudaGetErrorName(void) { return "emulator error"; }
const char* cudaGetErrorString(void) { return cudaGetErrorName(); }

#define GIVES(code, name) int name(void) { return code; }
GIVES(0, cuFuncSetAttribute) GIVES(0, cuModuleUnload) GIVES(0, cudaSetDevice)
GIVES(0, cudaGetLastError) GIVES(0, cudaPeekAtLastError) GIVES(0, cudaDeviceSynchronize)
GIVES(0, cudaStreamDestroy) GIVES(0, cudaGraphDestroy) GIVES(0, cudaGraphExecDestroy)
#define ABSENT(name) GIVES(kNotSupported, name)
ABSENT(cuDeviceGetName) ABSENT(cuTensorMapEncodeTiled) ABSENT(cudaDeviceGetAttribute)
ABSENT(cudaEventCreate) ABSENT(cudaEventDestroy) ABSENT(cudaEventElapsedTime) ABSENT(cudaEventRecord)
ABSENT(cudaEventSynchronize) ABSENT(cudaFreeHost) ABSENT(cudaGetDeviceProperties) ABSENT(cudaMallocHost)
ABSENT(cudaMemcpyPeerAsync) ABSENT(cudaStreamCreateWithFlags) ABSENT(cudaStreamWaitEvent)
