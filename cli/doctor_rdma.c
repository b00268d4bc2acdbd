#include "cli/doctor_rdma.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sysfs.h"
#include "cli/doctor_machine.h"
#include "cli/doctor_nic.h"
#include "transport/rdma_nics.h"

#define SAMPLES_APART_MS 1000 /* long enough for the faults of a job that runs beside it */
#define HUNG_CURE "the driver hangs; see dmesg"
#define PCI_CLASS_DISPLAY 0x03
#define PCI_CLASS_ACCELERATOR 0x12
#define PCI_VENDOR_NVIDIA 0x10de
#define PCI_VENDOR_AMD 0x1002

static struct phrase name_of(const struct rdma_port *port)
{
    return phrase("%s/%u", port->adapter.name, port->number);
}

static bool is_named(const struct rdma_port *port, const char *names, const struct rdma_nics *named)
{
    for (unsigned i = 0; i < named->count; i++)
        if (strcmp(named->items[i].device, port->adapter.name) == 0)
            return true;
    return nic_is_listed(names, port->adapter.name) || nic_is_listed(names, port->interface);
}

static void keep_named(struct rdma_ports *ports, const char *names)
{
    struct rdma_nics named;
    size_t kept = 0;

    rdma_nics_find(names, AF_INET, &named);
    for (size_t i = 0; i < ports->count; i++)
        if (is_named(&ports->items[i], names, &named))
            ports->items[kept++] = ports->items[i];
    ports->count = kept;
}

static unsigned count_devices(const struct rdma_ports *ports)
{
    unsigned count = 0;

    for (size_t i = 0; i < ports->count; i++)
        count +=
            i == 0 || strcmp(ports->items[i].adapter.name, ports->items[i - 1].adapter.name) != 0;
    return count;
}

/* A container may have been given only some of the devices. */
static bool may_open_devices(void)
{
    struct sysfs_matches nodes;
    bool may = false;

    sysfs_find(&nodes, "/dev/infiniband/uverbs*");
    for (size_t i = 0; i < nodes.count; i++)
        may |= access(sysfs_path("%s", sysfs_match(&nodes, i)).text, R_OK | W_OK) == 0;
    sysfs_matches_free(&nodes);
    return may && access(sysfs_path("/dev/infiniband/rdma_cm").text, R_OK | W_OK) == 0;
}

/* Leaves in `ports` those that would be used. */
static void check_devices(const struct settings *settings, struct rdma_ports *ports,
                          struct check check)
{
    enum grade grade = grade_fail_if(settings->transport == TRANSPORT_RDMA);
    const char *names = settings->rdma.nics;
    struct phrase all = {""};
    struct error err;

    if (rdma_ports_read(ports, &err) < 0) {
        check_fail(check, "try again", "%s", err.text);
        return;
    }
    for (size_t i = 0; i < ports->count; i++)
        phrase_add(&all, "%s", name_of(&ports->items[i]).text);
    if (names)
        keep_named(ports, names);
    if (!sysfs_exists("/sys/class"))
        check_note(check, grade == GRADE_FAIL ? grade : GRADE_UNKNOWN, "mount /sys",
                   "sysfs is not shown");
    else if (!*all.text)
        check_note(check, grade, "if it has a card, load its RDMA driver, such as mlx5_ib",
                   "this machine has no RDMA device, so other hosts are reached by TCP");
    else if (ports->count == 0)
        check_note(check, grade, "name a device, an interface or an address of one",
                   "--rdma-nics %s names none of %s", names, all.text);
    else if (!may_open_devices())
        check_note(check, grade,
                   "modprobe rdma_ucm ib_uverbs, and let this user write them; give a container "
                   "--device /dev/infiniband",
                   "cannot open rdma_cm and a uverbs device in /dev/infiniband");
    else
        check_pass(check, "%s", all.text);
}

static struct phrase cure_for_port(const struct rdma_port *port)
{
    if (strcmp(port->physical_state, "LinkUp") == 0 && strcmp(port->link_layer, "InfiniBand") == 0)
        return phrase("start a subnet manager, such as opensm");
    if (strcmp(port->physical_state, "Disabled") == 0 && *port->interface)
        return phrase("ip link set %s up; then see to the cable and the switch", port->interface);
    return phrase("see to the cable and the switch's port, or leave it out with --rdma-nics");
}

