/* The files that users write, and the credentials that programs and services give. */
#include <stdlib.h>

#include "bench/commands.h"
#include "cli/config.h"
#include "cli/settings.h"
#include "tests/fuzz/support/fuzz.h"
#include "ufs/credentials_provider.h"

#define SECRET "s3cr3t"

static bool try_sources(struct input input)
{
    const char *file = fuzz_file("sources.ini", input.bytes, input.size);
    struct sources sources = {0};
    struct error err;

    bool is_taken = succeeded(sources_read_file(&sources, file, NULL, &err), &err);
    require(!is_taken || sources.count > 0);
    for (size_t i = 0; i < sources.count; i++) {
        const struct source *source = &sources.items[i];

        require(path_name_is_valid(source->name) && path_is_valid(source->prefix));
        require(strlen(source->store) <= STORE_LENGTH_MAX);
        require(source->settings.replicas <= SOURCE_REPLICAS_MAX);
        for (size_t k = 0; k < i; k++)
            require(!same(sources.items[k].name, source->name));
    }
    sources_free(&sources);
    return is_taken;
}

static bool try_source_flags(struct input input)
{
    struct option_group groups[SETTINGS_GROUPS_MAX] = {0};
    struct settings settings = {.source = SOURCE_SETTINGS_INIT};
    struct strings operands = {0};
    struct error err;

    settings.source_flags_file = fuzz_file("flags", input.bytes, input.size);
    bool is_taken = succeeded(settings_read_source_flags(&settings, &err), &err);
    if (is_taken && settings.source_flags.count > 0) {
        *groups = (struct option_group){NULL, source_options, &settings.source};
        require(options_parse(groups, settings.source_flags.items, &operands, &err) == 0);
        require(operands.count == 0);
    }
    settings_free(&settings);
    return is_taken;
}

/* An heir gets the same flags, from the record alone. */
static void check_heir(const struct config *config, const struct settings *settings)
{
    struct option_group groups[SETTINGS_GROUPS_MAX];
    struct config inherited = {config->set};
    struct writer record = {0};
    struct writer flags[2] = {0};
    struct settings heirs;
    struct error err;

    config_put(&record, config);
    struct reader reader = reader_over(record.data, record.size);
    settings_for_mount(&heirs, groups);
    if (!record.failed) { /* as for a value of over 64 KiB */
        require(config_get(&reader, &inherited, groups, &err) == 0);
        for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
            const struct settings *side = i == 0 ? settings : &heirs;

            strings_put(&flags[i], &side->source_flags);
            strings_put(&flags[i], &side->mount_flags);
            strings_put(&flags[i], &side->process_flags);
        }
        require(writers_equal(&flags[0], &flags[1]));
    }
    writer_free(&flags[0]);
    writer_free(&flags[1]);
    writer_free(&record);
    settings_free(&heirs);
    config_free(&inherited);
}

/* For a mount, or for a benchmark that has only a mount's options. */
static bool try_settings(const struct command_set *set, const char *file)
{
    struct config config = {set, {*set->commands}};
    struct strings operands = {0};
    struct strings warnings = {0};
    struct settings settings;
    struct error err;

    settings_for_mount(&settings, config.outline.groups);
    int rc = config_read(&config, file, &warnings, &err)
                 ?: config_apply(&config, config.outline.groups, &operands, &err);
    if (succeeded(rc, &err))
        check_heir(&config, &settings);
    else
        require(strstr(err.text, file) || strstr(err.text, "WARMFS_"));
    for (size_t i = 0; set->host && i < config.count; i++)
        require(config.settings[i].rank != RANK_TOP || config.settings[i].spec->is_for_access);
    strings_free(&warnings);
    settings_free(&settings);
    config_free(&config);
    return rc == 0;
}

static bool try_config(struct input input)
{
    return try_settings(&warmfs_commands, fuzz_file("warmfs.conf", input.bytes, input.size));
}

static bool try_guest_config(struct input input)
{
    return try_settings(&fsbench_commands, fuzz_file("warmfs.conf", input.bytes, input.size));
}

/* A variable a line. */
static bool try_variables(struct input input)
{
    char *variables[16] = {0};
    char **usual = environ;

    for (size_t i = 0; i + 1 < ARRAY_SIZE(variables); i++)
        variables[i] = strsep(&input.text, "\n");
    for (char **variable = variables; *variable; variable++)
        if (strstr(*variable, "ESTATE")) /* which a program has consumed by then */
            return false;
    environ = variables;
    bool is_taken = try_settings(&warmfs_commands, "/dev/null");
    environ = usual;
    return is_taken;
}

static bool try_inherited_settings(struct input input)
{
    struct option_group groups[SETTINGS_GROUPS_MAX];
    struct reader reader = reader_over(input.bytes, input.size);
    struct config config = {&warmfs_commands};
    struct settings settings;
    struct error err;

    settings_for_mount(&settings, groups);
    bool is_taken = succeeded(config_get(&reader, &config, groups, &err), &err);
    if (is_taken)
        check_heir(&config, &settings);
    settings_free(&settings);
    config_free(&config);
    return is_taken;
}

static void sow_settings(void)
{
    struct writer record = {0};

    seed_text(try_config,
              "key-file = ~/k\nworkers = @w\n[Mount]\nno_auth\nlisten: ':0'\n"
              "disk-cache = a, b\nheader = A: b\n[warmfs top]\ncount =\n[fsbench x]\ny\n");
    seed_text(try_guest_config,
              "listen = :0\nregion = r\n[fsbench]\nsources = s\n[fsbench read]\nseed=1\n");
    seed_text(try_variables,
              "WARMFS_CACHE_SIZE='1G'\nWARMFS_WORKER=a\nWARMFS_RW=\nWARMFS_PORT=tcp://a");
    put_u8(&record, 1);
    put_u32(&record, 1);
    put_string(&record, "cache-size");
    put_string(&record, "1G");
    put_string(&record, "WARMFS_CACHE_SIZE");
    seed(try_inherited_settings, &record);
}

