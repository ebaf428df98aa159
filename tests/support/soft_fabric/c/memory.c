/* Registered memory. That of a GPU is reached through the libcuda that the process has loaded. */
#include "soft.h"
#include <dlfcn.h>

enum { MAX_REGIONS = 1 << 16, SMALL_REGION = 64 << 10, STAGING_SIZE = 1 << 20 };
enum { CU_POINTER_MEMORY_TYPE = 2, CU_MEMORY_DEVICE = 2, CU_STREAM_NON_BLOCKING = 1 };

typedef struct {
  struct ibv_mr public;
  int access;
  Memory memory;
} Region;

static Region *regions[MAX_REGIONS];

static pthread_mutex_t gpu_lock = PTHREAD_MUTEX_INITIALIZER;
static void *libcuda, *gpu_context, *gpu_stream, *staging;

#define CUDA(name, types) ((int(*) types)dlsym(libcuda, name))

static void must(int status) {
  if (status) fprintf(stderr, "soft fabric: CUDA error %d\n", status);
}

/* NCCL's kernels wait for our copies, so those need a stream of their own and pinned memory. */
static void prepare_gpu_copies(void) {
  must(CUDA("cuCtxGetCurrent", (void **))(&gpu_context));
  must(CUDA("cuStreamCreate", (void **, unsigned))(&gpu_stream, CU_STREAM_NON_BLOCKING));
  must(CUDA("cuMemHostAlloc", (void **, size_t, unsigned))(&staging, STAGING_SIZE, 0));
}

static Memory memory_at(void *address) {
  unsigned type = 0;
  pthread_mutex_lock(&gpu_lock);
  if (!libcuda) libcuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (libcuda) CUDA("cuPointerGetAttribute", (void *, int, void *))(&type, CU_POINTER_MEMORY_TYPE, address);
  if (type == CU_MEMORY_DEVICE && !gpu_stream) prepare_gpu_copies();
  pthread_mutex_unlock(&gpu_lock);
  return type == CU_MEMORY_DEVICE ? GPU_MEMORY : HOST_MEMORY;
}

static void gpu_copy(void *to, const void *from, size_t length) {
  must(CUDA("cuCtxSetCurrent", (void *))(gpu_context));
  must(CUDA("cuMemcpyAsync", (void *, const void *, size_t, void *))(to, from, length, gpu_stream));
  must(CUDA("cuStreamSynchronize", (void *))(gpu_stream));
}

static size_t staged(size_t left) { return left < STAGING_SIZE ? left : STAGING_SIZE; }

/* Word by word and upwards, as an adapter does: NCCL polls flags that lie behind their data. */
static void ordered_copy(void *to, const void *from, size_t length) {
  size_t words = length / sizeof(uint64_t);
  for (size_t at = 0; at < words; at++) ((volatile uint64_t *)to)[at] = ((const volatile uint64_t *)from)[at];
  for (size_t at = words * sizeof(uint64_t); at < length; at++) ((volatile char *)to)[at] = ((const char *)from)[at];
}

void load(void *to, uint64_t address, size_t length, Memory memory) {
  if (memory == HOST_MEMORY) return ordered_copy(to, (void *)address, length);
  pthread_mutex_lock(&gpu_lock);
  for (size_t done = 0; done < length; done += STAGING_SIZE) {
    gpu_copy(staging, (char *)address + done, staged(length - done));
    memcpy((char *)to + done, staging, staged(length - done));
  }
  pthread_mutex_unlock(&gpu_lock);
}

void store(uint64_t address, const void *from, size_t length, Memory memory) {
  if (memory == HOST_MEMORY) return ordered_copy((void *)address, from, length);
  pthread_mutex_lock(&gpu_lock);
  for (size_t done = 0; done < length; done += STAGING_SIZE) {
    memcpy(staging, (const char *)from + done, staged(length - done));
    gpu_copy((char *)address + done, staging, staged(length - done));
  }
  pthread_mutex_unlock(&gpu_lock);
}

Memory registered(struct ibv_pd *pd, uint32_t key, uint64_t address, uint32_t length, int access) {
  if (length == 0) return HOST_MEMORY;
  Region *region = key < MAX_REGIONS ? regions[key] : NULL;
  if (!region || region->public.pd != pd || (access & ~region->access)) return UNREGISTERED;
  uint64_t start = (uintptr_t)region->public.addr;
  bool inside = start <= address && address + length <= start + region->public.length;
  return inside ? region->memory : UNREGISTERED;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
  struct ibv_pd *pd = calloc(1, sizeof *pd);
  pd->context = context;
  return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
  free(pd);
  return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access) {
  Memory memory = memory_at(address);
  Word refuses = device_file(pd->context, "soft_refuses");
  if (memory == GPU_MEMORY && !strcmp(refuses.text, "gpu")) return fail_with(EFAULT);
  if (memory == HOST_MEMORY && !strcmp(refuses.text, "host") && length > SMALL_REGION) return fail_with(ENOMEM);

  Region *region = NULL;
  pthread_mutex_lock(&state_lock);
  for (uint32_t key = 1; key < MAX_REGIONS && !region; key++) {
    if (regions[key]) continue;
    region = regions[key] = malloc(sizeof *region);
    region->public = (struct ibv_mr){pd->context, pd, address, length, .lkey = key, .rkey = key};
    region->access = access;
    region->memory = memory;
  }
  pthread_mutex_unlock(&state_lock);
  return region ? &region->public : fail_with(ENOMEM);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access) {
  return iova == (uintptr_t)address ? ibv_reg_mr(pd, address, length, access) : fail_with(EOPNOTSUPP);
}

/* NCCL gives the buffer's own address as `iova`, so the descriptor is not needed to find it. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
  if (!as_number(device_file(pd->context, "soft_dmabuf"))) return fail_with(EOPNOTSUPP);
  return fd < 0 ? fail_with(EBADF) : ibv_reg_mr(pd, (void *)iova, length, access);
}

int ibv_dereg_mr(struct ibv_mr *mr) {
  pthread_mutex_lock(&state_lock);
  regions[mr->lkey] = NULL;
  pthread_mutex_unlock(&state_lock);
  free(mr);
  return 0;
}
