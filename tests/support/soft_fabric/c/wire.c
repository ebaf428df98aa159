/* The network: which messages arrive, and their way between processes. */
#include "soft.h"
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>

#define FOLDER "/run/soft-fabric"

enum { FULL_MEMBER = 0x8000, PARTITION = 0x7fff, MAX_SOCKETS = (1 << 24) / MAX_QPS };

/* Read for every message, so that a cable can be cut while a job runs. */
static Station station_now(Pair *pair) {
  struct ibv_context *context = pair->public.context;
  int port = pair->attr.port_num;
  Station station = pair->station;
  station.fabric = port_file(context, port, "soft_fabric");
  station.live = as_number(port_file(context, port, "state")) == IBV_PORT_ACTIVE &&
                 !as_number(port_file(context, port, "soft_dead"));
  return station;
}

static bool are_cabled(Station *a, Station *b) {
  return a->live && b->live && a->ethernet == b->ethernet && !strcmp(a->fabric.text, b->fabric.text);
}

static bool share_partition(Station *a, Station *b) {
  int partition = a->pkey & PARTITION;
  return partition && partition == (b->pkey & PARTITION) && ((a->pkey | b->pkey) & FULL_MEMBER);
}

static bool lets_through(Station *station, int packet) {
  return !station->largest_packet || packet <= station->largest_packet;
}

static bool is_addressed(Station *receiver, Message *message) {
  if (!receiver->ethernet) return message->to_lid == (uint32_t)receiver->lid;
  if (receiver->roce_version != message->sender.roce_version) return false;
  if (memcmp(&receiver->gid, &message->to_gid, sizeof receiver->gid)) return false;
  bool routable = receiver->roce_version == 2 && receiver->gid.raw[0] != 0xfe;
  return routable || !strcmp(receiver->segment.text, message->sender.segment.text);
}

static bool reaches(Pair *pair, Message *message) {
  bool listening = pair->public.state == IBV_QPS_RTR || pair->public.state == IBV_QPS_RTS;
  if (!listening || pair->attr.dest_qp_num != message->from_qp) return false;
  Station receiver = station_now(pair), *sender = &message->sender;
  uint32_t mtu = 128u << pair->attr.path_mtu, packet = message->length < mtu ? message->length : mtu;
  return are_cabled(&receiver, sender) && share_partition(&receiver, sender) && is_addressed(&receiver, message) &&
         lets_through(&receiver, packet) && lets_through(sender, packet);
}

/* Carries out a message at its receiver. Locked. */
static int deliver(Message *message, void *payload) {
  Pair *pair = pair_numbered(message->to_qp);
  if (!pair || !reaches(pair, message)) return LOST;
  bool is_read = message->opcode == IBV_WR_RDMA_READ, notifies = message->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (notifies && pair->receives_done == pair->receives_posted) return RECEIVER_NOT_READY;
  int access = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  Memory memory = registered(pair->public.pd, message->rkey, message->address, message->length, access);
  if (memory == UNREGISTERED || !(pair->attr.qp_access_flags & access)) return IBV_WC_REM_ACCESS_ERR;

  if (is_read) load(payload, message->address, message->length, memory);
  else store(message->address, payload, message->length, memory);
  if (notifies) {
    struct ibv_wc wc = {
      .wr_id = pair->receives[pair->receives_done++ % MAX_RECEIVES],
      .opcode = IBV_WC_RECV_RDMA_WITH_IMM,
      .wc_flags = IBV_WC_WITH_IMM,
      .imm_data = message->immediate,
      .byte_len = message->length,
      .qp_num = message->to_qp,
      .src_qp = message->from_qp,
    };
    add_completion(pair->public.recv_cq, wc);
  }
  return IBV_WC_SUCCESS;
}

static bool put(int socket, const void *data, size_t length) {
  for (size_t done = 0; done < length;) {
    ssize_t count = send(socket, (const char *)data + done, length - done, MSG_NOSIGNAL);
    if (count > 0) done += count;
    else if (errno != EINTR) return false;
  }
  return true;
}

static bool get(int socket, void *data, size_t length) {
  for (size_t done = 0; done < length;) {
    ssize_t count = recv(socket, (char *)data + done, length - done, 0);
    if (count > 0) done += count;
    else if (count == 0 || errno != EINTR) return false;
  }
  return true;
}

/* On a socket, a message and what it writes are answered by a status and what it has read. */
static size_t bytes_out(Message *message) { return message->opcode == IBV_WR_RDMA_READ ? 0 : message->length; }

static size_t bytes_back(Message *message) { return message->length - bytes_out(message); }

