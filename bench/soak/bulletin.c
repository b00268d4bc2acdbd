#include "bench/soak/bulletin.h"

#include <string.h>

#include "base/clock.h"

void bulletin_report_trouble(struct bulletin *bulletin, const struct error *trouble)
{
    if (atomic_exchange(&bulletin->is_trouble_claimed, true))
        return;
    bulletin->trouble = *trouble;
    bulletin->has_trouble = true;
}

double bulletin_seconds(const struct bulletin *bulletin, int64_t at_ms)
{
    return (double)(at_ms - bulletin->began_ms) / 1000;
}

struct incident *bulletin_begin_fault(struct bulletin *bulletin, const struct fault *fault)
{
    struct fault_log *log = &bulletin->logs[fault->track];
    struct incident *incident = &log->ring[log->count % BULLETIN_FAULTS_KEPT];

    *incident = (struct incident){*fault, clock_now_ms(), FOREVER_MS};
    bulletin->injected[fault->track][fault->kind]++;
    log->count++;
    return incident;
}

struct circumstances bulletin_circumstances(const struct bulletin *bulletin,
                                            const struct role *role, int64_t since_ms)
{
    struct circumstances found = {""};

    for (const struct fault_log *log = bulletin->logs; log < bulletin->logs + TRACKS; log++) {
        uint64_t count = log->count;

        /* The older half may be written over meanwhile. */
        for (uint64_t back = 1; back <= MIN(count, BULLETIN_FAULTS_KEPT / 2U); back++) {
            const struct incident *incident = &log->ring[(count - back) % BULLETIN_FAULTS_KEPT];
            const struct fault *fault = &incident->fault;
            size_t used = strlen(found.text);
            char name[64];

            if (incident->ended_ms < since_ms)
                break;
            found.was_replaced |= fault->role == role && fault_is_fatal(fault);
            (void)snprintf(name, sizeof name, "%s of %s", fault_names[fault->kind],
                           fault_target(fault));
            if (!strstr(found.text, name))
                (void)snprintf(found.text + used, sizeof found.text - used, "%s%s",
                               used > 0 ? ", " : "", name);
        }
    }
    if (!*found.text)
        (void)snprintf(found.text, sizeof found.text, "no fault");
    return found;
}
