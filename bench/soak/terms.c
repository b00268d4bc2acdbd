#include "bench/soak/terms.h"

#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "bench/cloud/plan.h"
#include "bench/run/result_json.h"

#define SEED_UNSET UINT64_MAX
#define CACHE_DEFAULT_BYTES (64 * MIB)
#define CACHE_BYTES_MIN (4 * BLOCK_BYTES)
#define INTERVAL_MS_MIN 100
#define FIELD(member) .offset = offsetof(struct terms, member)

static const struct option_spec soak_options[] = {
    {"duration", OPTION_DURATION, FIELD(duration_ms), "DURATION", "30m",
     "how long it runs; forever is until Ctrl-C"},
    {"seed", OPTION_COUNT, FIELD(schedule.seed), "N", NULL,
     "decides the faults, and what each thread does (default: a random one)", .max = INT64_MAX},
    {"threads", OPTION_COUNT, FIELD(threads), "N", NULL,
     "readers for each mount (default: 2, or 8 with --workers)", .min = 1, .max = 128},
    {"rest", OPTION_DURATION, FIELD(rest_ms), "DURATION", "0",
     "each thread pauses so long between files, for a lighter load"},
    {"hang-limit", OPTION_DURATION, FIELD(hang_ms), "DURATION", "2m",
     "a call or a recovery that takes so long fails the run"},
    {"settle", OPTION_DURATION, FIELD(settle_ms), "DURATION", "5m",
     "memory and descriptors are judged only from then on"},
    {"keep-logs", OPTION_TEXT, FIELD(logs), "DIR", NULL,
     "make this folder, and leave the processes' logs in it"},
    {0},
};

static const struct option_spec host_options[] = {
    {"faults", OPTION_TEXT, FIELD(fault_list), "LIST", "all",
     "of kill, restart, freeze, hang, refuse, 503, cut and stall; or none"},
    {"fault-interval", OPTION_DURATION, FIELD(schedule.interval_ms), "DURATION", "15s",
     "the mean pause between those of the worker, of the mounts, and of the origin"},
    {"address", OPTION_TEXT, FIELD(address), "ADDRESS", NULL,
     "where its workers listen: for rdma, a device's (default: 127.0.0.1)"},
    {0},
};

static const struct option_spec guest_options[] = {
    {"limit", OPTION_SIZE, FIELD(limit_bytes), "SIZE", "2G", "read no more files than fill this",
     .min = 1},
    {0},
};

static int read_faults(const char *list, unsigned *kinds)
{
    *kinds = strcmp(list, "all") == 0 ? FAULT_KINDS_ALL : 0;
    if (*kinds || strcmp(list, "none") == 0)
        return COMMAND_CONTINUE;
    for (size_t length;; list += length + 1) {
        unsigned kind = 0;

        length = strcspn(list, ",");
        while (fault_names[kind] && (strlen(fault_names[kind]) != length ||
                                     memcmp(fault_names[kind], list, length) != 0))
            kind++;
        if (!fault_names[kind])
            return misused("--faults: there is no \"%.*s\"; see --help", (int)length, list);
        *kinds |= 1U << kind;
        if (!list[length])
            return COMMAND_CONTINUE;
    }
}

static int check_guest(struct terms *terms)
{
    struct settings *settings = &terms->settings;
    struct error err;

    if (terms->operands.count + (settings->sources_file ? 1 : 0) != 1)
        return misused("--workers needs one SOURCE that they serve, or --sources FILE");
    if (terms->host_flags.count > 0)
        return misused("%s is for its own processes; with --workers nothing is injected",
                       terms->host_flags.items[0]);
    if (settings_read_source_flags(settings, &err) < 0 || settings_check(settings, true, &err) < 0)
        return misused("%s", err.text);
    terms->source = settings->sources_file ? NULL : terms->operands.items[0];
    terms->roles = &cast_guest;
    terms->role_count = 1;
    terms->threads = terms->threads ?: 8;
    return terms->source ? plan_check_source(terms->source, settings) : COMMAND_CONTINUE;
}

