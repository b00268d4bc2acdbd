#include "bench/run/invocation.h"

#include <stdarg.h>
#include <string.h>

#include "bench/run/result_json.h"

int invocation_parse(struct invocation *invocation, const struct command *command,
                     const struct option_spec *options, void *choices, char *const *args)
{
    const struct option_group groups[] = {{"Options", options, choices, &invocation->flags},
                                          {"The run", job_options, &invocation->settings},
                                          {"With --nodes", remote_options, &invocation->keys},
                                          {0}};

    for (const struct option_group *group = groups; group->specs; group++)
        options_preset(group);
    invocation->job.mode = command->name;
    invocation->folder = "";
    int status = command_parse(command, groups, args, &invocation->operands);
    if (status != COMMAND_CONTINUE)
        return status;
    if (invocation->operands.count != 1)
        return misused("give one DIR");
    invocation->folder = invocation->operands.items[0];
    return COMMAND_CONTINUE;
}

int invocation_finish(struct invocation *invocation, int status, struct job job)
{
    struct error err;

    job.mode = invocation->job.mode;
    job.settings = &invocation->settings;
    job.keys = &invocation->keys;
    job.flags = &invocation->flags;
    job.operands = &invocation->operands;
    invocation->job = job;
    if (status == COMMAND_CONTINUE && !job.parameters) {
        error_no_memory(&err);
        status = fail(&err);
    }
    if (status == COMMAND_CONTINUE)
        status = job_conduct(&invocation->job);
    json_decref(job.parameters);
    strings_free(&invocation->flags);
    strings_free(&invocation->operands);
    return status;
}

void invocation_add_note(json_t *result, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    json_array_append_new(json_object_get(result, "notes"), json_vsprintf(format, args));
    va_end(args);
}

json_t *invocation_find_phase(const json_t *result, const char *name)
{
    json_t *phase;
    size_t i;

    json_array_foreach(json_object_get(result, "phases"), i, phase)
        if (strcmp(result_string(phase, "name"), name) == 0)
            return phase;
    return NULL;
}
