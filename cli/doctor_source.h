/* The checks of a source from this machine: its reach, credentials and clock. */
#pragma once

#include "cli/doctor_exam.h"
#include "cli/settings.h"
#include "ufs/ufs.h"

struct source_checkup {
    struct exam exam;
    struct source source; /* a shallow copy that is never `rw` */
    bool is_for_writing;
    char url[SOURCE_URL_MAX];
    int64_t patience_ms;
    enum grade grade; /* of a failure, which is no obstacle to a mount that only reads by workers */
};

/* `checkup` starts zeroed. `source` outlives it. */
void source_checkup_begin(struct source_checkup *checkup, const struct source *source,
                          const struct settings *settings, struct examiner *examiner);
