#include "transport/rdma_settings.h"

#include <pthread.h>

#define FIELD(member) .offset = offsetof(struct rdma_settings, member)

static const char *const polling_names[] = {"adaptive", "events", "busy", NULL};
static const char *const paging_names[] = {"auto", "on", "off", NULL};

const struct option_spec rdma_options[] = {
    {"rdma-nics", OPTION_TEXT, FIELD(nics), "LIST", NULL,
     "devices, interfaces or addresses to use (default: by --listen, and by route)"},
    {"rdma-queue-pairs", OPTION_COUNT, FIELD(queue_pairs), "NUMBER", NULL,
     "to each worker (default: one for each of its NICs, up to 4)", .min = 1,
     .max = RDMA_QUEUE_PAIRS_MAX},
    {"rdma-queue-depth", OPTION_COUNT, FIELD(queue_depth), "NUMBER", "128",
     "calls under way on a queue pair", .min = 4, .max = 4096},
    {"rdma-inline", OPTION_SIZE, FIELD(inline_bytes), "SIZE", "128",
     "the largest message that goes inside its work request", .max = 512},
    {"rdma-signal-every", OPTION_COUNT, FIELD(signal_every), "NUMBER", "16",
     "the most work requests that share a completion", .min = 1, .max = 4096},
    {"rdma-poll", OPTION_CHOICE, FIELD(polling), "MODE", "adaptive",
     "adaptive, events, or busy, which takes a whole processor", .choices = polling_names},
    {"rdma-spin-us", OPTION_COUNT, FIELD(spin_us), "NUMBER", "50",
     "microseconds for which adaptive polls before it sleeps", .max = 1000000},
    {"rdma-tos", OPTION_COUNT, FIELD(tos), "NUMBER", NULL,
     "the traffic class: four times the DSCP (default: the system's)", .max = UINT8_MAX},
    {"rdma-chunk-size", OPTION_SIZE, FIELD(chunk_bytes), "SIZE", "1G",
     "how much of the cache one registration covers", .min = 2 * MIB},
    {"rdma-on-demand", OPTION_CHOICE, FIELD(paging), "auto|on|off", "auto",
     "page memory in on demand if the device can; auto, only if it cannot be pinned",
     .choices = paging_names},
    {"rdma-relaxed-ordering", OPTION_SWITCH, FIELD(relaxed_ordering), NULL, "on",
     "let PCIe reorder the bytes of a transfer (on unless =off)"},
    {"rdma-huge-pages", OPTION_SWITCH, FIELD(huge_pages), NULL, "on",
     "gather the cache into huge pages before pinning it (on unless =off)"},
    {"cpus", OPTION_TEXT, FIELD(cpus), "LIST", NULL,
     "processors to run on: 0-7,16-23, or all (default: the RDMA NIC's NUMA node)"},
    {0},
};

static struct rdma_settings defaults;

static void preset_defaults(void)
{
    options_preset(&(struct option_group){.specs = rdma_options, .values = &defaults});
}

const struct rdma_settings *rdma_settings_or_defaults(const struct rdma_settings *given)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, preset_defaults);
    return given ? given : &defaults;
}
