/* What a source's flags mean beyond their values. A flag is "--name=value", as options give it. */
#pragma once

#include "ufs/source.h"

/*
 * Appends `path` to `out` after `lead`. A leading ~/ is the home folder, and a relative path starts
 * from `folder`, or from the current directory if that is NULL. No link is resolved.
 */
int source_path_add(struct strings *out, const char *lead, const char *path, const char *folder,
                    struct error *err);

/* Appends `flag`. If it names a file or a folder, that is anchored as by source_path_add(). */
int source_flag_add(struct strings *out, const char *flag, const char *folder, struct error *err);

/* Whether `flag` has an effect on `source`. */
bool source_flag_applies(const char *flag, const struct source *source);

/* Logs that `flag`, given at `place` (or NULL), has an effect on none of `count` sources, if so. */
void source_flag_note_idle(const char *flag, const char *place, const struct source *sources,
                           size_t count);

/* Whether `word`, which may be any word of a command line, is a flag that holds a secret. */
bool source_flag_is_secret(const char *word);

struct shown_flag {
    char text[4200]; /* room for a name and a path; more is cut */
};

/* `word` as a report may show it, with *** for any secret. */
struct shown_flag source_flag_shown(const char *word);
