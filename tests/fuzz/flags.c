/* Command lines and the values on them, and the lists of workers that files and etcd give. */
#include <stdlib.h>

#include "base/affinity.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/settings.h"
#include "client/etcd.h"
#include "client/etcd_rows.h"
#include "tests/fuzz/support/fuzz.h"
#include "ufs/source_flags.h"

#define WORDS_MAX 32

/* What was given is passed on to other processes, which must take it too. */
static void check_given(const struct option_group *groups, const struct strings *given)
{
    struct option_group silent[SETTINGS_GROUPS_MAX];
    struct strings operands = {0};
    struct error err;

    for (size_t i = 0; i < SETTINGS_GROUPS_MAX; i++)
        silent[i] = (struct option_group){NULL, groups[i].specs, groups[i].values};
    require(given->count == 0 || options_parse(silent, given->items, &operands, &err) == 0);
    require(operands.count == 0);
}

/* A word a line. */
static bool try_command_line(struct input input, bool is_mount)
{
    struct option_group groups[SETTINGS_GROUPS_MAX];
    char *words[WORDS_MAX + 1] = {0};
    struct strings operands = {0};
    struct settings settings;
    struct error err;

    for (size_t i = 0; i < WORDS_MAX && (words[i] = strsep(&input.text, "\n")); i++)
        source_flag_shown(words[i]);
    (is_mount ? settings_for_mount : settings_for_worker)(&settings, groups);
    int rc = options_parse(groups, words, &operands, &err);
    if (rc == 0)
        rc = settings_check(&settings, is_mount, &err);
    if (succeeded(rc, &err)) {
        require(settings.cache_bytes >= BLOCK_BYTES);
        check_given(groups, &settings.source_flags);
        check_given(groups, &settings.mount_flags);
        check_given(groups, &settings.process_flags);
    }
    strings_free(&operands);
    settings_free(&settings);
    return rc == 0;
}

static bool try_mount(struct input input)
{
    return try_command_line(input, true);
}

static bool try_worker(struct input input)
{
    return try_command_line(input, false);
}

static bool try_value(struct input input)
{
    uint64_t bytes = 0, shown, rate = 1;
    struct error err;
    cpu_set_t cpus;
    int64_t ms = 0;

    bool is_taken = succeeded(units_parse_size(input.text, &bytes, &err), &err);
    is_taken |= succeeded(units_parse_rate(input.text, &rate, &err), &err);
    is_taken |= succeeded(units_parse_duration(input.text, &ms, &err), &err);
    require(bytes <= INT64_MAX && rate > 0 && ms >= 0 && ms <= FOREVER_MS);
    if (bytes < GIB * MIB) {
        require(units_parse_size(units_size(bytes).text, &shown, &err) == 0);
        require(MAX(bytes, shown) - MIN(bytes, shown) <= bytes / 16);
    }
    if (!succeeded(affinity_parse(input.text, &cpus, &err), &err))
        return is_taken;
    require(CPU_COUNT(&cpus) > 0);
    return true;
}

/* Whatever reaches a log or a terminal. */
static bool try_escape(struct input input)
{
    char once[64], twice[sizeof once];

    require(text_escape(once, sizeof once, input.text) == strlen(once));
    text_escape(twice, sizeof twice, once);
    require(text_is_utf8(once) && fits_header(once) && same(once, twice));
    return true;
}

/* A source reads back from the form in which it is shown. */
static bool try_source(struct input input)
{
    const struct strings flags = {(char *[]){"--endpoint=http://127.0.0.1:9", NULL}, 1};
    struct sources sources = {0};
    char url[SOURCE_URL_MAX];
    struct error err;

    if (!succeeded(sources_add(&sources, NULL, input.text, &flags, &err), &err))
        return false;
    require(path_is_valid(sources.items->prefix));
    source_format_url(url, sources.items->store, sources.items->prefix);
    require(sources_add(&sources, NULL, url, &flags, &err) == 0);
    require(source_opens_alike(&sources.items[0], &sources.items[1]));
    sources_free(&sources);
    return true;
}

static bool try_address(struct input input)
{
    struct addresses found, again;
    struct error err;

    if (!succeeded(address_resolve(input.text, &found, &err), &err))
        return false;
    require(address_resolve(address_format(found.items).text, &again, &err) == 0);
    require(address_same_host(found.items, again.items));
    require(address_port(found.items) == address_port(again.items));
    return true;
}

/* Every host must have one spelling, or mounts would disagree on who the members are. */
static void check_name(const char *name)
{
    struct hostlist again = {0};
    struct host_and_port parts;
    struct error err;

    require(strlen(name) <= MEMBER_NAME_LENGTH_MAX && address_split(name, "1", &parts));
    require(hostlist_parse(name, "1", &again, &err) == 0);
    require(again.count == 1 && same(*again.names, name));
    hostlist_free(&again);
}

