/* fsbench net: the network between mounts and workers, by the transports that they use. */
#include <stdlib.h>

#include "base/log.h"
#include "bench/commands.h"
#include "bench/net/advice.h"
#include "bench/net/measure.h"
#include "bench/net/text.h"
#include "bench/net/tour.h"
#include "bench/nodes/deputy.h"
#include "bench/run/job.h"
#include "bench/run/result_json.h"
#include "cli/state.h"
#include "transport/rdma_host.h"

struct net {
    struct job job;
    struct job_settings job_settings;
    struct net_settings settings;
    struct members_settings members;
    struct remote_settings remote;
    struct strings flags, operands;
    char *workers; /* their names, once they have been found */
};

/* An agent is given the names themselves, so it reads no file and asks no etcd. */
static int perform(const struct job *job, struct trial *trial, struct error *err)
{
    struct net *net = CONTAINER_OF(job, struct net, job);
    struct keyring *keys = NULL;

    if (net->members.workers && !net->workers && !trial->node_names &&
        peers_find_workers(&net->members, &net->workers, err) < 0)
        return err->code;
    if (!net->remote.no_auth && state_find_keys(net->remote.key_file, &keys, err) < 0)
        return err->code;
    int rc = tour_run(&net->settings, net->workers ?: net->members.workers, keys, trial, err);
    keyring_free(keys);
    return rc;
}

static void conclude(const struct job *job, json_t *result)
{
    json_t *phases = json_object_get(result, "phases");

    advice_flag(phases);
    json_object_set_new(result, "recommended", advice_recommend(phases));
}

static int check(struct net *net, struct error *err)
{
    if (net->operands.count > 0)
        return error_set(err, -EINVAL, "net takes no operand; name the workers with --workers");
    if (!net->members.workers && !net->job_settings.nodes && deputy_root() < 0)
        return error_set(err, -EINVAL, "give --workers, or two or more --nodes");
    if (net->remote.no_auth && net->remote.key_file)
        return error_set(err, -EINVAL, "give --key-file or --no-auth, not both");
    if (net_settings_resolve(&net->settings, err) < 0 || members_check(&net->members, err) < 0)
        return err->code;
    return 0;
}

/* On the processors that a mount would take. */
static int settle(const struct net *net, struct error *err)
{
    unsigned kinds = net->settings.kinds;
    bool may_use_rdma = kinds == 0 || kinds & 1U << TRANSPORT_RDMA;

    if (net->job_settings.nodes)
        return 0;
    return rdma_host_prepare(&net->settings.rdma, may_use_rdma ? TRANSPORT_AUTO : TRANSPORT_TCP,
                             NULL, true, err);
}

static int conduct(struct net *net)
{
    const char *workers = net->members.workers;
    struct error err;

    if (workers && net->job_settings.nodes &&
        (peers_find_workers(&net->members, &net->workers, &err) < 0 ||
         strings_add(&net->flags, &err, "--workers=%s", net->workers) < 0))
        return fail(&err);
    if (log_set_levels("warn", &err) < 0 || settle(net, &err) < 0)
        return fail(&err);
    net->job = (struct job){"net",
                            &net->job_settings,
                            &net->remote,
                            &net->flags,
                            &net->operands,
                            net_settings_describe(&net->settings),
                            perform,
                            .sums = measure_sums,
                            .derive = measure_derive,
                            .conclude = conclude,
                            .columns = net_columns,
                            .print = net_print};
    json_object_set_new(net->job.parameters, "workers",
                        workers ? result_text(workers) : json_null());
    int status = job_conduct(&net->job);
    json_decref(net->job.parameters);
    return status;
}

static int run(const struct command *command, char *const *args)
{
    struct net net = {0};
    const struct option_group groups[] = {
        {"Workers", members_options, &net.members},
        {"What to measure", net_options, &net.settings, &net.flags},
        {"The settings that the sweeps start from, at both ends", rdma_options, &net.settings.rdma,
         &net.flags},
        {"The run", job_options, &net.job_settings},
        {"Keys", remote_options, &net.remote},
        {0}};
    struct error err;

    for (const struct option_group *group = groups; group->specs; group++)
        options_preset(group);
    int status = command_parse(command, groups, args, &net.operands);
    if (status == COMMAND_CONTINUE)
        status = check(&net, &err) < 0 ? misused("%s", err.text) : conduct(&net);
    strings_free(&net.flags);
    strings_free(&net.operands);
    free(net.workers);
    return status;
}

const struct command net_command = {
    .name = "net",
    .purpose = "measure the network, and recommend flags",
    .usage = "  fsbench net --workers LIST [--nodes LIST]\n  fsbench net --nodes LIST\n",
    .summary = "Measures the network by warmfs's own transports, and recommends flags. No cached "
               "data is touched.",
    .examples = "  fsbench net --workers 'gpu[01-04]' --key-file cluster.key\n"
                "  fsbench net --nodes 'gpu[01-04]' --key-file cluster.key --sweeps pairs\n",
    .run = run,
};
