/* An NVML for H100s that do not exist. /run/soft-gpus has a line for each: its bus id and its number of NVLinks,
 * which all lead to NVSwitches. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9 };
enum { MAX_GPUS = 16, NVLINK_STATE_FIELD = 165, REMOTE_IS_SWITCH = 2 };

typedef struct {
  char bus_id[16];
  unsigned nvlinks;
} Gpu;

typedef struct {
  char short_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
} PciInfo;

typedef struct {
  unsigned field, scope;
  int64_t timestamp, latency;
  int type, status;
  uint64_t value;
} FieldValue;

static Gpu gpus[MAX_GPUS];
static unsigned gpu_count;

#define ANSWER(out, value) (*(out) = (value), SUCCESS)

int nvmlInit_v2(void) {
  FILE *file = fopen("/run/soft-gpus", "r");
  if (!file) return DRIVER_NOT_LOADED;
  gpu_count = 0;
  while (gpu_count < MAX_GPUS && fscanf(file, "%15s %u", gpus[gpu_count].bus_id, &gpus[gpu_count].nvlinks) == 2)
    gpu_count++;
  fclose(file);
  return SUCCESS;
}

int nvmlInit(void) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int status) { return status == NOT_SUPPORTED ? "Not Supported" : "Not Found"; }
int nvmlSystemGetCudaDriverVersion(int *version) { return ANSWER(version, 13000); }
int nvmlDeviceGetCount_v2(unsigned *count) { return ANSWER(count, gpu_count); }
int nvmlDeviceGetHandleByIndex(unsigned index, Gpu **gpu) { return ANSWER(gpu, &gpus[index]); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **gpu) { return ANSWER(gpu, &gpus[index]); }
int nvmlDeviceGetIndex(Gpu *gpu, unsigned *index) { return ANSWER(index, gpu - gpus); }
int nvmlDeviceGetP2PStatus(Gpu *gpu, Gpu *peer, int capability, int *status) { return ANSWER(status, 0); }
int nvmlDeviceGetCurrPcieLinkGeneration(Gpu *gpu, unsigned *generation) { return ANSWER(generation, 5); }
int nvmlDeviceGetCurrPcieLinkWidth(Gpu *gpu, unsigned *lanes) { return ANSWER(lanes, 16); }

int nvmlSystemGetDriverVersion(char *version, unsigned room) {
  snprintf(version, room, "580.0");
  return SUCCESS;
}

int nvmlDeviceGetName(Gpu *gpu, char *name, unsigned room) {
  snprintf(name, room, "NVIDIA H100");
  return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(Gpu *gpu, int *major, int *minor) {
  *major = 9;
  return ANSWER(minor, 0);
}

int nvmlDeviceGetHandleByPciBusId(const char *bus_id, Gpu **gpu) {
  for (unsigned index = 0; index < gpu_count; index++)
    if (!strcasecmp(gpus[index].bus_id, bus_id)) return ANSWER(gpu, &gpus[index]);
  return NOT_FOUND;
}

int nvmlDeviceGetPciInfo_v3(Gpu *gpu, PciInfo *pci) {
  snprintf(pci->bus_id, sizeof pci->bus_id, "0000%s", gpu->bus_id);
  return SUCCESS;
}

int nvmlDeviceGetNvLinkState(Gpu *gpu, unsigned link, int *active) {
  return link < gpu->nvlinks ? ANSWER(active, 1) : NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkCapability(Gpu *gpu, unsigned link, int capability, unsigned *has) {
  return link < gpu->nvlinks ? ANSWER(has, 1) : NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(Gpu *gpu, unsigned link, int *type) {
  return link < gpu->nvlinks ? ANSWER(type, REMOTE_IS_SWITCH) : NOT_SUPPORTED;
}

/* NCCL takes this id, that of a device which the machine cannot see, for an NVSwitch. */
int nvmlDeviceGetNvLinkRemotePciInfo(Gpu *gpu, unsigned link, PciInfo *pci) {
  strcpy(pci->short_bus_id, "fffffff:ffff:ff");
  return link < gpu->nvlinks ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetFieldValues(Gpu *gpu, int count, FieldValue *values) {
  for (FieldValue *value = values; value < values + count; value++) {
    value->value = 1;
    value->status = value->field == NVLINK_STATE_FIELD && value->scope < gpu->nvlinks ? SUCCESS : NOT_SUPPORTED;
  }
  return SUCCESS;
}