static void *answer_peer(void *argument) {
  int socket = (intptr_t)argument;
  Message message;
  for (bool open = true; open && get(socket, &message, sizeof message);) {
    void *payload = calloc(1, message.length + 1);
    open = get(socket, payload, bytes_out(&message));
    if (open) {
      pthread_mutex_lock(&state_lock);
      int status = deliver(&message, payload);
      pthread_mutex_unlock(&state_lock);
      open = put(socket, &status, sizeof status) && put(socket, payload, bytes_back(&message));
    }
    free(payload);
  }
  close(socket);
  return NULL;
}

static void *accept_peers(void *listener) {
  while (true) {
    intptr_t socket = accept4((intptr_t)listener, NULL, NULL, SOCK_CLOEXEC);
    pthread_t thread;
    if (socket >= 0 && pthread_create(&thread, NULL, answer_peer, (void *)socket) == 0) pthread_detach(thread);
  }
  return NULL;
}

static struct sockaddr_un address_of(unsigned number) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, FOLDER "/%u", number);
  return address;
}

static unsigned socket_number;

static void start_listening(void) {
  intptr_t listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  for (socket_number = 1; socket_number < MAX_SOCKETS; socket_number++) {
    struct sockaddr_un address = address_of(socket_number);
    if (bind(listener, (struct sockaddr *)&address, sizeof address)) continue;
    pthread_t thread;
    listen(listener, SOMAXCONN);
    pthread_create(&thread, NULL, accept_peers, (void *)listener);
    return;
  }
  perror("soft fabric: no socket can be made in " FOLDER);
  abort();
}

unsigned own_socket_number(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_listening);
  return socket_number;
}

static int try_once(Pair *pair, Message *message, void *payload) {
  if (pair->socket < 0) {
    struct sockaddr_un address = address_of(message->to_qp / MAX_QPS);
    pair->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    connect(pair->socket, (struct sockaddr *)&address, sizeof address); /* a failure shows in put() */
  }
  int status, socket = pair->socket;
  message->sender = station_now(pair);
  bool sent = put(socket, message, sizeof *message) && put(socket, payload, bytes_out(message));
  if (sent && get(socket, &status, sizeof status) && get(socket, payload, bytes_back(message))) return status;
  close(socket);
  pair->socket = -1;
  return LOST;
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Retries for as long as the pair's timeout and retry count say. A timeout of 0 means for ever. */
static enum ibv_wc_status try_until_timeout(Pair *pair, Message *message, void *payload) {
  double allowed = 4.096e-6 * (1ull << pair->attr.timeout) * (pair->attr.retry_cnt + 1), last_heard = seconds();
  while (!pair->destroyed) {
    int status = try_once(pair, message, payload);
    if (status == RECEIVER_NOT_READY) {
      last_heard = seconds();
      usleep(200);
    } else if (status == LOST) {
      if (pair->attr.timeout && seconds() - last_heard > allowed) break;
      usleep(50000);
    } else {
      return status;
    }
  }
  return IBV_WC_RETRY_EXC_ERR;
}

enum ibv_wc_status transmit(Pair *pair, Send *send) {
  Message message = {
    .to_gid = pair->attr.ah_attr.grh.dgid,
    .to_lid = pair->attr.ah_attr.dlid,
    .to_qp = pair->attr.dest_qp_num,
    .from_qp = pair->public.qp_num,
    .opcode = send->request.opcode,
    .address = send->request.wr.rdma.remote_addr,
    .rkey = send->request.wr.rdma.rkey,
    .length = send->span.length,
    .immediate = send->request.imm_data,
  };
  bool is_read = message.opcode == IBV_WR_RDMA_READ;
  if (!is_read && (send->request.send_flags & IBV_SEND_INLINE))
    return try_until_timeout(pair, &message, send->inline_data);

  pthread_mutex_lock(&state_lock);
  int access = is_read ? IBV_ACCESS_LOCAL_WRITE : 0;
  Memory memory = registered(pair->public.pd, send->span.lkey, send->span.addr, message.length, access);
  pthread_mutex_unlock(&state_lock);
  if (memory == UNREGISTERED) return IBV_WC_LOC_PROT_ERR;

  void *payload = malloc(message.length + 1);
  if (!is_read) load(payload, send->span.addr, message.length, memory);
  enum ibv_wc_status status = try_until_timeout(pair, &message, payload);
  if (is_read && status == IBV_WC_SUCCESS) store(send->span.addr, payload, message.length, memory);
  free(payload);
  return status;
}

/* Appends "port GID-index key-index" to the file that $SOFT_FABRIC_CONNECTIONS names, if it is set. */
void note_connection(Pair *pair) {
  const char *path = getenv("SOFT_FABRIC_CONNECTIONS");
  if (!path) return;
  struct ibv_qp_attr *attr = &pair->attr;
  int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  int gid_index = attr->ah_attr.is_global ? attr->ah_attr.grh.sgid_index : -1;
  dprintf(file, "%s:%d %d %d\n", pair->public.context->device->name, attr->port_num, gid_index, attr->pkey_index);
  close(file);
}