static void check_section(const struct strings *section)
{
    for (size_t i = 0; i < section->count; i++)
        require(strchr(section->items[i], '=') && !strpbrk(section->items[i], "\r\n"));
}

/* The one file is both the config and the credentials. Other parts must not find it. */
static bool try_profile(struct input input)
{
    const char *file = fuzz_file("profile", input.bytes, input.size);
    struct aws_profile profile;
    struct error err;

    require(setenv("AWS_CONFIG_FILE", "profile", 1) == 0);
    require(setenv("AWS_SHARED_CREDENTIALS_FILE", "profile", 1) == 0);
    bool is_taken = succeeded(aws_profile_load(&profile, "p", fuzz_folder(), &err), &err);
    require(unsetenv("AWS_CONFIG_FILE") == 0 && unsetenv("AWS_SHARED_CREDENTIALS_FILE") == 0);
    check_section(&profile.credentials);
    check_section(&profile.config);
    check_section(&profile.services);
    const char *endpoint = aws_endpoint(&profile, AWS_S3);
    require(is_taken || strstr(err.text, file));
    aws_profile_free(&profile);
    return is_taken && endpoint;
}

static bool try_credentials(struct input input)
{
    bool is_taken = false;

    for (int format = CREDENTIALS_OF_PROCESS; format <= CREDENTIALS_OF_METADATA; format++) {
        struct credentials keys;
        struct error err;

        if (!succeeded(credentials_from_json(&keys, format, input.bytes, input.size, &err), &err)) {
            require(!strstr(err.text, SECRET));
            continue;
        }
        require(*keys.key_id && fits_header(keys.key_id) && *keys.secret);
        require(!keys.token || (*keys.token && fits_header(keys.token)));
        credentials_free(&keys);
        is_taken = true;
    }
    return is_taken;
}

static void put_quoted(struct writer *line, const char *word)
{
    put_u8(line, '\'');
    for (; *word; word++)
        put_bytes(line, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    put_bytes(line, "' ", 2);
}

/* Of a credential_process, which is split and not run. Quoted, its words come back as they were. */
static bool try_command(struct input input)
{
    struct strings words = {0};
    struct strings again = {0};
    struct writer line = {0};
    struct error err;

    bool is_taken = succeeded(provider_split_command(input.text, &words, &err), &err);
    for (size_t i = 0; i < words.count; i++)
        put_quoted(&line, words.items[i]);
    put_u8(&line, '\0');
    (void)provider_split_command((const char *)line.data, &again, &err);
    require(again.count == words.count);
    for (size_t i = 0; i < words.count; i++)
        require(same(again.items[i], words.items[i]));
    strings_free(&words);
    strings_free(&again);
    writer_free(&line);
    return is_taken;
}

static bool try_keys(struct input input)
{
    uint8_t signature[SIGNATURE_BYTES];
    struct keyring *keys;
    struct error err;

    if (!succeeded(keyring_load(fuzz_file("key", input.bytes, input.size), &keys, &err), &err)) {
        require(!strstr(err.text, SECRET));
        return false;
    }
    require(keyring_sign(keys, 0, "a", 1, signature));
    require(keyring_verify(keys, "a", 1, signature) == 0);
    keyring_free(keys);
    return true;
}

fuzz_part *const fuzz_parts[] = {
    try_sources, try_source_flags, try_profile,   try_credentials,        try_command, try_keys,
    try_config,  try_guest_config, try_variables, try_inherited_settings, NULL};

void fuzz_sow(void)
{
    sow_settings();
    seed_text(try_sources, "metadata-ttl = 5m ; all\nheader = A: b\n[images] # one\n"
                           "url = s3://bucket/top\nendpoint: 'http://127.0.0.1:9/'\n"
                           "no_sign_request\n--replicas=2\naddressing-style = path\n"
                           "[\"w b\"]\nurl = \u201chttp://127.0.0.1:9/a%20b/\u201d\n"
                           "header = \"A: #c\"\nproxy = socks5://127.0.0.1:9\nmanifest = ~/m\n");
    seed_text(try_sources, "[d]\r\nurl = d//e\r\nrw = on\r\n[f]\r\nurl = file:///f\r\n");
    seed_text(try_source_flags, "# flags\n--header='A: b'\n--region eu-west-1\n--requester-pays\n");
    seed_text(try_profile, "[p]\naws_access_key_id = a ; c\naws_secret_access_key: b #c\n"
                           "[profile 'p']\nservices = s\ns3 =\n  addressing_style = path\n"
                           "ignore_configured_endpoint_urls = false\n[default]\n"
                           "[services s]\ns3 =\n\tendpoint_url = http://127.0.0.1:9\n");
    seed_text(try_credentials,
              "{\"Version\":1,\"AccessKeyId\":\" a\",\"SecretAccessKey\":\"" SECRET "\\n\","
              "\"SessionToken\":\"t\",\"Token\":\"\\u00a0\","
              "\"Expiration\":\"2030-01-31T12:00:00Z\"}");
    seed_text(try_command, "vault 'a b' \"c\\\"d\" e\\ f ''");
    seed_text(try_keys, "# keys\n" SECRET "0123456789\r\n\n  fedcba9876543210  \n");
}
