#include "client/members_settings.h"

#include <stdlib.h>
#include <strings.h>

#define FIELD(member) .offset = offsetof(struct members_settings, member)

const struct option_spec members_options[] = {
    {"workers", OPTION_TEXT, FIELD(workers), "LIST", NULL,
     "the workers: HOST:PORT,... or gpu[01-64], @FILE, dns://NAME:PORT or etcd://HOST:PORT/PREFIX"},
    {"etcd-ca-file", OPTION_TEXT, FIELD(etcd_ca_file), "FILE", NULL,
     "reach etcd over TLS, and trust the certificates in this PEM file", .is_for_access = true},
    {"etcd-cert-file", OPTION_TEXT, FIELD(etcd_cert_file), "FILE", NULL,
     "reach etcd over TLS, and show it this PEM certificate", .is_for_access = true},
    {"etcd-key-file", OPTION_TEXT, FIELD(etcd_key_file), "FILE", NULL,
     "that certificate's private key (default: in the certificate's file)", .is_for_access = true},
    {"etcd-user", OPTION_TEXT, FIELD(etcd_user), "NAME", NULL, "sign in to etcd as this user",
     .is_for_access = true},
    {"etcd-password-file", OPTION_TEXT, FIELD(etcd_password_file), "FILE", NULL,
     "the file that holds that user's password", .is_for_access = true},
    {0},
};

struct scheme {
    const char *prefix;
    const struct finder_ops *ops;
    bool tls;
};

static const struct scheme *scheme_of(const char *workers)
{
    static const struct scheme schemes[] = {
        {"@", &file_finder},       {"dns://", &dns_finder},
        {"etcd://", &etcd_finder}, {"etcds://", &etcd_finder, true},
        {"", &list_finder},
    };
    const struct scheme *scheme = schemes;

    while (strncasecmp(workers, scheme->prefix, strlen(scheme->prefix)) != 0)
        scheme++;
    return scheme;
}

static int check_etcd_flags(const struct members_settings *settings, struct error *err)
{
    bool any = settings->etcd_ca_file || settings->etcd_cert_file || settings->etcd_key_file ||
               settings->etcd_user || settings->etcd_password_file;

    if (any && (!settings->workers || scheme_of(settings->workers)->ops != &etcd_finder))
        return error_set(err, -EINVAL, "the --etcd-* flags need --workers etcd://HOST:PORT/PREFIX");
    if (settings->etcd_key_file && !settings->etcd_cert_file)
        return error_set(err, -EINVAL, "--etcd-key-file needs --etcd-cert-file");
    if (!settings->etcd_user != !settings->etcd_password_file)
        return error_set(err, -EINVAL, "give --etcd-user and --etcd-password-file together");
    if (settings->etcd_user && strchr(settings->etcd_user, ':'))
        return error_set(err, -EINVAL,
                         "--etcd-user is a name alone; put the password in --etcd-password-file");
    return 0;
}

/* Copies `text`, below `folder` if that is given and it is a relative path. Either may be NULL. */
static bool copy(char **out, const char *folder, const char *text)
{
    if (!text)
        return true;
    bool below = folder && *text && *text != '/';
    if (asprintf(out, "%s%s%s", below ? folder : "", below ? "/" : "", text) < 0)
        *out = NULL;
    return *out;
}

int finder_open(const struct members_config *from, struct finder_config *config,
                const struct finder_ops **ops, struct finder **out, struct error *err)
{
    const struct members_settings *settings = from->settings;
    const char *workers = settings->workers ? settings->workers : "";
    const struct scheme *scheme = scheme_of(workers);
    const char *folder = from->working_dir;

    int rc = check_etcd_flags(settings, err);
    if (rc < 0)
        return rc;
    if (scheme->ops == &list_finder && strstr(workers, "://"))
        return error_set(err, -EINVAL, "--workers: the schemes are dns://, etcd:// and etcds://");
    if (!copy(&config->place, scheme->ops == &file_finder ? folder : NULL,
              workers + strlen(scheme->prefix)) ||
        !copy(&config->ca_file, folder, settings->etcd_ca_file) ||
        !copy(&config->cert_file, folder, settings->etcd_cert_file) ||
        !copy(&config->key_file, folder, settings->etcd_key_file) ||
        !copy(&config->user, NULL, settings->etcd_user) ||
        !copy(&config->password_file, folder, settings->etcd_password_file))
        return error_no_memory(err);
    config->tls = scheme->tls || config->ca_file || config->cert_file;
    config->has_worker = from->advertised;
    if (from->advertised)
        config->advertised = *from->advertised;
    config->worker_id = from->worker_id;
    *ops = scheme->ops;
    rc = scheme->ops->open(config, out, err);
    if (rc < 0)
        (void)error_wrap(err, "--workers");
    return rc;
}

void finder_config_free(struct finder_config *config)
{
    free(config->place);
    free(config->ca_file);
    free(config->cert_file);
    free(config->key_file);
    free(config->user);
    free(config->password_file);
}

int members_check(const struct members_settings *settings, struct error *err)
{
    struct finder_config config = {.wake_fd = -1};
    const struct finder_ops *ops;
    struct finder *finder;

    if (!settings->workers)
        return check_etcd_flags(settings, err);
    int rc =
        finder_open(&(struct members_config){.settings = settings}, &config, &ops, &finder, err);
    if (rc == 0)
        ops->close(finder);
    finder_config_free(&config);
    return rc;
}
