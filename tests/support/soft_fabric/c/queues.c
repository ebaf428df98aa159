/* Completion queues and queue pairs. Each pair has a thread that works off its sends in order. */
#include "soft.h"
#include <netinet/in.h>

enum { MLX5_RETRIES_EXCEEDED = 129, MLX5_FLUSHED = 249 };

typedef struct {
  struct ibv_cq public;
  _Atomic uint64_t added, taken;
  struct ibv_wc entries[];
} Completions;

pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;
static Pair *pairs[MAX_QPS];

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *owner, struct ibv_comp_channel *channel, int vector) {
  int room = 2 * size + 64;
  Completions *queue = calloc(1, sizeof *queue + room * sizeof(struct ibv_wc));
  queue->public = (struct ibv_cq){.context = context, .cq_context = owner, .cqe = room};
  return &queue->public;
}

int ibv_destroy_cq(struct ibv_cq *cq) {
  free(cq);
  return 0;
}

void add_completion(struct ibv_cq *cq, struct ibv_wc wc) {
  Completions *queue = (Completions *)cq;
  if (queue->added - queue->taken == (uint64_t)cq->cqe) {
    fprintf(stderr, "soft fabric: a completion queue is full\n");
    abort();
  }
  queue->entries[queue->added % cq->cqe] = wc;
  queue->added++;
}

int soft_poll_cq(struct ibv_cq *cq, int wanted, struct ibv_wc *out) {
  Completions *queue = (Completions *)cq;
  if (queue->added == queue->taken) return 0; /* callers spin here, and must not starve the lock */
  int count = 0;
  pthread_mutex_lock(&state_lock);
  for (; count < wanted && queue->taken < queue->added; queue->taken++)
    out[count++] = queue->entries[queue->taken % cq->cqe];
  pthread_mutex_unlock(&state_lock);
  return count;
}

const char *ibv_wc_status_str(enum ibv_wc_status status) {
  switch (status) {
  case IBV_WC_SUCCESS: return "success";
  case IBV_WC_LOC_PROT_ERR: return "local protection error";
  case IBV_WC_WR_FLUSH_ERR: return "Work Request Flushed Error";
  case IBV_WC_REM_ACCESS_ERR: return "remote access error";
  case IBV_WC_RETRY_EXC_ERR: return "transport retry counter exceeded";
  default: return "unknown";
  }
}

Pair *pair_numbered(uint32_t number) { return pairs[number % MAX_QPS]; }

static void enter_error_state(Pair *pair) {
  pair->public.state = IBV_QPS_ERR;
  while (pair->receives_done != pair->receives_posted) {
    struct ibv_wc wc = {.status = IBV_WC_WR_FLUSH_ERR, .qp_num = pair->public.qp_num};
    wc.wr_id = pair->receives[pair->receives_done++ % MAX_RECEIVES];
    add_completion(pair->public.recv_cq, wc);
  }
}

static void finish(Pair *pair, Send *send, enum ibv_wc_status status) {
  struct ibv_wc wc = {.wr_id = send->request.wr_id, .status = status, .qp_num = pair->public.qp_num};
  if (status == IBV_WC_SUCCESS) {
    wc.opcode = send->request.opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
    wc.byte_len = send->span.length;
    bool signalled = pair->created_with.sq_sig_all || (send->request.send_flags & IBV_SEND_SIGNALED);
    if (signalled) add_completion(pair->public.send_cq, wc);
    return;
  }
  if (status == IBV_WC_RETRY_EXC_ERR) wc.vendor_err = MLX5_RETRIES_EXCEEDED;
  if (status == IBV_WC_WR_FLUSH_ERR) wc.vendor_err = MLX5_FLUSHED;
  add_completion(pair->public.send_cq, wc);
  enter_error_state(pair);
}

static void *work_off_sends(void *argument) {
  Pair *pair = argument;
  pthread_mutex_lock(&state_lock);
  while (pair->oldest || !pair->destroyed) {
    Send *send = pair->oldest;
    if (!send) {
      pthread_cond_wait(&pair->has_work, &state_lock);
      continue;
    }
    pair->oldest = send->next;
    enum ibv_wc_status status = IBV_WC_WR_FLUSH_ERR;
    if (pair->public.state == IBV_QPS_RTS && !pair->destroyed) {
      pthread_mutex_unlock(&state_lock);
      status = transmit(pair, send);
      pthread_mutex_lock(&state_lock);
    }
    if (!pair->destroyed) finish(pair, send, status);
    free(send);
  }
  pthread_mutex_unlock(&state_lock);
  return NULL;
}

static bool is_supported(struct ibv_send_wr *request) {
  enum ibv_wr_opcode opcode = request->opcode;
  bool is_rdma = opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM || opcode == IBV_WR_RDMA_READ;
  return is_rdma && request->num_sge <= 1;
}

int soft_post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused) {
  Pair *pair = (Pair *)qp;
  for (; request; request = request->next) {
    if (qp->state < IBV_QPS_RTS || !is_supported(request)) {
      *refused = request;
      return EINVAL;
    }
    struct ibv_sge span = {0};
    if (request->num_sge) span = request->sg_list[0];
    size_t inline_length = request->send_flags & IBV_SEND_INLINE ? span.length : 0;
    Send *send = calloc(1, sizeof *send + inline_length);
    send->request = *request;
    send->span = span;
    if (inline_length) memcpy(send->inline_data, (void *)span.addr, inline_length);

    pthread_mutex_lock(&state_lock);
    if (pair->oldest) pair->newest->next = send;
    else pair->oldest = send;
    pair->newest = send;
    pthread_cond_signal(&pair->has_work);
    pthread_mutex_unlock(&state_lock);
  }
  return 0;
}

