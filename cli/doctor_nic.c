/* The verdicts on a port. Nothing here looks at the machine. */
#include "cli/doctor_nic.h"

#include <string.h>

#define MTU_BEST 4096U
#define ROCE_HEADER_BYTES 96U /* as the kernel reckons when it derives the MTU */
#define CROWDING 4            /* interrupts on fewer than one in so many processors are crowded */
#define LOOK_ON_THE_HOST "run this on the host, since a container or a guest may hide it"
#define USE_A_CARD "for speed, use a card"

const char nic_loss_cure[] =
    "for symbol and link errors, change the cable; for the rest, see pfc, tos, ecn and mtu at both "
    "ends, and the switch's drop counters";

static double gigabits(double bytes_per_s)
{
    return bytes_per_s * 8 / 1e9;
}

static void judge_driver(const struct rdma_adapter *adapter, struct check check)
{
    if (!*adapter->driver || !*adapter->driver_version)
        check_unknown(check, LOOK_ON_THE_HOST, "the driver or its version is not shown");
    else if (adapter->is_software)
        check_warn(check, USE_A_CARD, "%s %s does RDMA in software, as a rule more slowly than TCP",
                   adapter->driver, adapter->driver_version);
    else if (!*adapter->firmware)
        check_unknown(check, "try ibv_devinfo", "%s %s; the firmware is not shown", adapter->driver,
                      adapter->driver_version);
    else
        check_pass(check, "%s %s, firmware %s", adapter->driver, adapter->driver_version,
                   adapter->firmware);
}

static void judge_rate(const struct nic *nic, const struct nic_demands *demands, struct check check)
{
    const char *cure = "reseat or change the cable, and see to the speed of the switch's port";
    int64_t rate = nic->port->rate_bytes_per_s;

    if (nic->port->adapter.is_software)
        check_unknown(check, USE_A_CARD, "a device in software is as fast as the processor");
    else if (rate <= 0)
        check_unknown(check, "try ibstat, or ethtool", "the link rate is not shown");
    else if (nic->is_narrow)
        check_warn(check, cure, "%g Gb/s: it has come up on one lane, or at the lowest speed",
                   gigabits((double)rate));
    else if (rate < demands->fastest_bytes_per_s)
        check_warn(check, cure, "%g Gb/s, where another port here has %g Gb/s",
                   gigabits((double)rate), gigabits((double)demands->fastest_bytes_per_s));
    else
        check_pass(check, "%g Gb/s", gigabits((double)rate));
}

static void judge_mtu(const struct nic *nic, struct check check)
{
    bool is_ethernet = strcmp(nic->port->link_layer, "Ethernet") == 0;
    unsigned best = nic->verbs.mtu_max ?: MTU_BEST;
    unsigned mtu = nic->verbs.mtu;

    /* A VLAN may have less than the port. */
    if (is_ethernet && nic->interface_mtu > 0)
        for (mtu = mtu ?: best; mtu > 256 && mtu + ROCE_HEADER_BYTES > nic->interface_mtu;)
            mtu /= 2;
    if (mtu == 0)
        check_unknown(check, "try ibv_devinfo", "the MTU is not shown");
    else if (mtu >= best)
        check_pass(check, "a packet carries %u bytes", mtu);
    else
        check_warn(check,
                   is_ethernet ? phrase("ip link set %s mtu 9000, on every host and switch alike",
                                        nic->interface)
                                     .text
                               : "raise the MTU in the subnet manager and on the switch",
                   "a packet carries %u bytes, and could carry %u", mtu, best);
}

/* Off RoCE, a GID does not follow from an IP address, but rdma_cm still needs one. */
static void judge_address(const struct nic *nic, struct check check)
{
    const char *link_layer = nic->port->link_layer;

    if (*link_layer && strcmp(link_layer, "InfiniBand") != 0 && strcmp(link_layer, "Ethernet") != 0)
        check_warn(check, "leave it out with --rdma-nics, or give --transport tcp",
                   "it is not InfiniBand, RoCE or iWARP, so rdma_cm cannot use it");
    else if (!*nic->interface)
        check_warn(check, "modprobe ib_ipoib, and give the interface an address",
                   "it has no IP interface, by which rdma_cm finds a peer's GID");
    else if (nic->addressing == ADDRESSING_UNKNOWN)
        check_unknown(check, "try ip address show", "the IP address of %s is not shown",
                      nic->interface);
    else if (nic->addressing == ADDRESSING_NONE)
        check_warn(check, phrase("give %s an IP address", nic->interface).text,
                   "it has no IP address, so the port goes unused");
    else
        check_pass(check, "it has a GID, and an IP address on %s", nic->interface);
}

