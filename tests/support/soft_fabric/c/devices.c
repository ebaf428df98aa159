/* Adapters and ports, from sysfs. */
#include "soft.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <limits.h>

enum { MAX_DEVICES = 64 };

/* A file's first line. Empty where there is no such file. */
static Word first_line(const char *path) {
  Word word = {""};
  FILE *file = fopen(path, "re");
  if (!file) return word;
  if (fgets(word.text, sizeof word.text, file)) word.text[strcspn(word.text, "\n")] = 0;
  fclose(file);
  return word;
}

Word device_file(struct ibv_context *context, const char *name) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", context->device->ibdev_path, name);
  return first_line(path);
}

Word port_file(struct ibv_context *context, int port, const char *name) {
  char relative[128];
  snprintf(relative, sizeof relative, "ports/%d/%s", port, name);
  return device_file(context, relative);
}

Word port_entry(struct ibv_context *context, int port, const char *table, int index) {
  char name[64];
  snprintf(name, sizeof name, "%s/%d", table, index);
  return port_file(context, port, name);
}

long as_number(Word word) { return strtol(word.text, NULL, 0); }

static int table_length(struct ibv_context *context, int port, const char *table) {
  int length = 0;
  while (port_entry(context, port, table, length).text[0]) length++;
  return length;
}

static __be64 as_guid(Word word) {
  uint64_t guid = 0;
  char *rest = word.text;
  for (char *group; (group = strsep(&rest, ":"));) guid = guid << 16 | strtoul(group, NULL, 16);
  return htobe64(guid);
}

struct ibv_device **ibv_get_device_list(int *count) {
  struct ibv_device **devices = calloc(MAX_DEVICES + 1, sizeof *devices);
  int found = 0;
  for (int number = 0; number < MAX_DEVICES; number++) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/sys/class/infiniband_verbs/uverbs%d/ibdev", number);
    Word name = first_line(path);
    if (!name.text[0]) continue;
    struct ibv_device *device = calloc(1, sizeof *device);
    device->node_type = IBV_NODE_CA;
    snprintf(device->name, sizeof device->name, "%s", name.text);
    snprintf(device->dev_name, sizeof device->dev_name, "uverbs%d", number);
    snprintf(device->ibdev_path, sizeof device->ibdev_path, "/sys/class/infiniband/%s", name.text);
    devices[found++] = device;
  }
  if (count) *count = found;
  return devices;
}

/* The devices themselves stay, since open contexts point to them. */
void ibv_free_device_list(struct ibv_device **devices) { free(devices); }

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "/dev/infiniband/%s", device->dev_name);
  int file = open(path, O_RDWR | O_CLOEXEC); /* it stays open, which is how others see who uses an adapter */
  if (file < 0) return NULL;
  struct ibv_context *context = calloc(1, sizeof *context);
  context->device = device;
  context->ops.poll_cq = soft_poll_cq;
  context->ops.post_send = soft_post_send;
  context->ops.post_recv = soft_post_recv;
  context->cmd_fd = file;
  context->async_fd = -1;
  context->num_comp_vectors = 1;
  return context;
}

int ibv_close_device(struct ibv_context *context) { return close(context->cmd_fd); }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
  memset(attr, 0, sizeof *attr);
  attr->node_guid = as_guid(device_file(context, "node_guid"));
  attr->sys_image_guid = as_guid(device_file(context, "sys_image_guid"));
  attr->vendor_id = 0x02c9;
  attr->max_mr_size = UINT64_MAX;
  attr->max_qp = attr->max_cq = attr->max_cqe = 1 << 17;
  attr->max_qp_wr = MAX_RECEIVES;
  attr->max_sge = 1;
  while (port_file(context, attr->phys_port_cnt + 1, "state").text[0]) attr->phys_port_cnt++;
  return 0;
}

/* From "400 Gb/sec (4X NDR)" to the codes of the InfiniBand specification. */
static void set_rate(struct ibv_port_attr *attr, Word rate) {
  static const uint8_t width_codes[] = {[1] = 1, [2] = 16, [4] = 2, [8] = 4};
  static const struct { int lane_gbps, code; } speeds[] = {{10, 4}, {14, 16}, {25, 32}, {50, 64}, {100, 128}};
  int gbps = 0, lanes = 4;
  sscanf(rate.text, "%d Gb/sec (%dX", &gbps, &lanes);
  attr->active_width = width_codes[lanes];
  attr->active_speed = 1;
  for (size_t at = 0; at < sizeof speeds / sizeof *speeds; at++)
    if (gbps / lanes >= speeds[at].lane_gbps) attr->active_speed = speeds[at].code;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *out) {
  struct ibv_port_attr attr = {.state = as_number(port_file(context, port, "state"))};
  if (!attr.state) return EINVAL;
  bool ethernet = !strcmp(port_file(context, port, "link_layer").text, "Ethernet");
  attr.link_layer = ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  attr.phys_state = as_number(port_file(context, port, "phys_state"));
  attr.lid = as_number(port_file(context, port, "lid"));
  attr.sm_lid = as_number(port_file(context, port, "sm_lid"));
  attr.max_mtu = attr.active_mtu = IBV_MTU_4096;
  attr.max_msg_sz = 1 << 30;
  attr.gid_tbl_len = table_length(context, port, "gids");
  attr.pkey_tbl_len = table_length(context, port, "pkeys");
  if (ethernet || as_number(port_file(context, port, "soft_grh_required"))) attr.flags = IBV_QPF_GRH_REQUIRED;
  set_rate(&attr, port_file(context, port, "rate"));
  memcpy(out, &attr, offsetof(struct ibv_port_attr, port_cap_flags2)); /* the older structure ends there */
  return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
  if (inet_pton(AF_INET6, port_entry(context, port, "gids", index).text, gid) == 1) return 0;
  errno = EINVAL;
  return -1;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) {
  Word entry = port_entry(context, port, "pkeys", index);
  *key = htons(as_number(entry));
  if (entry.text[0]) return 0;
  errno = EINVAL;
  return -1;
}

int ibv_fork_init(void) { return 0; }

/* No asynchronous event ever comes. */
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
  while (true) pause();
}

void ibv_ack_async_event(struct ibv_async_event *event) {}

const char *ibv_event_type_str(enum ibv_event_type type) { return "unknown"; }
