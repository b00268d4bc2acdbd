/* The metrics of RDMA devices and ports. What a driver does not show has no series. */
#include <stdio.h>
#include <string.h>

#include "transport/rdma_ports.h"

static const struct metric device_info = {"warmfs_rdma_device_info", METRIC_GAUGE,
                                          "An RDMA device's driver and firmware; always 1."};
static const struct metric temperature = {"warmfs_rdma_temperature_celsius", METRIC_GAUGE,
                                          "The temperature of an RDMA device's chip."};
static const struct metric nearness = {
    "warmfs_rdma_near_processors_ratio", METRIC_GAUGE,
    "The share of this process's processors that are on an RDMA device's NUMA node."};
static const struct metric port_up = {"warmfs_rdma_port_up", METRIC_GAUGE,
                                      "Whether an RDMA port is active."};
static const struct metric port_rate = {"warmfs_rdma_port_rate_bytes_per_second", METRIC_GAUGE,
                                        "The link rate of an active RDMA port, each way."};
static const struct metric port_bytes = {"warmfs_rdma_port_bytes_total", METRIC_COUNTER,
                                         "Bytes through an RDMA port, of every process."};
static const struct metric port_errors = {"warmfs_rdma_port_errors_total", METRIC_COUNTER,
                                          "The driver's error and drop counters of an RDMA port."};
static const struct metric port_retransmits = {"warmfs_rdma_port_retransmits_total", METRIC_COUNTER,
                                               "Times that an RDMA port had to send again."};

static void put_if_shown(struct sheet *sheet, const struct metric *metric,
                         const char *const *labels, int64_t count)
{
    if (count >= 0)
        sheet_put_count(sheet, metric, labels, (uint64_t)count);
}

static void put_adapter(struct sheet *sheet, const struct rdma_adapter *adapter)
{
    sheet_put(sheet, &device_info,
              LABELS("device", adapter->name, "driver", adapter->driver, "driver_version",
                     adapter->driver_version, "firmware", adapter->firmware),
              1);
    if (adapter->millicelsius >= 0)
        sheet_put(sheet, &temperature, LABELS("device", adapter->name),
                  (double)adapter->millicelsius / 1000);
    if (adapter->near_share >= 0)
        sheet_put(sheet, &nearness, LABELS("device", adapter->name), adapter->near_share);
}

static void put_port(struct sheet *sheet, const struct rdma_port *port)
{
    const struct rdma_port_counters *counters = &port->counters;
    const char *device = port->adapter.name;
    char number[16];

    (void)snprintf(number, sizeof number, "%u", port->number);
    const char *const *labels = LABELS("device", device, "port", number);
    if (*port->state)
        sheet_put(sheet, &port_up, labels, rdma_port_is_up(port));
    put_if_shown(sheet, &port_rate, labels, port->rate_bytes_per_s);
    put_if_shown(sheet, &port_retransmits, labels, counters->retransmits);
    put_if_shown(sheet, &port_bytes, LABELS("device", device, "port", number, "direction", "sent"),
                 counters->sent_bytes);
    put_if_shown(sheet, &port_bytes,
                 LABELS("device", device, "port", number, "direction", "received"),
                 counters->received_bytes);
    for (unsigned i = 0; i < counters->fault_count; i++)
        put_if_shown(sheet, &port_errors,
                     LABELS("device", device, "port", number, "counter", counters->faults[i].name),
                     counters->faults[i].count);
}

void rdma_ports_collect(struct collector *collector, struct sheet *sheet)
{
    struct rdma_ports ports;
    struct error err;

    if (rdma_ports_read(&ports, &err) < 0)
        sheet->failed = true;
    for (size_t i = 0; i < ports.count; i++) {
        const struct rdma_port *port = &ports.items[i];

        if (i == 0 || strcmp(port->adapter.name, ports.items[i - 1].adapter.name) != 0)
            put_adapter(sheet, &port->adapter);
        put_port(sheet, port);
    }
    rdma_ports_free(&ports);
}