static bool try_hosts(struct input input)
{
    struct hostlist list = {0};
    struct error err;

    if (!succeeded(hostlist_parse_lines(input.text, "7460", &list, &err), &err))
        return false;
    require(list.count > 0 && list.count <= MEMBERS_MAX);
    for (size_t i = 1; i < list.count; i++)
        require(hostlist_order(list.names[i - 1], list.names[i]) < 0);
    for (size_t i = 0; i < list.count; i += 1 + list.count / 8)
        check_name(list.names[i]);
    hostlist_free(&list);
    return true;
}

static void check_rows(struct etcd_rows *rows)
{
    for (struct etcd_row *row = rows->items; row && row < rows->items + rows->count; row++) {
        const struct etcd_row before = *row;
        json_t *pair = etcd_rows_encode(rows, row->worker_id, &row->address);
        struct error err;

        require(etcd_rows_find(rows, row->worker_id) == row);
        require(etcd_rows_apply(rows, pair, false, &err) == 0 && !row->gone);
        require(same(address_format(&row->address).text, address_format(&before.address).text));
        json_decref(pair);
    }
}

/* A key and a value on each line, which are put in base64; a key alone is a deletion. */
static bool try_etcd_rows(struct input input)
{
    struct etcd_rows rows = {"w/"};
    struct error err;

    for (char *value; (value = strsep(&input.text, "\n"));) {
        const char *key = strsep(&value, " ");
        json_t *pair = json_pack("{so so}", "key", etcd_text_to_json(key), "value",
                                 etcd_text_to_json(value ?: ""));

        require(pair && etcd_rows_apply(&rows, pair, !value, &err) == 0);
        json_decref(pair);
    }
    etcd_rows_sweep(&rows);
    check_rows(&rows);
    etcd_rows_free(&rows);
    return rows.count > 0;
}

static bool try_etcd_field(struct input input)
{
    json_t *object = json_pack("{so}", "field", json_string_nocheck(input.text));
    char *text = etcd_text(object, "field");
    bool is_taken = text;

    etcd_number(object, "field");
    if (text && *text) {
        json_object_set_new(object, "field", etcd_text_to_json(text));
        char *again = etcd_text(object, "field");
        require(again && same(text, again));
        free(again);
    }
    free(text);
    json_decref(object);
    return is_taken;
}

fuzz_part *const fuzz_parts[] = {try_mount,   try_worker, try_value,     try_escape,     try_source,
                                 try_address, try_hosts,  try_etcd_rows, try_etcd_field, NULL};

void fuzz_sow(void)
{
    seed_text(try_mount, "-f\ns3://bucket\n--endpoint\nhttp://127.0.0.1:9\n--cache-size=1.5G\n"
                         "--rw\n--staging-size=10%\n--file-mode=600\n--uid=7\n--direct-io=off\n"
                         "--log-level=warn,ufs=debug\n--header=A: b\n--metadata_TTL=5m\n--\n-x");
    seed_text(try_mount, "--workers=etcd://127.0.0.1:9,[::1]:9/w/\n--etcd-user=u\n"
                         "--etcd-password-file=p\n--wait-workers=2\n--transport=tcp");
    seed_text(try_worker, "--source=/d\n--listen=127.0.0.1:0\n--disk-cache=d\n"
                          "--disk-cache-size=1G\n--workers=dns://w:1\n--rdma-poll=busy");
    seed_text(try_value, "1.5 GiB");
    seed_text(try_value, "500kB/s");
    seed_text(try_value, "250ms");
    seed_text(try_value, "0-7,16");
    seed_text(try_escape, "a\x1b\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80\xff");
    seed_text(try_source, "S3://bucket//top/");
    seed_text(try_source, "https://Example.com:443/a%20b/#f");
    seed_text(try_source, "file:///d/e");
    seed_text(try_address, "[::1]:7460");
    seed_text(try_address, "127.0.0.1");
    seed_text(try_hosts,
              "# workers\nGPU[01-04,09]:7461, 10.0.0.7 r[1-2]n[8-10]\n[0:0::1]:1\n::2\n");
    seed_text(try_etcd_rows, "w/00000000000000ab {\"version\":1,\"address\":\"10.0.0.7:7460\"}\n"
                             "w/0000000000000001 {\"version\":1,\"address\":\"[::1]:1\"}\n"
                             "w/00000000000000ab\n");
    seed_text(try_etcd_field, "dy8wMA==");
}
