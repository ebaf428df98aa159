/* Stands in for libcuda, libnccl and NVML, so that bench's rounds can be tested with several GPUs per node.
 *
 * Collectives move real data between the ranks, through a shared file. Time is simulated, so it is exact on
 * any machine: a latency, and the bytes at the bus bandwidth of the slowest member. The variables
 * STAND_IN_{SLOW,SLOW_INSIDE,HANGS,CORRUPTS,LOADS_SLOWLY,NEVER_JOINS} each name the host that misbehaves.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MOST_RANKS 16
#define ROOM (17 << 20)
#define LATENCY 1e-5
#define INT32 2
#define MAX 2

typedef struct { char host[64]; double inside, across; char data[ROOM]; } Slot;
typedef struct { volatile int ready; pthread_barrier_t barrier; Slot slots[MOST_RANKS]; } Shared;
typedef struct { Shared *shared; int rank, world, spans_hosts; double rate; } Comm;
typedef struct { char path[128]; } Id;

static double now;
static int timing, launches;
static struct { Comm *comm; const void *send; void *receive; size_t count; int sends, source; } group;

static const char *host(void) { static char name[64]; gethostname(name, sizeof name); return name; }
static int is(const char *fault) { return getenv(fault) && !strcmp(getenv(fault), host()); }
static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

int nvmlInit_v2(void) { return 0; }
const char *nvmlErrorString(int status) { return "error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = setting("STAND_IN_GPUS", 1); return 0; }
int nvmlDeviceGetHandleByIndex_v2(long index, long *handle) { *handle = (int)index + 1; return 0; }
int nvmlDeviceGetName(long handle, char *name, int size) { strcpy(name, "Stand-in"); return 0; }
int nvmlDeviceGetUUID(long handle, char *id, int size) { sprintf(id, "GPU-%s-%ld", host(), handle); return 0; }

int cuInit(int flags) { return 0; }
int cuDeviceGet(int *device, int ordinal) { return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuCtxSynchronize(void) { return 0; }
int cuStreamQuery(void *stream) { return 0; }
int cuStreamCreate(void **stream, int flags) { return 0; }
int cuMemAlloc_v2(void **pointer, size_t size) { *pointer = malloc(size); return 0; }
int cuMemFree_v2(void *pointer) { free(pointer); return 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoD_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemsetD8_v2(void *pointer, int value, size_t size) { memset(pointer, value, size); return 0; }
int cuEventCreate(double **event, int flags) { *event = malloc(sizeof **event); return 0; }
int cuEventRecord(double *event, void *stream) { *event = now; timing = !timing; launches = 0; return 0; }
int cuEventSynchronize(double *event) { return 0; }
int cuEventElapsedTime(float *ms, double *start, double *end) { *ms = (*end - *start) * 1000; return 0; }
int cuEventDestroy_v2(double *event) { free(event); return 0; }

const char *ncclGetErrorString(int status) { return "unhandled system error"; }
int ncclGetVersion(int *version) { *version = 22705; return 0; }
int ncclCommGetAsyncError(Comm *comm, int *status) { return *status = 0; }
int ncclCommDestroy(Comm *comm) { return munmap(comm->shared, sizeof(Shared)); }

int ncclGetUniqueId(Id *id) {
    snprintf(id->path, sizeof id->path, "%s/XXXXXX", getenv("STAND_IN_FOLDER"));
    int file = mkstemp(id->path);
    return file < 0 || ftruncate(file, sizeof(Shared)) || close(file);
}

int ncclCommInitRank(Comm **made, int world, Id id, int rank) {
    if (getenv("STAND_IN_LOADS_SLOWLY") || getenv("STAND_IN_NEVER_JOINS")) {
        fprintf(stderr, "%s:1:1 [0] NCCL INFO cudaDriverVersion 13000\n", host());
        if (is("STAND_IN_LOADS_SLOWLY")) sleep(9);
        fprintf(stderr, "%s:1:1 [0] NCCL INFO Using network Socket\n", host());
        while (is("STAND_IN_NEVER_JOINS")) pause();
    }
    int file = open(id.path, O_RDWR);
    Shared *shared = mmap(NULL, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (rank == 0) {
        pthread_barrierattr_t between_processes;
        pthread_barrierattr_init(&between_processes);
        pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
        pthread_barrier_init(&shared->barrier, &between_processes, world);
        shared->ready = 1;
    }
    while (!shared->ready) usleep(1000);
    Slot *own = &shared->slots[rank];
    strcpy(own->host, host());
    own->inside = is("STAND_IN_SLOW_INSIDE") ? 4e9 : 10e9;
    own->across = is("STAND_IN_SLOW") ? 0.4e9 : setting("NCCL_SOCKET_NTHREADS", 1) >= 4 ? 1.5e9 : 1e9;
    pthread_barrier_wait(&shared->barrier);
    if (rank == 0) unlink(id.path);

    Comm *comm = *made = malloc(sizeof *comm);
    *comm = (Comm){shared, rank, world, strcmp(shared->slots[0].host, shared->slots[world - 1].host), 1e18};
    for (Slot *slot = shared->slots; slot < shared->slots + world; slot++) {
        double rate = comm->spans_hosts ? slot->across : slot->inside;
        if (rate < comm->rate) comm->rate = rate;
    }
    return 0;
}

/* Publishes this rank's data. False for a timed repeat, whose result would be the same again. */
static int begin(Comm *comm, const void *send, size_t count, double elements_on_the_bus) {
    now += LATENCY + 4 * elements_on_the_bus / comm->rate;
    if (timing && launches++) return 0;
    while (comm->spans_hosts && is("STAND_IN_HANGS") && timing) pause();
    memcpy(comm->shared->slots[comm->rank].data, send, 4 * count);
    pthread_barrier_wait(&comm->shared->barrier);
    return 1;
}

