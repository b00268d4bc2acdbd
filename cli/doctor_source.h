/* The checks of a source, from this machine: can it be reached, listed and read, and what is its
 * time? */
#pragma once

#include "cli/doctor_exam.h"
#include "cli/settings.h"
#include "ufs/ufs.h"

struct source_checkup {
    struct exam exam;
    struct source source; /* a shallow copy that is never `rw` */
    char url[SOURCE_URL_MAX];
    int64_t patience_ms;
    enum grade grade; /* of a failure, which is no obstacle to a mount that only reads by workers */
};

/* `checkup` starts zeroed. `source` outlives it. */
void source_checkup_begin(struct source_checkup *checkup, const struct source *source,
                          const struct settings *settings, struct examiner *examiner);
