#include "ufs/credentials_provider.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ROLE_CHAIN_MAX 8

static int read_variables(const struct provider *provider, struct credentials *out,
                          struct error *err)
{
    const char *key_id = aws_variable("AWS_ACCESS_KEY_ID");
    const char *secret = aws_variable("AWS_SECRET_ACCESS_KEY");

    if (!key_id || !secret)
        return error_set(err, -EACCES,
                         "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or neither, or give "
                         "--no-sign-request for a public bucket");
    return credentials_set(out, key_id, secret, aws_variable("AWS_SESSION_TOKEN"), err);
}

static bool has_keys(const struct strings *section)
{
    return aws_setting(section, "aws_access_key_id") ||
           aws_setting(section, "aws_secret_access_key");
}

/* Keeps to the file that held the keys at first, which may be empty while it is rewritten. */
static int read_file(const struct provider *provider, struct credentials *out, struct error *err)
{
    struct aws_profile now;
    const struct strings *section =
        has_keys(&provider->profile.credentials) ? &now.credentials : &now.config;

    int rc = aws_profile_load(&now, provider->profile.name, provider->context->folder, err);
    if (rc == 0)
        rc = credentials_set(out, aws_setting(section, "aws_access_key_id"),
                             aws_setting(section, "aws_secret_access_key"),
                             aws_setting(section, "aws_session_token"), err);
    aws_profile_free(&now);
    return rc;
}

static int settle(struct provider *provider, enum provider_kind kind, provider_fetch_fn *fetch,
                  const char *name)
{
    provider->kind = kind;
    provider->fetch = fetch;
    (void)snprintf(provider->name, sizeof provider->name, name, provider->profile.name);
    return 0;
}

static int use_variables(struct provider *provider)
{
    return settle(provider, PROVIDER_FIXED, read_variables, "the environment");
}

static int use_file(struct provider *provider)
{
    return settle(provider, PROVIDER_FILE, read_file, "the profile \"%s\"");
}

static int use_container(struct provider *provider)
{
    return settle(provider, PROVIDER_ISSUER, provider_ask_container, "the container's service");
}

bool provider_may_ask_instance(bool at_aws, const char *disabled, const char *endpoint)
{
    return !(disabled && strcasecmp(disabled, "true") == 0) && (at_aws || endpoint);
}

static int use_instance(struct provider *provider, struct error *err)
{
    if (!provider_may_ask_instance(provider->context->at_aws,
                                   aws_variable("AWS_EC2_METADATA_DISABLED"),
                                   aws_variable("AWS_EC2_METADATA_SERVICE_ENDPOINT")))
        return error_set(err, -EACCES,
                         "no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, give a "
                         "--profile that has some, or give --no-sign-request for a public bucket");
    return settle(provider, PROVIDER_ISSUER, provider_ask_instance, "the instance's role");
}

static int create(const struct provider_context *context, const char *profile_name,
                  struct provider **out, struct error *err)
{
    struct provider *provider = calloc(1, sizeof *provider);

    if (!provider)
        return error_no_memory(err);
    *out = provider;
    provider->context = context;
    int rc = aws_profile_load(&provider->profile, profile_name, context->folder, err);
    if (rc == 0 && provider->profile.was_named && !provider->profile.exists)
        return error_set(err, -EACCES,
                         "the profile \"%s\" is in neither AWS file; check --profile, AWS_PROFILE, "
                         "AWS_CONFIG_FILE and AWS_SHARED_CREDENTIALS_FILE",
                         provider->profile.name);
    return rc;
}

static bool assumes_role(const struct aws_profile *profile)
{
    return aws_profile_get(profile, "role_arn") &&
           !aws_profile_get(profile, "web_identity_token_file");
}

/* Leaves the provider without a fetch() if the profile gives no credentials. */
static int use_profile(struct provider *provider, struct error *err)
{
    const struct aws_profile *profile = &provider->profile;

    if (aws_profile_get(profile, "web_identity_token_file"))
        return settle(provider, PROVIDER_ISSUER, provider_trade_profile_token,
                      "the web identity of the profile \"%s\"");
    if (aws_profile_get(profile, "sso_session") || aws_profile_get(profile, "sso_start_url") ||
        (aws_profile_get(profile, "login_session") && !has_keys(&profile->credentials)))
        return error_set(err, -EACCES,
                         "the profile \"%s\" signs in by SSO or a browser; use another with "
                         "\"credential_process = aws configure export-credentials --profile %s\"",
                         profile->name, profile->name);
    if (!has_keys(&profile->credentials) && aws_profile_get(profile, "credential_process"))
        return settle(provider, PROVIDER_ISSUER, provider_run_process,
                      "the credential_process of the profile \"%s\"");
    return has_keys(&profile->credentials) || has_keys(&profile->config) ? use_file(provider) : 0;
}