static int end(Comm *comm, void *result, size_t count) {
    if (is("STAND_IN_CORRUPTS") && timing) ((float *)result)[count - 1] += 1;
    pthread_barrier_wait(&comm->shared->barrier);
    return 0;
}

static float *data(Comm *comm, int rank) { return (float *)comm->shared->slots[rank].data; }

static int reduce(Comm *comm, float *result, size_t first, size_t count, int type, int op) {
    memset(result, 0, 4 * count);
    for (int rank = 0; rank < comm->world; rank++) {
        float *part = data(comm, rank) + first;
        for (size_t at = 0; at < count; at++) {
            int *whole = (int *)result + at, own = ((int *)part)[at];
            if (type == INT32) *whole = op != MAX ? *whole + own : own > *whole ? own : *whole;
            else if (op != MAX) result[at] += part[at];
            else if (part[at] > result[at]) result[at] = part[at];
        }
    }
    return end(comm, result, count);
}

static int collect(Comm *comm, float *result, size_t first, size_t count) {
    for (int rank = 0; rank < comm->world; rank++) memcpy(result + rank * count, data(comm, rank) + first, 4 * count);
    return end(comm, result, count * comm->world);
}

int ncclAllReduce(void *send, void *result, size_t count, int type, int op, Comm *comm, void *stream) {
    double on_the_bus = 2.0 * count * (comm->world - 1) / comm->world;
    return begin(comm, send, count, on_the_bus) && reduce(comm, result, 0, count, type, op);
}

int ncclReduceScatter(void *send, void *result, size_t count, int type, int op, Comm *comm, void *stream) {
    return begin(comm, send, count * comm->world, count * (comm->world - 1))
        && reduce(comm, result, comm->rank * count, count, type, op);
}

int ncclAllGather(void *send, void *result, size_t count, int type, Comm *comm, void *stream) {
    return begin(comm, send, count, count * (comm->world - 1)) && collect(comm, result, 0, count);
}

int ncclBroadcast(void *send, void *result, size_t count, int type, int root, Comm *comm, void *stream) {
    return begin(comm, send, count, count) && end(comm, memcpy(result, data(comm, root), 4 * count), count);
}

/* A group is one send and one receive, or an all-to-all whose buffers stand where one would have them. */
int ncclGroupStart(void) { return group.sends = 0, group.receive = NULL, 0; }

int ncclSend(float *send, size_t count, int type, int peer, Comm *comm, void *stream) {
    if (!group.sends++) return group.comm = comm, group.send = send, group.count = count, 0;
    return send != (float *)group.send + peer * count;
}

int ncclRecv(float *receive, size_t count, int type, int peer, Comm *comm, void *stream) {
    if (!group.receive) return group.receive = receive, group.source = peer, 0;
    return receive != (float *)group.receive + peer * count;
}

int ncclGroupEnd(void) {
    Comm *comm = group.comm;
    if (group.sends == 1)
        return begin(comm, group.send, group.count, group.count)
            && end(comm, memcpy(group.receive, data(comm, group.source), 4 * group.count), group.count);
    return begin(comm, group.send, group.count * comm->world, group.count * (comm->world - 1))
        && collect(comm, group.receive, comm->rank * group.count, group.count);
}
