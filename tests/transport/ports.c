/* The metrics of ports, on sysfs trees with the names and units that each driver uses. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/support.h"
#include "transport/rdma_ports.h"

static const char *root;
static char *printed;

static void set_up(void)
{
    root = temp_folder();
    cr_assert_eq(setenv("WARMFS_SYSROOT", root, 1), 0);
    write_text(path_in(root, "proc/sys/kernel/osrelease"), "6.1.0-18\n");
}

static void tear_down(void)
{
    free(printed);
}

TestSuite(ports, .init = set_up, .fini = tear_down);

static void show(const char *file, const char *text)
{
    write_text(path_in(root, "sys/class/infiniband/%s", file), text);
}

static void bind_driver(const char *device, const char *driver)
{
    write_text(path_in(root, "sys/class/infiniband/%s/device/vendor", device), "0x15b3\n");
    cr_assert_eq(symlink(path_in(root, "sys/bus/pci/drivers/%s", driver),
                         path_in(root, "sys/class/infiniband/%s/device/driver", device)),
                 0);
}

static void collect(void)
{
    struct sheet sheet = {0};
    struct writer text = {0};

    rdma_ports_collect(NULL, &sheet);
    sheet_print(&sheet, &text);
    put_u8(&text, 0);
    cr_assert(!sheet.failed && !text.failed);
    sheet_free(&sheet);
    free(printed);
    printed = (char *)text.data;
}

/* Of the one series whose line holds both words; negative if there is none. */
static double value_of(const char *name, const char *label)
{
    double value = -1;

    for (const char *at = printed, *end; (end = strchr(at, '\n')); at = end + 1) {
        size_t length = (size_t)(end - at);

        if (*at == '#' || !memmem(at, length, name, strlen(name)) ||
            !memmem(at, length, label, strlen(label)))
            continue;
        cr_assert_lt(value, 0, "two series of %s have %s", name, label);
        value = strtod(memrchr(at, ' ', length), NULL);
    }
    return value;
}

Test(ports, a_machine_without_rdma_has_no_series)
{
    collect();
    cr_assert_str_empty(printed);
}

Test(ports, a_card_is_given_in_bytes_and_degrees)
{
    bind_driver("mlx5_0", "mlx5_core");
    write_text(path_in(root, "sys/module/mlx5_core/version"), "24.10-1.1.4\n");
    show("mlx5_0/fw_ver", "28.43.2026\n");
    show("mlx5_0/device/hwmon/hwmon3/temp1_input", "61500\n");
    show("mlx5_0/ports/1/state", "4: ACTIVE\n");
    show("mlx5_0/ports/1/rate", "200 Gb/sec (4X HDR)\n");
    show("mlx5_0/ports/1/counters/port_xmit_data", "1000\n");
    show("mlx5_0/ports/1/counters/port_rcv_data", "3\n");
    show("mlx5_0/ports/1/counters/symbol_error", "7\n");
    show("mlx5_0/ports/1/counters/port_xmit_wait", "99\n");
    show("mlx5_0/ports/1/hw_counters/packet_seq_err", "5\n");
    show("mlx5_0/ports/1/hw_counters/local_ack_timeout_err", "6\n");
    show("mlx5_0/ports/1/hw_counters/out_of_buffer", "8\n");
    show("mlx5_0/ports/1/hw_counters/lifespan", "10\n");
    show("mlx5_0/ports/2/state", "1: DOWN\n");
    show("mlx5_0/ports/2/rate", "10 Gb/sec (4X SDR)\n");
    collect();

    cr_assert_eq(value_of("device_info", "driver=\"mlx5_core\""), 1);
    cr_assert_eq(value_of("driver_version=\"24.10-1.1.4\"", "firmware=\"28.43.2026\""), 1);
    cr_assert_eq(value_of("temperature_celsius", "mlx5_0"), 61.5);
    cr_assert_eq(value_of("port_up", "port=\"1\""), 1);
    cr_assert_eq(value_of("port_up", "port=\"2\""), 0);
    cr_assert_eq(value_of("port_rate", ""), 25e9);
    cr_assert_eq(value_of("port_bytes", "sent"), 4000);
    cr_assert_eq(value_of("port_bytes", "received"), 12);
    cr_assert_eq(value_of("retransmits", ""), 11);
    cr_assert_eq(value_of("port_errors", "symbol_error"), 7);
    cr_assert_eq(value_of("port_errors", "out_of_buffer"), 8);
    cr_assert(!strstr(printed, "lifespan") && !strstr(printed, "xmit_wait"));
}

