#include "bench/run/invocation.h"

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