static void judge_gids(const struct nic *nic, struct check check)
{
    const struct gids *gids = &nic->gids;
    struct address_text host = address_format(&gids->address);

    *(strrchr(host.text, ':') ?: host.text) = '\0';
    if (!gids->is_shown)
        check_unknown(check, LOOK_ON_THE_HOST, "the GID table is not shown");
    else if (!nic_is_roce(nic->port))
        judge_address(nic, check);
    else if (gids->routable == 0)
        check_warn(check,
                   phrase("give %s an IP address", *nic->interface ? nic->interface : "it").text,
                   "no GID stands for an IP address, so the port goes unused");
    else if (!gids->has_v2)
        check_warn(check, "update the driver and firmware, or keep all hosts in one subnet",
                   "%s has only RoCE v1, which crosses no router and carries no DSCP", host.text);
    else
        check_pass(check, "RoCE v2 for %s on %s", host.text, nic->interface);
}

/* Up to 5 GT/s a byte takes ten bits, and from there 128 bits take 130. */
static double pcie_gigabits(struct pcie_link link)
{
    return link.gigatransfers * link.lanes * (link.gigatransfers <= 5 ? 0.8 : 128.0 / 130);
}

static void judge_pcie(const struct nic *nic, struct check check)
{
    struct pcie_link link = nic->pcie.narrowest, best = nic->pcie.best;
    double needed = gigabits((double)nic->port->rate_bytes_per_s);
    struct phrase has = phrase("x%u at %g GT/s carries %.0f Gb/s", link.lanes, link.gigatransfers,
                               pcie_gigabits(link));

    if (link.lanes == 0)
        check_unknown(check, nic->port->adapter.is_software ? USE_A_CARD : LOOK_ON_THE_HOST,
                      "no PCIe link is shown");
    else if (needed <= 0)
        check_unknown(check, "see the check rate", "%s, and the link rate is not shown", has.text);
    else if (pcie_gigabits(link) >= needed)
        check_pass(check, "%s, for a link of %g Gb/s", has.text, needed);
    else
        check_warn(
            check,
            pcie_gigabits(best) > pcie_gigabits(link)
                ? phrase("reseat the card, or move it to a slot that gives it x%u at %g GT/s",
                         best.lanes, best.gigatransfers)
                      .text
                : "the card can do no more; add another for more speed",
            "%s, less than the link's %g Gb/s", has.text, needed);
}

static void judge_numa(const struct nic *nic, const struct nic_demands *demands, struct check check)
{
    const struct rdma_adapter *adapter = &nic->port->adapter;

    if (demands->has_one_node)
        check_pass(check, "this machine has one NUMA node");
    else if (adapter->near_share < 0)
        check_unknown(check, LOOK_ON_THE_HOST, "its NUMA node is not shown");
    else if (adapter->near_share > 0)
        check_pass(check, "on node %jd, with %.0f%% of the processors that warmfs would use",
                   (intmax_t)adapter->numa_node, 100 * adapter->near_share);
    else
        check_warn(check, "widen --cpus or the job's processors, or give --rdma-nics a nearer NIC",
                   "on node %jd, where warmfs would have no processor",
                   (intmax_t)adapter->numa_node);
}

static void judge_interrupts(const struct nic *nic, struct check check)
{
    const char *cure =
        "run irqbalance, or spread /proc/irq/N/smp_affinity_list over the NIC's node";
    const struct interrupts *seen = &nic->interrupts;
    unsigned possible = MIN(seen->count, seen->node_processors);

    if (possible == 0)
        check_unknown(check, nic->port->adapter.is_software ? USE_A_CARD : LOOK_ON_THE_HOST,
                      "its interrupts are not shown");
    else if (seen->processors * CROWDING < possible || (seen->processors == 1 && possible > 1))
        check_warn(check, cure, "%u interrupts crowd on %u of %u processors", seen->count,
                   seen->processors, seen->node_processors);
    else if (seen->near_processors == 0)
        check_warn(check, cure, "every interrupt goes to another NUMA node");
    else
        check_pass(check, "%u interrupts on %u processors", seen->count, seen->processors);
}

