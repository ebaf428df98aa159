/* A software libibverbs, for tests.
 *
 * Adapters are read from the /sys/class/infiniband that trees.py constructs. Reliable connections carry RDMA
 * writes and reads over unix sockets in /run/soft-fabric, which all hosts of a lab share. The faults are files
 * named soft_* in that tree: see `Nic` in layouts.py. */
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr

/* A queue pair's number is its process's socket times MAX_QPS, plus its slot. */
enum { MAX_QPS = 4096, MAX_RECEIVES = 4096 };

typedef struct { char text[64]; } Word;

/* One end of a connection, as the network sees it. */
typedef struct {
  Word fabric, segment;
  union ibv_gid gid;
  bool live, ethernet;
  int roce_version, lid, pkey, largest_packet;
} Station;

typedef struct {
  Station sender;
  union ibv_gid to_gid;
  uint32_t to_lid, to_qp, from_qp;
  uint32_t opcode, rkey, length, immediate;
  uint64_t address;
} Message;

/* What a message can meet, besides the values of ibv_wc_status. */
enum { LOST = -1, RECEIVER_NOT_READY = -2 };

typedef struct Send {
  struct Send *next;
  struct ibv_send_wr request;
  struct ibv_sge span;
  char inline_data[];
} Send;

typedef struct {
  struct ibv_qp public;
  struct ibv_qp_init_attr created_with;
  struct ibv_qp_attr attr;
  Station station;
  Send *oldest, *newest;
  uint64_t receives[MAX_RECEIVES];
  unsigned receives_posted, receives_done;
  pthread_t sender;
  pthread_cond_t has_work;
  int socket;
  _Atomic bool destroyed;
} Pair;

typedef enum { UNREGISTERED, HOST_MEMORY, GPU_MEMORY } Memory;

/* Guards queue pairs, completion queues and registrations. The functions marked "locked" expect it held. */
extern pthread_mutex_t state_lock;

static inline void *fail_with(int code) {
  errno = code;
  return NULL;
}

/* devices.c */
Word device_file(struct ibv_context *context, const char *name);
Word port_file(struct ibv_context *context, int port, const char *name);
Word port_entry(struct ibv_context *context, int port, const char *table, int index);
long as_number(Word word);

/* memory.c */
Memory registered(struct ibv_pd *pd, uint32_t key, uint64_t address, uint32_t length, int access); /* locked */
void load(void *to, uint64_t address, size_t length, Memory memory);
void store(uint64_t address, const void *from, size_t length, Memory memory);

/* queues.c */
Pair *pair_numbered(uint32_t number);                    /* locked */
void add_completion(struct ibv_cq *cq, struct ibv_wc wc); /* locked */
int soft_poll_cq(struct ibv_cq *cq, int wanted, struct ibv_wc *out);
int soft_post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused);
int soft_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused);

/* wire.c */
unsigned own_socket_number(void);
enum ibv_wc_status transmit(Pair *pair, Send *send);
void note_connection(Pair *pair);