Test(ports, each_driver_has_its_own_names)
{
    show("bnxt_re0/ports/1/hw_counters/to_retransmits", "1\n");
    show("bnxt_re0/ports/1/hw_counters/seq_err_naks_rcvd", "2\n");
    show("bnxt_re0/ports/1/hw_counters/tx_bytes", "10\n");
    show("irdma0/ports/1/hw_counters/RetransSegs", "4\n");
    show("irdma0/ports/1/hw_counters/ip4OutOctets", "20\n");
    show("irdma0/ports/1/hw_counters/ip6OutOctets", "2\n");
    show("efa_0/ports/1/hw_counters/retrans_pkts", "5\n");
    show("efa_0/ports/1/hw_counters/retrans_bytes", "5000\n");
    show("efa_0/ports/1/hw_counters/rx_drops", "6\n");
    collect();

    cr_assert_eq(value_of("retransmits", "bnxt_re0"), 3);
    cr_assert_eq(value_of("retransmits", "irdma0"), 4);
    cr_assert_eq(value_of("retransmits", "efa_0"), 5);
    cr_assert_eq(value_of("port_bytes", "bnxt_re0"), 10);
    cr_assert_eq(value_of("port_bytes", "irdma0"), 22);
    cr_assert_eq(value_of("port_errors", "efa_0"), 6);
}

Test(ports, only_a_device_in_software_counts_by_its_interface)
{
    write_text(path_in(root, "sys/class/net/eth0/statistics/tx_bytes"), "77\n");
    show("rxe0/parent", "eth0\n");
    show("rxe0/ports/1/hw_counters/completer_retry_err", "9\n");
    show("mlx5_0/ports/1/gid_attrs/ndevs/0", "eth0\n");
    collect();

    cr_assert_eq(value_of("driver=\"rdma_rxe\"", "driver_version=\"6.1.0-18\""), 1);
    cr_assert_eq(value_of("retransmits", "rxe0"), 9);
    cr_assert_eq(value_of("port_bytes", "rxe0"), 77);
    cr_assert_lt(value_of("port_bytes", "mlx5_0"), 0);
}

Test(ports, old_infiniband_takes_ten_bits_for_a_byte)
{
    for (int port = 1; port <= 2; port++) {
        const char *folder = path_in(root, "sys/class/infiniband/mlx4_0/ports/%d", port);

        write_text(path_in(folder, "state"), "4: ACTIVE\n");
        write_text(path_in(folder, "rate"), "40 Gb/sec (4X QDR)\n");
        write_text(path_in(folder, "link_layer"), port == 1 ? "InfiniBand\n" : "Ethernet\n");
    }
    collect();
    cr_assert_eq(value_of("port_rate", "port=\"1\""), 4e9);
    cr_assert_eq(value_of("port_rate", "port=\"2\""), 5e9);
}

Test(ports, a_device_is_near_or_far_by_its_numa_node)
{
    write_text(path_in(root, "sys/devices/system/node/node0/cpulist"), "0-1022\n");
    write_text(path_in(root, "sys/devices/system/node/node1/cpulist"), "1023\n");
    for (int node = -1; node <= 1; node++) {
        const char *device = path_in(root, "sys/class/infiniband/on%d", node);
        char text[8];

        (void)snprintf(text, sizeof text, "%d\n", node);
        write_text(path_in(device, "device/numa_node"), text);
        write_text(path_in(device, "ports/1/state"), "4: ACTIVE\n");
    }
    collect();
    cr_assert_eq(value_of("near_processors", "on0"), 1);
    cr_assert_eq(value_of("near_processors", "on1"), 0);
    cr_assert_lt(value_of("near_processors", "on-1"), 0);
}

Test(ports, what_is_not_shown_is_left_out)
{
    show("mlx5_0/ports/1/counters/port_xmit_data", "N/A (no PMA)\n");
    show("mlx5_0/ports/1/counters/symbol_error", "18446744073709551615\n");
    show("mlx5_0/ports/1/rate", "\n");
    collect();
    cr_assert_eq(value_of("warmfs_", ""), 1);
    cr_assert_eq(value_of("device_info", ""), 1);
}

Test(ports, their_number_is_bounded)
{
    struct rdma_ports ports;
    struct error err;

    for (int i = 0; i < RDMA_PORTS_MAX + 5; i++)
        write_text(path_in(root, "sys/class/infiniband/mlx5_%d/ports/1/state", i), "1: DOWN\n");
    assert_ok(rdma_ports_read(&ports, &err), err);
    cr_assert_eq(ports.count, RDMA_PORTS_MAX);
    rdma_ports_free(&ports);
}
