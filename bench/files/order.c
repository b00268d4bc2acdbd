#include "bench/files/order.h"

#include <stddef.h>

const char *const order_names[] = {"sequential", "shuffled", "random", "mmap", NULL};