int soft_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
  Pair *pair = (Pair *)qp;
  pthread_mutex_lock(&state_lock);
  for (; request && pair->receives_posted - pair->receives_done < MAX_RECEIVES; request = request->next)
    pair->receives[pair->receives_posted++ % MAX_RECEIVES] = request->wr_id;
  if (qp->state == IBV_QPS_ERR) enter_error_state(pair);
  pthread_mutex_unlock(&state_lock);
  if (!request) return 0;
  *refused = request;
  return ENOMEM;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
  static unsigned slot; /* goes round, so that a late message does not meet a new pair */
  if (init->qp_type != IBV_QPT_RC || init->srq) return fail_with(EOPNOTSUPP);
  unsigned first_number = own_socket_number() * MAX_QPS;
  Pair *pair = calloc(1, sizeof *pair);
  pair->public = (struct ibv_qp){pd->context, init->qp_context, pd, init->send_cq, init->recv_cq, .qp_type = IBV_QPT_RC};
  pair->created_with = *init;
  pair->socket = -1;
  pthread_cond_init(&pair->has_work, NULL);

  pthread_mutex_lock(&state_lock);
  do slot = (slot + 1) % MAX_QPS;
  while (pairs[slot]);
  pairs[slot] = pair;
  pair->public.qp_num = first_number + slot;
  pthread_mutex_unlock(&state_lock);
  pthread_create(&pair->sender, NULL, work_off_sends, pair);
  return &pair->public;
}

int ibv_destroy_qp(struct ibv_qp *qp) {
  Pair *pair = (Pair *)qp;
  pthread_mutex_lock(&state_lock);
  pairs[qp->qp_num % MAX_QPS] = NULL;
  pair->destroyed = true;
  pthread_cond_signal(&pair->has_work);
  pthread_mutex_unlock(&state_lock);
  pthread_join(pair->sender, NULL);
  if (pair->socket >= 0) close(pair->socket);
  free(pair);
  return 0;
}

static int set_partition(Pair *pair, int index) {
  Word key = port_entry(pair->public.context, pair->attr.port_num, "pkeys", index);
  if (!key.text[0]) return EINVAL;
  pair->attr.pkey_index = index;
  pair->station.pkey = as_number(key);
  return 0;
}

static bool is_ipv4(union ibv_gid *gid) { return IN6_IS_ADDR_V4MAPPED((struct in6_addr *)gid); }

/* Refuses what the kernel refuses, with its errno. */
static int set_address(Pair *pair, struct ibv_ah_attr *peer) {
  struct ibv_context *context = pair->public.context;
  Station *station = &pair->station;
  int port = pair->attr.port_num, gid_index = peer->is_global ? peer->grh.sgid_index : 0;
  pair->attr.ah_attr = *peer;
  note_connection(pair);

  station->ethernet = !strcmp(port_file(context, port, "link_layer").text, "Ethernet");
  bool needs_grh = station->ethernet || as_number(port_file(context, port, "soft_grh_required"));
  if (needs_grh && !peer->is_global) return EINVAL;
  if (ibv_query_gid(context, port, gid_index, &station->gid)) return EINVAL;
  if (station->gid.global.interface_id == 0) return ENODATA;
  if (station->ethernet && is_ipv4(&station->gid) != is_ipv4(&peer->grh.dgid)) return EINVAL;

  station->roce_version = strstr(port_entry(context, port, "gid_attrs/types", gid_index).text, "v2") ? 2 : 1;
  station->lid = as_number(port_file(context, port, "lid"));
  station->segment = port_file(context, port, "soft_segment");
  station->largest_packet = as_number(port_file(context, port, "soft_largest_packet"));
  return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
  Pair *pair = (Pair *)qp;
  int error = 0;
  if (mask & IBV_QP_PORT) pair->attr.port_num = attr->port_num;
  if (mask & IBV_QP_PKEY_INDEX) error = set_partition(pair, attr->pkey_index);
  if (!error && (mask & IBV_QP_AV)) error = set_address(pair, &attr->ah_attr);
  if (error) return errno = error;

  pthread_mutex_lock(&state_lock);
  if (mask & IBV_QP_ACCESS_FLAGS) pair->attr.qp_access_flags = attr->qp_access_flags;
  if (mask & IBV_QP_DEST_QPN) pair->attr.dest_qp_num = attr->dest_qp_num;
  if (mask & IBV_QP_PATH_MTU) pair->attr.path_mtu = attr->path_mtu;
  if (mask & IBV_QP_RETRY_CNT) pair->attr.retry_cnt = attr->retry_cnt;
  if (mask & IBV_QP_TIMEOUT) pair->attr.timeout = attr->timeout;
  if (mask & IBV_QP_STATE) qp->state = attr->qp_state;
  if (qp->state == IBV_QPS_ERR) enter_error_state(pair);
  pthread_mutex_unlock(&state_lock);
  return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init) {
  Pair *pair = (Pair *)qp;
  *init = pair->created_with;
  *attr = pair->attr;
  attr->qp_state = attr->cur_qp_state = qp->state;
  return 0;
}

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece) { return errno = EOPNOTSUPP; }

int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece) { return errno = EOPNOTSUPP; }