/* A card's second port is often left unplugged, so one that is down fails only if it is needed. */
static void check_states(const struct settings *settings, struct rdma_ports *ports,
                         struct findings *findings)
{
    size_t up = 0;

    for (size_t i = 0; i < ports->count; i++)
        up += rdma_port_is_up(&ports->items[i]);
    enum grade grade = grade_fail_if(up == 0 || settings->rdma.nics);
    up = 0;
    for (size_t i = 0; i < ports->count; i++) {
        const struct rdma_port *port = &ports->items[i];
        const struct phrase name = name_of(port);
        const struct check check = {findings, "port", name.text};

        if (!*port->state) {
            check_unknown(check, "try rdma link show", "its state is not shown");
        } else if (!rdma_port_is_up(port)) {
            check_note(check, grade, cure_for_port(port).text, "%s (%s)", port->state,
                       port->physical_state);
        } else {
            check_pass(check, "%s, on %s", port->state, port->link_layer);
            ports->items[up++] = *port;
        }
    }
    ports->count = up;
}

static bool has_one_node(void)
{
    char online[64];

    return sysfs_line(online, sizeof online, "/sys/devices/system/node/online") &&
           !strpbrk(online, ",-");
}

static bool is_gpu(const char *function)
{
    int64_t class = sysfs_number("%s/class", function) / 0x10000;
    int64_t vendor = sysfs_number("%s/vendor", function);

    /* Any other maker's display is taken for the server's console. */
    return class == PCI_CLASS_ACCELERATOR ||
           (class == PCI_CLASS_DISPLAY &&
            (vendor == PCI_VENDOR_NVIDIA || vendor == PCI_VENDOR_AMD));
}

static void check_gpus(const struct rdma_ports *ports, struct check check)
{
    struct sysfs_matches functions;
    struct phrase far = {""};
    unsigned count = 0;
    bool is_shown = true;

    sysfs_find(&functions, "/sys/bus/pci/devices/*");
    for (size_t i = 0; i < functions.count; i++) {
        const char *function = sysfs_match(&functions, i);
        bool is_near = false;

        if (!is_gpu(function))
            continue;
        int64_t node = sysfs_number("%s/numa_node", function);
        for (size_t j = 0; j < ports->count; j++) {
            is_shown &= node >= 0 && ports->items[j].adapter.numa_node >= 0;
            is_near |= node == ports->items[j].adapter.numa_node;
        }
        if (!is_near)
            phrase_add(&far, "%s on node %jd", path_name(function), (intmax_t)node);
        count++;
    }
    if (count == 0)
        check_unknown(check, "on a machine that has GPUs, try nvidia-smi topo -m",
                      "no GPU is shown");
    else if (has_one_node())
        check_pass(check, "every GPU shares the one NUMA node with the NICs");
    else if (!is_shown)
        check_unknown(check, "try nvidia-smi topo -m", "the node of a GPU or a NIC is not shown");
    else if (*far.text)
        check_warn(check, "bring up a NIC on that node, or give the job the GPUs that have one",
                   "no active NIC shares a NUMA node with the GPU %s", far.text);
    else
        check_pass(check, "every GPU has an active NIC on its NUMA node");
    sysfs_matches_free(&functions);
}

/* Returns what verbs tell of it. */
static struct verbs check_port(const struct rdma_checkup *checkup, const struct rdma_port *port,
                               struct findings *findings)
{
    const struct settings *settings = checkup->settings;
    struct nic_demands demands = {.rdma = &settings->rdma,
                                  .is_required = settings->transport == TRANSPORT_RDMA,
                                  .workers = checkup->workers,
                                  .has_one_node = has_one_node()};
    struct nic nic;

    for (size_t i = 0; i < checkup->ports.count; i++) {
        const struct rdma_port *other = &checkup->ports.items[i];

        if (strcmp(other->link_layer, port->link_layer) == 0 &&
            strcmp(other->adapter.driver, port->adapter.driver) == 0)
            demands.fastest_bytes_per_s = MAX(demands.fastest_bytes_per_s, other->rate_bytes_per_s);
    }
    nic_gather(port, &settings->rdma, &nic);
    nic_judge(&nic, &demands, name_of(port).text, findings);
    return nic.verbs;
}

