/*
 * One active RDMA port: the facts, and apart from them the verdicts. A fact that is not shown is
 * zero, unless it says otherwise.
 */
#pragma once

#include "cli/doctor_qos.h"
#include "transport/address.h"
#include "transport/rdma_plan.h"
#include "transport/rdma_ports.h"

struct pcie_link {
    double gigatransfers;
    unsigned lanes;
};

struct nic {
    const struct rdma_port *port;
    char interface[IF_NAMESIZE]; /* that has its address: perhaps a VLAN or a bond */
    unsigned interface_mtu;
    enum { ADDRESSING_UNKNOWN, ADDRESSING_NONE, ADDRESSING_IP } addressing; /* unless it is RoCE */
    bool is_narrow; /* InfiniBand that has come up on one lane, or at its lowest speed */

    struct gids {
        bool is_shown;
        unsigned routable; /* on RoCE, those of an address that is not link-local */
        bool has_v2;
        union address address; /* of the one on `interface` */
    } gids;

    struct pcie {
        struct pcie_link narrowest; /* on the way to the processor */
        struct pcie_link best;      /* that the card can do */
    } pcie;

    struct interrupts {
        unsigned count;
        unsigned processors;      /* that take any of them */
        unsigned near_processors; /* of those, the ones on its NUMA node */
        unsigned node_processors;
    } interrupts;

    struct verbs {
        struct error error; /* why the rest is not shown */
        struct rdma_limits limits;
        unsigned mtu, mtu_max;
    } verbs;

    struct qos qos; /* of RoCE */
};

/* What a port is judged against. */
struct nic_demands {
    const struct rdma_settings *rdma;
    bool is_required;
    size_t workers;
    int64_t fastest_bytes_per_s; /* of this machine's ports that are of its kind */
    bool has_one_node;
};

bool nic_is_roce(const struct rdma_port *port);

/* Whether a list as in --rdma-nics holds `name`. */
bool nic_is_listed(const char *list, const char *name);

/* From sysfs, and then from the driver, which may hang. */
void nic_gather(const struct rdma_port *port, const struct rdma_settings *rdma, struct nic *out);

/* The part that opens the device. It sends nothing. */
void nic_ask_verbs(struct nic *nic, const struct rdma_settings *rdma);

void nic_judge(const struct nic *nic, const struct nic_demands *demands, const char *subject,
               struct findings *findings);

void nic_judge_counters(const struct rdma_port_counters *before,
                        const struct rdma_port_counters *after, struct check check);

/* The cure for a port whose error counters rise, here or at a worker. */
extern const char nic_loss_cure[];
