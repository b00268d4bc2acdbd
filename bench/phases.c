#include "bench/phases.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "bench/interrupt.h"

#define SETTLING_MS_MAX 3000

const char *const phase_names[PHASE_COUNT] = {"direct", "cold", "warm", "hot"};

static int run_direct(const struct pass *pass, struct phase *phase, struct error *err)
{
    uint64_t before = ufs_engine_counters(pass->cloud->engine).bytes;

    int rc = pass_run(pass, &phase->pass, err);
    phase->origin_bytes = ufs_engine_counters(pass->cloud->engine).bytes - before;
    return rc;
}

/* Read-ahead that outlasts a phase is counted with it. A shared worker may never be still. */
static int settled_counters(const struct own_mount *mount, struct mount_counters *out,
                            struct error *err)
{
    int64_t end_ms = clock_now_ms() + SETTLING_MS_MAX;
    int rc;

    while ((rc = own_mount_counters(mount, out, err)) == 0 && out->filling_blocks > 0 &&
           clock_now_ms() < end_ms && !interrupt_pending())
        clock_sleep_ms(10);
    return rc;
}

static int run_mounted(const struct pass *pass, const struct own_mount *mount, struct phase *phase,
                       struct error *err)
{
    struct mount_counters before;
    struct mount_counters after;
    char cause[sizeof err->text];

    int rc = phase->kind == PHASE_HOT ? 0 : pass_drop_page_cache(pass->cloud, mount->point, err);
    if (rc == 0)
        rc = interrupt_check(err);
    if (rc == 0)
        rc = own_mount_counters(mount, &before, err);
    if (rc == 0)
        rc = pass_run(pass, &phase->pass, err);
    if (rc == 0)
        rc = settled_counters(mount, &after, err);
    if (rc != 0)
        return rc;
    phase->origin_bytes = after.origin_bytes - before.origin_bytes;
    phase->fuse_bytes = after.fuse_bytes - before.fuse_bytes;

    if (phase->pass.errors > phase->pass.mismatches) { /* a reader gets only an errno */
        own_mount_last_error(mount, cause, sizeof cause);
        if (*cause)
            error_wrap(&phase->pass.first_error, "%s; the reader saw", cause);
    }
    return 0;
}

/* A failure shows in the counters of the phase that needed it. */
static void steer(const struct cloud *cloud, const struct own_mount *mount, const char *command,
                  bool whole_only)
{
    char list[PATH_MAX];
    struct error err;

    (void)snprintf(list, sizeof list, "%s/list", mount->folder);
    if (pass_write_list(cloud, mount->point, whole_only, list, &err) < 0 ||
        own_mount_run(mount, command, list, &err) < 0)
        log_info("%s", err.text);
}

int phases_run(const struct cloud *cloud, const struct own_mount *mount, bool outlast,
               unsigned threads, struct phases *out, struct error *err)
{
    struct pass pass = {.cloud = cloud,
                        .threads = threads,
                        .fingerprints = calloc(cloud->file_count, sizeof *pass.fingerprints)};
    int rc = pass.fingerprints ? 0 : error_no_memory(err);

    out->count = 0;
    for (enum phase_kind kind = 0; rc == 0 && kind < PHASE_COUNT; kind++) {
        struct phase *phase = &out->items[kind];
        *phase = (struct phase){.kind = kind};
        pass.label = phase_names[kind];
        pass.mount_point = kind == PHASE_DIRECT ? NULL : mount->point;
        if (outlast && kind == PHASE_WARM)
            steer(cloud, mount, "load", true);
        if (kind <= PHASE_COLD)
            rc = pass_drop_page_cache(cloud, NULL, err);
        if (rc == 0)
            rc = pass.mount_point ? run_mounted(&pass, mount, phase, err)
                                  : run_direct(&pass, phase, err);
        if (rc != 0)
            break;
        out->count++;
        if (phase->pass.errors > 0) {
            *err = phase->pass.first_error;
            rc = error_wrap(err, "%s phase", pass.label);
        } else {
            rc = interrupt_check(err);
        }
    }
    if (outlast && out->count > PHASE_DIRECT)
        steer(cloud, mount, "free", false);
    free(pass.fingerprints);
    return rc;
}

bool phase_label_holds(const struct phase *phase, char *why, size_t size)
{
    uint64_t bytes = phase->pass.bytes;
    enum phase_kind kind = phase->kind;

    *why = '\0';
    if (kind <= PHASE_COLD && phase->origin_bytes < bytes)
        (void)snprintf(why, size, "%s did not come from the origin, so it was cached already",
                       units_size(bytes - phase->origin_bytes).text);
    else if (kind == PHASE_COLD && phase->origin_bytes > bytes + bytes / 4)
        (void)snprintf(
            why, size,
            "the worker took %s more than was read, which slowed it; give a --limit that "
            "takes whole files and fits the cache",
            units_size(phase->origin_bytes - bytes).text);
    else if (kind >= PHASE_WARM && phase->origin_bytes > 0)
        (void)snprintf(why, size,
                       "the worker took %s from the origin; give a larger --cache-size or a "
                       "smaller --limit, and keep other readers off the worker",
                       units_size(phase->origin_bytes).text);
    else if ((kind == PHASE_COLD || kind == PHASE_WARM) && phase->fuse_bytes < bytes)
        (void)snprintf(why, size, "the kernel's page cache served %s",
                       units_size(bytes - phase->fuse_bytes).text);
    else if (kind == PHASE_HOT && phase->fuse_bytes > 0)
        (void)snprintf(why, size, "%s came from the worker, not from the kernel's page cache",
                       units_size(phase->fuse_bytes).text);
    return *why == '\0';
}
