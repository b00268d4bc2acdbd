/*
 * What sysfs shows of this machine's RDMA devices and their ports. No device is opened. What is not
 * shown is an empty string, or a negative number. Any thread.
 */
#pragma once

#include <net/if.h>

#include "base/metrics.h"

#define RDMA_SYSFS "/sys/class/infiniband"
#define RDMA_PORTS_MAX 64 /* a host of virtual functions has hundreds; the rest are passed over */
#define RDMA_PORT_FAULTS_MAX 48

struct rdma_adapter {
    char name[64];
    char driver[32];
    char driver_version[72]; /* the kernel's, unless the module has its own */
    char firmware[64];
    bool is_software;
    bool is_iwarp;
    int64_t millicelsius;
    int64_t numa_node;
    double near_share; /* of the processors that this process may run on, those of that node */
};

struct rdma_port_counters {
    int64_t sent_bytes, received_bytes;
    int64_t retransmits; /* times that it had to send again, or packets; drivers differ */
    struct rdma_fault_count {
        const char *name; /* the driver's; a constant */
        int64_t count;
    } faults[RDMA_PORT_FAULTS_MAX];
    unsigned fault_count;
};

struct rdma_port {
    struct rdma_adapter adapter;
    unsigned number;
    char folder[112];
    char state[24];          /* "ACTIVE", "DOWN", "INIT", ... */
    char physical_state[32]; /* "LinkUp", "Polling", "Disabled", ... */
    char link_layer[16];     /* "InfiniBand", "Ethernet" or "Unknown" */
    char interface[IF_NAMESIZE];
    int64_t rate_bytes_per_s; /* only while it is active */
    struct rdma_port_counters counters;
};

struct rdma_ports {
    struct rdma_port *items; /* in order of name */
    size_t count;
};

int rdma_ports_read(struct rdma_ports *out, struct error *err);
void rdma_ports_free(struct rdma_ports *ports);

bool rdma_port_is_up(const struct rdma_port *port);

/* Brings `counters` up to date. */
void rdma_port_count(struct rdma_port *port);

/* For metrics_register(). */
void rdma_ports_collect(struct collector *collector, struct sheet *sheet);
