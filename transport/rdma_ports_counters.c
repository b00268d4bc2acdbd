/*
 * What each driver calls its counters. Only those named here are read, which bounds the labels.
 * Counts that grow in health are left out: flushed work requests, congestion notices and waits.
 */
#include "base/sysfs.h"
#include "transport/rdma_ports.h"

#define DATA_WORD_BYTES 4

/* InfiniBand's own, in counters/. RoCE cards fill in some of them. */
static const char *const standard_faults[] = {
    "symbol_error",
    "link_error_recovery",
    "link_downed",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "port_rcv_errors",
    "port_rcv_remote_physical_errors",
    "port_rcv_switch_relay_errors",
    "port_rcv_constraint_errors",
    "port_xmit_constraint_errors",
    "port_xmit_discards",
    "VL15_dropped",
    NULL,
};

/* The rest are in hw_counters/. */
static const char *const driver_faults[] = {
    /* mlx5; rxe has the first too */
    "duplicate_request", "out_of_sequence", "out_of_buffer", "rx_icrc_encapsulated",
    "req_remote_access_errors", "req_remote_invalid_request", "resp_remote_access_errors",
    "resp_local_length_error", "req_transport_retries_exceeded", "req_rnr_retries_exceeded",
    /* bnxt_re */
    "dup_req", "oos_drop_count", "rx_out_of_buffer", "rx_roce_errors", "rx_roce_discards",
    "tx_roce_errors", "tx_roce_discards", "max_retry_exceeded", "unrecoverable_err",
    "remote_access_err", "res_tx_pci_err", "res_rx_pci_err",
    /* irdma */
    "ip4InDiscards", "ip6InDiscards", "ip4InTruncatedPkts", "ip6InTruncatedPkts", "ip4OutNoRoutes",
    "ip6OutNoRoutes", "rxVlanErrors", "InProtoErrors", "tcpInProtoErrors",
    /* efa */
    "rx_drops", "rdma_write_wr_err", "rdma_read_wr_err", "unresponsive_remote_events",
    "impaired_remote_conn_events",
    /* rxe */
    "out_of_seq_request", "retry_exceeded_err", "retry_rnr_exceeded_err", "send_err", NULL};

/* A driver's are added up, so no two of them may count the same event. */
static const char *const retransmits[] = {
    /* mlx5: a gap that the peer reported or implied, and silence */
    "packet_seq_err", "implied_nak_seq_err", "local_ack_timeout_err", "roce_adp_retrans",
    /* bnxt_re */
    "seq_err_naks_rcvd", "to_retransmits",
    /* irdma, by its newer and older names */
    "RetransSegs", "tcpRetransSegs",
    /* efa */
    "retrans_pkts",
    /* rxe */
    "completer_retry_err", NULL};

struct direction {
    const char *words;    /* in counters/ */
    const char *bytes[4]; /* in hw_counters/ */
    const char *of_interface;
};

static const struct direction sent = {
    "port_xmit_data", {"tx_bytes", "ip4OutOctets", "ip6OutOctets"}, "tx_bytes"};
static const struct direction received = {
    "port_rcv_data", {"rx_bytes", "ip4InOctets", "ip6InOctets"}, "rx_bytes"};

static int64_t add_up(const struct rdma_port *port, const char *const *names)
{
    int64_t sum = -1;

    for (; *names; names++) {
        int64_t count = sysfs_number("%s/hw_counters/%s", port->folder, *names);

        if (count >= 0 && __builtin_add_overflow(MAX(sum, 0), count, &sum))
            return -1;
    }
    return sum;
}

static int64_t count_bytes(const struct rdma_port *port, const struct direction *direction)
{
    int64_t words = sysfs_number("%s/counters/%s", port->folder, direction->words);

    if (words >= 0 && words <= INT64_MAX / DATA_WORD_BYTES)
        return words * DATA_WORD_BYTES;
    int64_t bytes = add_up(port, direction->bytes);
    if (bytes >= 0 || !port->adapter.is_software)
        return bytes;
    /* A card's RDMA passes its interface by. In software it goes through, with all other traffic.
     */
    return sysfs_number("/sys/class/net/%s/statistics/%s", port->interface,
                        direction->of_interface);
}

static void count_faults(struct rdma_port *port, const char *folder, const char *const *names)
{
    struct rdma_port_counters *counters = &port->counters;

    for (; *names && counters->fault_count < RDMA_PORT_FAULTS_MAX; names++) {
        int64_t count = sysfs_number("%s/%s/%s", port->folder, folder, *names);

        if (count >= 0)
            counters->faults[counters->fault_count++] = (struct rdma_fault_count){*names, count};
    }
}

void rdma_port_count(struct rdma_port *port)
{
    port->counters = (struct rdma_port_counters){.sent_bytes = count_bytes(port, &sent),
                                                 .received_bytes = count_bytes(port, &received),
                                                 .retransmits = add_up(port, retransmits)};
    count_faults(port, "counters", standard_faults);
    count_faults(port, "hw_counters", driver_faults);
}
