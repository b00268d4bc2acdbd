/* The checks of this machine as a whole. */
#pragma once

#include "cli/doctor_findings.h"
#include "cli/settings.h"

void doctor_check_fuse(const struct settings *settings, struct findings *findings);
void doctor_check_huge_pages(struct findings *findings);

/* UINT64_MAX if this process may pin any amount. */
uint64_t doctor_memlock_limit(void);

struct memlock {
    uint64_t limit;
    unsigned devices;     /* with which the memory may be registered */
    bool pages_on_demand; /* all of them do, where the limit is too low */
};

void doctor_judge_memlock(const struct settings *settings, struct memlock memlock,
                          struct findings *findings);
