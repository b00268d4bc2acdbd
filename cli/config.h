/*
 * A command's settings, from its flags, from WARMFS_* variables and from the config file. They are
 * gathered with a rank each (config_gather.c), and then the highest of each name is applied
 * (config.c). docs/configuration.md has the rules.
 */
#pragma once

#include "cli/command.h"

#define CONFIG_VARIABLE "WARMFS_CONFIG"
#define CONFIG_SYSTEM_FILE "/etc/warmfs/warmfs.conf"

enum rank {
    RANK_NONE, /* as of a key in the section of another command */
    RANK_TOP,
    RANK_WIDER_SECTION, /* [mount] for doctor; [fsbench] for its modes */
    RANK_SECTION,
    RANK_VARIABLE,
    RANK_GUEST_VARIABLE, /* WARMFS_FSBENCH_* */
    RANK_FLAG,
};

/* A list has one of these for each of its values. */
struct setting {
    const struct option_spec *spec;
    enum rank rank;
    char *flag;        /* "--name=value" */
    const char *value; /* in `flag`; if empty, it only hides those of lower rank */
    char *origin;      /* "FILE, line 3", or a variable's name */
    bool is_applied;   /* never of a flag, which the parser has applied */
    bool is_announced;
};

/* Starts zeroed but for the first two fields. Options borrow their text from it. */
struct config {
    const struct command_set *set;
    struct outline outline; /* of the command that it is for */
    struct setting *settings;
    size_t count;
};

/* Whether what has this rank is set for a guest's host. A guest takes only what is for access. */
bool config_is_borrowed(const struct config *config, enum rank rank);

/* The row of that name, whatever its case, or NULL. */
const struct option_spec *config_find(const struct option_group *groups, const char *name);

struct variable_name {
    char text[96];
};

/* "WARMFS_CACHE_SIZE", or a guest's "WARMFS_FSBENCH_CACHE_SIZE". */
struct variable_name config_variable_name(bool of_guest, const char *option);

int config_add(struct config *config, const struct option_spec *spec, enum rank rank,
               const char *value, const char *origin, struct error *err);

/* Replaces the settings of RANK_FLAG by `flags`, each of which is "--name=value". */
int config_note_flags(struct config *config, const struct strings *flags, struct error *err);

/*
 * Gathers the variables and the file: `file`, or if that is NULL the one that is found. Doubtful
 * variables add to `warnings`. A guest then takes both out of the environment, so that the programs
 * which it starts have only the flags that it gives them. With no other thread.
 */
int config_read(struct config *config, const char *file, struct strings *warnings,
                struct error *err);

/* Sets in `groups` the options that the flags have left. `operands` are the command line's. */
int config_apply(struct config *config, const struct option_group *groups,
                 const struct strings *operands, struct error *err);

/* Writes " (--name is from ORIGIN; ...)" for each applied one that `message` is about, or "". */
void config_explain(const struct config *config, const char *message, char *out, size_t size);

/* What is applied, for an heir. Getting it takes the place of config_read() and config_apply(). */
void config_put(struct writer *writer, const struct config *config);
int config_get(struct reader *reader, struct config *config, const struct option_group *groups,
               struct error *err);

void config_free(struct config *config);
