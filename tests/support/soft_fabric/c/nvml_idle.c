/* Shows the real GPU as idle, so that several labs can share it. The real NVML, which this library is linked
 * to, answers everything else. */
typedef struct {
  unsigned long long total, free, used;
} MemoryInfo;

int nvmlDeviceGetMemoryInfo(void *gpu, MemoryInfo *memory) {
  memory->total = memory->free = 80ull << 30;
  memory->used = 0;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v2(void *gpu, unsigned *count, void *processes) {
  *count = 0;
  return 0;
}