static void judge_queue_pairs(const struct nic *nic, const struct nic_demands *demands,
                              struct check check)
{
    const struct rdma_limits *limits = &nic->verbs.limits;
    const struct rdma_settings *rdma = demands->rdma;
    const char *more = "raise the limit in the firmware, or the share of this virtual function";
    struct rdma_plan plan = {0};
    struct error err;

    if (nic->verbs.error.code < 0) {
        check_unknown(check, "see the check verbs", "the device was not opened");
        return;
    }
    if (rdma_plan_queues(rdma, limits, true, &plan, &err) < 0) {
        check_note(check, grade_fail_if(demands->is_required), more, "%s", err.text);
        return;
    }
    size_t needed = demands->workers * clamp(rdma->queue_pairs, 1, plan.queue_pairs);
    if (needed > limits->queue_pairs)
        check_warn(check, more, "%zu workers need %zu queue pairs, and it has %u", demands->workers,
                   needed, limits->queue_pairs);
    else if (rdma->queue_pairs > plan.queue_pairs)
        check_warn(check, phrase("give --rdma-queue-pairs %u, or %s", plan.queue_pairs, more).text,
                   "of its %u queue pairs a peer gets %u, not the %ju asked for",
                   limits->queue_pairs, plan.queue_pairs, (uintmax_t)rdma->queue_pairs);
    else if (rdma->queue_depth > plan.credits)
        check_warn(check, phrase("give --rdma-queue-depth %u", plan.credits).text,
                   "its queues hold %u calls, not the %ju asked for", plan.credits,
                   (uintmax_t)rdma->queue_depth);
    else
        check_pass(check, "%u queue pairs of up to %u entries", limits->queue_pairs,
                   limits->queue_entries);
}

void nic_judge(const struct nic *nic, const struct nic_demands *demands, const char *subject,
               struct findings *findings)
{
    judge_driver(&nic->port->adapter, (struct check){findings, "driver", subject});
    judge_rate(nic, demands, (struct check){findings, "rate", subject});
    judge_mtu(nic, (struct check){findings, "mtu", subject});
    judge_gids(nic, (struct check){findings, "gids", subject});
    judge_pcie(nic, (struct check){findings, "pcie", subject});
    judge_numa(nic, demands, (struct check){findings, "numa", subject});
    judge_interrupts(nic, (struct check){findings, "interrupts", subject});
    judge_queue_pairs(nic, demands, (struct check){findings, "queue-pairs", subject});
    if (nic_is_roce(nic->port))
        qos_judge(&nic->qos, subject, findings);
}

void nic_judge_counters(const struct rdma_port_counters *before,
                        const struct rdma_port_counters *after, struct check check)
{
    struct phrase risen = {""};

    if (before->retransmits >= 0 && after->retransmits > before->retransmits)
        phrase_add(&risen, "retransmits +%jd",
                   (intmax_t)(after->retransmits - before->retransmits));
    for (const struct rdma_fault_count *now = after->faults;
         now < after->faults + after->fault_count; now++)
        for (const struct rdma_fault_count *then = before->faults;
             then < before->faults + before->fault_count; then++)
            if (strcmp(now->name, then->name) == 0 && now->count > then->count)
                phrase_add(&risen, "%s +%jd", now->name, (intmax_t)(now->count - then->count));

    if (*risen.text)
        check_warn(check, nic_loss_cure, "rising: %s", risen.text);
    else if (after->fault_count == 0 && after->retransmits < 0)
        check_unknown(check, "try rdma statistic show, or ethtool -S", "no error counter is shown");
    else if (after->received_bytes <= before->received_bytes &&
             after->sent_bytes <= before->sent_bytes)
        check_unknown(check, "give --workers that it reaches, or run this beside a job",
                      "none rose, but no traffic was seen");
    else
        check_pass(check, "no error or drop counter rose under traffic");
}
