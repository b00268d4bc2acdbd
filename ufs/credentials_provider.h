/*
 * Where credentials come from. A provider is chosen once, by what is configured and in the AWS
 * CLI's order. If it fails, that is the error: the next in line may be another identity.
 */
#pragma once

#include "ufs/aws_profile.h"
#include "ufs/credentials.h"
#include "ufs/http.h"

/* What the providers of one source go by. The pointers are borrowed. */
struct provider_context {
    const char *profile; /* --profile, or NULL */
    const char *folder;  /* where relative paths start, or NULL */
    const struct http_site *site;
    char region[64];
    bool at_aws;
    _Atomic bool stopping; /* ends a fetch within about a second */
};

struct provider;

/* Blocks, for some seconds at most. One thread at a time. */
typedef int provider_fetch_fn(const struct provider *provider, struct credentials *out,
                              struct error *err);

enum provider_kind {
    PROVIDER_FIXED,  /* asking again gives the same */
    PROVIDER_FILE,   /* may change without notice, and costs little to ask */
    PROVIDER_ISSUER, /* a program or a service */
};

struct provider {
    enum provider_kind kind;
    provider_fetch_fn *fetch;
    char name[160]; /* for messages */
    const struct provider_context *context;
    struct aws_profile profile;
    struct provider *base; /* whose keys assume the role */
};

/* Reads only the environment and the profile files. `context` must outlive the provider. */
int provider_choose(const struct provider_context *context, struct provider **out,
                    struct error *err);

/*
 * Its fetch(), with the provider named in an error. -EACCES is an answer: we are refused, or there
 * are no keys for us. -EIO is the lack of one.
 */
int provider_fetch(const struct provider *provider, struct credentials *out, struct error *err);

void provider_free(struct provider *provider);

/* By the values of AWS_EC2_METADATA_DISABLED and AWS_EC2_METADATA_SERVICE_ENDPOINT, or NULL. */
bool provider_may_ask_instance(bool at_aws, const char *disabled, const char *endpoint);

/* credentials_process.c */

provider_fetch_fn provider_run_process;

/* Splits a command into words as a POSIX shell does, with quotes and backslashes and no more. */
int provider_split_command(const char *command, struct strings *words, struct error *err);

/* credentials_services.c */

provider_fetch_fn provider_ask_container, provider_ask_instance, provider_assume_role;
provider_fetch_fn provider_trade_variable_token, provider_trade_profile_token;

/* Writes the URL of the container's agent, as the environment gives it, without a NUL. */
int provider_address_container(struct writer *url, struct error *err);

/* Whether a container's token may go there: by HTTPS, on loopback, or to ECS's or EKS's agent. */
bool provider_may_ask_container(const char *url);
