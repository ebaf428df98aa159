/* A libmlx5 that only recognises its adapters. Without one, NCCL 2.28.9 crashes unless NCCL_GIN_TYPE=0. */
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>

bool mlx5dv_is_supported(struct ibv_device *device) { return strstr(device->name, "mlx5") == device->name; }