static int check_host(struct terms *terms)
{
    const struct settings *settings = &terms->settings;

    if (terms->operands.count > 0 || settings->sources_file || settings->source_flags_file ||
        settings->source_flags.count > 0 || terms->guest_flags.count > 0)
        return misused("a SOURCE, its flags and --limit go with --workers; without them the soak "
                       "has an origin of its own");
    if (settings->state_dir || settings->listen || settings->disk_folders.count > 0 ||
        settings->key_file || settings->no_auth || settings->log_file || settings->arena_file)
        return misused("its own processes cannot share a --state-dir, --listen, --disk-cache, "
                       "--arena-file or --log-file, and have a key of their own");
    if (settings->transport == TRANSPORT_RDMA && !terms->address)
        return misused("--transport rdma needs --address, with that of an RDMA device");
    if (settings->cache_bytes < CACHE_BYTES_MIN)
        return misused("--cache-size is at least 16M");
    if (terms->schedule.interval_ms < INTERVAL_MS_MIN)
        return misused("--fault-interval is at least 100ms");
    terms->address = terms->address ?: "127.0.0.1";
    terms->roles = cast_own;
    terms->role_count = CAST_ROLES;
    terms->threads = terms->threads ?: 2;
    terms->limit_bytes = UINT64_MAX;
    return read_faults(terms->fault_list, &terms->schedule.kinds);
}

int terms_read(struct terms *terms, const struct command *command, char *const *args)
{
    struct option_group groups[SETTINGS_GROUPS_MAX + 4] = {
        {"Soak", soak_options, terms},
        {NULL, job_output_options, &terms->common},
        {"With its own processes", host_options, terms, &terms->host_flags},
        {"With --workers", guest_options, terms, &terms->guest_flags},
    };
    struct stat existing;

    *terms = (struct terms){.schedule.seed = SEED_UNSET, .common.repeat = 1};
    for (const struct option_group *group = groups; group->specs; group++)
        options_preset(group);
    settings_for_mount(&terms->settings, groups + 4);
    terms->settings.cache_bytes = CACHE_DEFAULT_BYTES;
    int status = command_parse(command, groups, args, &terms->operands);
    if (status != COMMAND_CONTINUE)
        return status;
    if (terms->duration_ms == 0 || terms->hang_ms == 0)
        return misused("--duration and --hang-limit are more than 0");
    if (terms->logs && lstat(terms->logs, &existing) == 0)
        return misused("--keep-logs: %s exists; name a new folder", terms->logs);
    if (terms->schedule.seed == SEED_UNSET)
        terms->schedule.seed = (uint64_t)clock_date_ns() / 1000 % 1000000000;
    terms->is_guest = terms->settings.members.workers;
    return terms->is_guest ? check_guest(terms) : check_host(terms);
}

void terms_free(struct terms *terms)
{
    settings_free(&terms->settings);
    strings_free(&terms->operands);
    strings_free(&terms->host_flags);
    strings_free(&terms->guest_flags);
}

json_t *terms_describe(const struct terms *terms)
{
    const struct settings *settings = &terms->settings;

    return json_pack(
        "{s:I, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:I, s:I, s:I, s:o}",                       //
        "duration_ms", (json_int_t)terms->duration_ms,                                        //
        "seed", result_count(terms->schedule.seed), "threads", result_count(terms->threads),  //
        "source",                                                                             //
        terms->is_guest ? result_text(terms->source ?: settings->sources_file) : json_null(), //
        "limit_bytes", terms->is_guest ? result_count(terms->limit_bytes) : json_null(),      //
        "cache_bytes", terms->is_guest ? json_null() : result_count(settings->cache_bytes),   //
        "faults", result_text(terms->is_guest ? "none" : terms->fault_list),                  //
        "fault_interval_ms",                                                                  //
        terms->is_guest ? json_null() : json_integer(terms->schedule.interval_ms),            //
        "rest_ms", (json_int_t)terms->rest_ms, "hang_limit_ms", (json_int_t)terms->hang_ms,
        "settle_ms", (json_int_t)terms->settle_ms, "mount_flags", plan_describe_flags(settings));
}