/*
 * Returns whether all page on demand. A container sees devices that it was not given, so one that
 * opens is enough for a mount.
 */
static bool check_ports(const struct rdma_checkup *checkup, struct check check)
{
    const struct settings *settings = checkup->settings;
    const struct rdma_ports *ports = &checkup->ports;
    struct error trouble = {0};
    bool pages_on_demand = true;
    size_t closed = 0;

    for (size_t i = 0; i < ports->count; i++) {
        struct verbs verbs = check_port(checkup, &ports->items[i], check.findings);

        if (verbs.error.code == 0)
            pages_on_demand &= rdma_plan_on_demand(&settings->rdma, &verbs.limits, false);
        else if (closed++ == 0)
            trouble = verbs.error;
    }
    if (sysfs_is_a_copy())
        check_unknown(check, "run this on that machine", "%s", trouble.text);
    else if (closed > 0)
        check_note(
            check, grade_fail_if(closed == ports->count && settings->transport == TRANSPORT_RDMA),
            "install ibverbs-providers, and try ibv_devinfo; give a container --device "
            "/dev/infiniband",
            "%zu of %zu active ports cannot be used: %s", closed, ports->count, trouble.text);
    else
        check_pass(check, "libibverbs opens every active port");
    return pages_on_demand && closed < ports->count;
}

static void examine(struct exam *exam)
{
    struct rdma_checkup *checkup = CONTAINER_OF(exam, struct rdma_checkup, exam);
    const struct settings *settings = checkup->settings;
    struct rdma_ports *ports = &checkup->ports;
    struct check devices = exam_begin(exam, "devices");
    struct memlock memlock = {doctor_memlock_limit()};

    if (settings->transport == TRANSPORT_AUTO || settings->transport == TRANSPORT_RDMA) {
        check_devices(settings, ports, devices);
        /* The limit will matter once a port that is down or hidden is there. */
        memlock.devices = ports->count > 0 || !sysfs_exists("/sys/class");
    } else {
        check_pass(devices, "--transport %s needs none", transport_names[settings->transport]);
    }
    checkup->counted_ms = clock_now_ms();
    check_states(settings, ports, &exam->findings);
    if (ports->count > 0) {
        memlock.devices = count_devices(ports);
        memlock.pages_on_demand = check_ports(checkup, exam_begin(exam, "verbs"));
        check_gpus(ports, exam_begin(exam, "gpus"));
    }
    doctor_judge_memlock(settings, memlock, &exam->findings);
}

static void recount(struct exam *exam)
{
    struct rdma_checkup *checkup = CONTAINER_OF(exam, struct rdma_checkup, recount);

    for (size_t i = 0; i < checkup->ports.count; i++) {
        const struct rdma_port *before = &checkup->ports.items[i];
        struct rdma_port after = *before;

        rdma_port_count(&after);
        nic_judge_counters(&before->counters, &after.counters,
                           (struct check){&exam->findings, "counters", name_of(before).text});
    }
}

void rdma_checkup_begin(struct rdma_checkup *checkup, struct examiner *examiner)
{
    checkup->exam = (struct exam){examine, NULL, HUNG_CURE, GRADE_FAIL, "devices"};
    examiner_add(examiner, &checkup->exam);
}

bool rdma_checkup_found_a_port(const struct rdma_checkup *checkup)
{
    return checkup->exam.state == EXAM_DONE && checkup->ports.count > 0;
}

void rdma_checkup_end(struct rdma_checkup *checkup, struct examiner *examiner)
{
    if (!rdma_checkup_found_a_port(checkup))
        return;
    int64_t left_ms = checkup->counted_ms + SAMPLES_APART_MS - clock_now_ms();
    clock_sleep_ms(MAX(left_ms, 0));
    checkup->recount = (struct exam){recount, NULL, HUNG_CURE, GRADE_FAIL, "counters"};
    examiner_add(examiner, &checkup->recount);
}

void rdma_checkup_free(struct rdma_checkup *checkup)
{
    rdma_ports_free(&checkup->ports);
}