static int use_named_source(struct provider *provider, const char *name, struct error *err)
{
    if (strcasecmp(name, "Environment") == 0)
        return use_variables(provider);
    if (strcasecmp(name, "EcsContainer") == 0)
        return use_container(provider);
    if (strcasecmp(name, "Ec2InstanceMetadata") == 0)
        return use_instance(provider, err);
    return error_set(err, -EACCES,
                     "credential_source is Environment, EcsContainer or Ec2InstanceMetadata");
}

/* Gives the provider its base, which is left without a fetch() if it assumes a role in turn. */
static int use_role(struct provider *provider, struct error *err)
{
    const struct aws_profile *profile = &provider->profile;
    const char *source_profile = aws_profile_get(profile, "source_profile");
    const char *named_source = aws_profile_get(profile, "credential_source");

    settle(provider, PROVIDER_ISSUER, provider_assume_role, "the role of the profile \"%s\"");
    if (aws_profile_get(profile, "mfa_serial"))
        return error_set(
            err, -EACCES,
            "it needs an MFA code; use another profile with \"credential_process = aws "
            "configure export-credentials --profile %s\"",
            profile->name);
    if (!source_profile == !named_source)
        return error_set(err, -EACCES, "role_arn needs either source_profile or credential_source");
    int rc = create(provider->context, source_profile ? source_profile : profile->name,
                    &provider->base, err);
    if (rc < 0)
        return rc;

    struct provider *base = provider->base;
    if (named_source)
        return use_named_source(base, named_source, err);
    /* A source's own keys come before its role, so a profile can be its own source. */
    if (has_keys(&base->profile.credentials) || has_keys(&base->profile.config))
        return use_file(base);
    if (assumes_role(&base->profile))
        return 0;
    rc = use_profile(base, err);
    if (rc == 0 && !base->fetch)
        return error_set(err, -EACCES, "its source_profile \"%s\" has no credentials",
                         source_profile);
    return rc;
}

static int use_roles(struct provider *provider, struct error *err)
{
    for (int count = 0; !provider->fetch; count++, provider = provider->base) {
        if (count == ROLE_CHAIN_MAX)
            return error_set(err, -EACCES,
                             "source_profile leads in a circle, or through over %d roles",
                             ROLE_CHAIN_MAX);
        if (use_role(provider, err) < 0)
            return error_wrap(err, "%s", provider->name);
    }
    return 0;
}

static int choose(struct provider *provider, struct error *err)
{
    bool heeds_variables = !provider->context->profile;

    if (heeds_variables &&
        (aws_variable("AWS_ACCESS_KEY_ID") || aws_variable("AWS_SECRET_ACCESS_KEY")))
        return use_variables(provider);
    if (assumes_role(&provider->profile))
        return use_roles(provider, err);
    if (heeds_variables && aws_variable("AWS_WEB_IDENTITY_TOKEN_FILE"))
        return settle(provider, PROVIDER_ISSUER, provider_trade_variable_token, "the web identity");
    int rc = use_profile(provider, err);
    if (rc < 0 || provider->fetch)
        return rc;
    if (aws_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") ||
        aws_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI"))
        return use_container(provider);
    return use_instance(provider, err);
}

int provider_choose(const struct provider_context *context, struct provider **out,
                    struct error *err)
{
    struct provider *provider = NULL;

    int rc = create(context, context->profile, &provider, err);
    if (rc == 0)
        rc = choose(provider, err);
    if (rc < 0)
        provider_free(provider);
    else
        *out = provider;
    return rc;
}

int provider_fetch(const struct provider *provider, struct credentials *out, struct error *err)
{
    int rc = provider->fetch(provider, out, err);

    if (rc == 0)
        return 0;
    err->code = rc == -EACCES ? -EACCES : -EIO; /* a missing token file is no missing source */
    return error_wrap(err, "no credentials from %s", provider->name);
}

void provider_free(struct provider *provider)
{
    while (provider) {
        struct provider *base = provider->base;
        aws_profile_free(&provider->profile);
        free(provider);
        provider = base;
    }
}
