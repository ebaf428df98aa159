/* Stands in for libcuda, cuBLAS and NVML, so that `bench --gpus` can be tested on many GPUs with faults.
 *
 * Memory is real, and time is simulated. STAND_IN_FAULT happens to GPU 1 of the host in STAND_IN_HOST, and
 * `unified` to every GPU. It refuses arguments that the real libraries would refuse.
 */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define INVALID 1
#define FLOPS 600e12
#define FREE (12 << 20)

static double now;
static int own = -1, products, watched;
static size_t taken;
static void *remote;

static const char *host(void) { static char name[64]; gethostname(name, sizeof name); return name; }
static int is(const char *name, const char *value) { return getenv(name) && !strcmp(getenv(name), value); }
static int on(int gpu, const char *fault) { return gpu == 1 && is("STAND_IN_HOST", host()) && is("STAND_IN_FAULT", fault); }
static int has(const char *fault) { return on(own, fault); }
static int first_time(void) { return !access(getenv("STAND_IN_ONCE"), F_OK); }

int nvmlInit_v2(void) { return 0; }
const char *nvmlErrorString(int status) { return "error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, long *handle) { *handle = index + 1; return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(char *id, long *handle) { *handle = own + 1; return 0; }
int nvmlDeviceGetName(long handle, char *name, int size) { strcpy(name, "Stand-in"); return 0; }
int nvmlDeviceGetUUID(long handle, char *id, int size) { sprintf(id, "GPU-%s-%ld", host(), handle); return 0; }
int nvmlDeviceGetMemoryInfo(long handle, uint64_t *memory) {
    memory[0] = 80ull << 30;
    memory[2] = on(handle - 1, "busy") ? 40ull << 30 : 0;
    return 0;
}
int nvmlDeviceGetClockInfo(long handle, int kind, unsigned *mhz) { watched++; *mhz = has("hot") ? 900 : 1700; return 0; }
int nvmlDeviceGetTemperature(long handle, int sensor, unsigned *degrees) { *degrees = has("hot") ? 91 : 60; return 0; }
int nvmlDeviceGetCurrentClocksThrottleReasons(long handle, uint64_t *bits) { *bits = has("hot") ? 0x48 : 0x4; return 0; }
int nvmlDeviceGetTotalEccErrors(long handle, int kind, int since, uint64_t *errors) {
    *errors = kind == 1 && has("ecc") && products;
    return 0;
}

int nvmlDeviceGetRemappedRows(long handle, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    *corrected = has("remap") && products;
    return 0;
}

int cuInit(int flags) { return 0; }
int cuGetErrorString(int status, const char **text) { *text = "unspecified launch failure"; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; if (own < 0) own = ordinal; return 0; }
int cuDevicePrimaryCtxRetain(long *context, int device) { *context = device + 1; return on(device, "busy"); }
int cuCtxSetCurrent(long context) { return 0; }
int cuCtxSynchronize(void) { return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int device) { sprintf(id, "0000:0%d:00.0", device); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 18 && is("STAND_IN_FAULT", "unified"); return 0; }
int cuDeviceCanAccessPeer(int *can, int device, int peer) { *can = device != peer; return 0; }
int cuCtxEnablePeerAccess(long context, int flags) { remote = &now; return context == own + 1; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = *total = is("STAND_IN_FAULT", "unified") ? 20 * FREE : FREE; return 0; }
int cuMemAlloc_v2(void **pointer, size_t size) { *pointer = malloc(size); return (taken += size) > 5 * FREE ? 2 : 0; }
int cuMemFree_v2(void *pointer) { free(pointer); return 0; }
int cuMemAllocHost_v2(void **pointer, size_t size) { *pointer = malloc(size); return 0; }
int cuMemFreeHost(void *pointer) { free(pointer); return 0; }
int cuMemsetD8_v2(void *pointer, int value, size_t size) { memset(pointer, value, size); return 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }

/* Only the first of many equal copies moves data, which keeps the tests short. */
static int copy(char *to, char *from, size_t size, double rate) {
    if (memcmp(to + size - 64, from + size - 64, 64) || memcmp(to, from, 64)) memcpy(to, from, size);
    now += size / rate;
    return 0;
}
int cuMemcpyDtoD_v2(char *to, char *from, size_t size) {
    copy(to, from, size, remote ? 300e9 : 1500e9);
    if (remote && has("peer")) to[100] = 0x77;
    return 0;
}
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t size, void *stream) { return copy(to, from, size, has("narrow") ? 25e9 : 50e9); }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size, void *stream) { return copy(to, from, size, has("narrow") ? 25e9 : 50e9); }

int cuEventCreate(double **event, int flags) { *event = malloc(sizeof **event); return 0; }
int cuEventRecord(double *event, void *stream) { *event = now; return 0; }
int cuEventSynchronize(double *event) { usleep(5000); while (has("hang")) pause(); return has("crash") && products > 2 ? 719 : 0; }
int cuEventElapsedTime(float *ms, double *start, double *end) { *ms = (*end - *start) * 1000; return 0; }
int cuEventDestroy_v2(double *event) { free(event); return 0; }

int cuModuleLoadData(void **module, char *image) { return strncmp(image, ".version", 8) ? INVALID : 0; }
int cuModuleGetFunction(char **function, void *module, char *name) { *function = strdup(name); return 0; }
int cuLaunchKernel(char *name, int gx, int gy, int gz, int bx, int by, int bz, int shared, void *stream,
                   uint64_t **given, void *extra) {
    uint64_t *data = (void *)*given[0], words = *given[1], *count = (void *)*given[3];
    if (gy != 1 || gz != 1 || bx > 1024 || by != 1 || bz != 1 || shared || stream || extra) return INVALID;
    for (uint64_t i = 0; i < words; i++) {
        uint64_t wanted = *name == 'c' ? ((uint64_t *)*given[2])[i] : i * 0x1E3779B97F4A7C15 ^ *given[2];
        if (*name == 'f') data[i] = wanted;
        else *count += data[i] != wanted;
    }
    if (*name == 'f' && has("stuck")) data[9] |= 1;
    return 0;
}

int cublasCreate_v2(long *handle) { *handle = 0x1122334455667788; return 0; }
int cublasGemmEx(long handle, int ta, int tb, int m, int n, int k, float *alpha, short *a, int a_type, int lda, short *b,
                 int b_type, int ldb, float *beta, short *c, int c_type, int ldc, int compute, int algorithm) {
    static int once = -1;
    if (once < 0) once = has("once") && first_time() && !unlink(getenv("STAND_IN_ONCE"));
    if (handle != 0x1122334455667788 || ta || tb || *alpha != 1 || *beta != 0 || compute != 68 || algorithm != -1) return 7;
    if (a_type != 2 || b_type != 2 || c_type != 2 || lda < m || ldb < k || ldc < m) return 7;
    if (c[0] != a[0] || c[m * n - 1] != a[m * n - 1] || products < 2) memcpy(c, a, 2ul * m * n);
    c[7] = a[7] ^ (++products == 2 && has("wrong"));
    now += 2.0 * m * n * k / FLOPS * (has("hot") || once || (has("fading") && watched > 14) ? 2 : 1);
    return 0;
}
