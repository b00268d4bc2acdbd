#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "bench/net/sweeps.h"
#include "bench/run/result_json.h"
#include "bench/sorted.h"
#include "transport/pool.h"
#include "transport/testbed.h"

#define FIELD(member) .offset = offsetof(struct net_settings, member)
#define DURATION_MAX_MS (INT64_C(3600) * 1000)
#define SILENCE_MIN_MS 100
#define SILENCE_MAX_MS 60000
#define WARMUP_MAX_MS 10000 /* a testbed whose nodes wait for a minute is closed */
#define WORD_BYTES 32

const struct option_spec net_options[] = {
    {"sweeps", OPTION_TEXT, FIELD(given.sweeps), "LIST", "all",
     "pairs, many, transport, size, latency, depth, queue-pairs, delivery, polling, registration, "
     "inline, paging, tos, load"},
    {"transport", OPTION_TEXT, FIELD(given.transports), "LIST", "auto",
     "rdma, shm and tcp, which then must work; auto is all that do"},
    {"duration", OPTION_DURATION, FIELD(duration_ms), "DURATION", "500ms", "of each point"},
    {"warmup", OPTION_DURATION, FIELD(warmup_ms), "DURATION", "100ms",
     "before each point, with every byte checked"},
    {"verify", OPTION_SWITCH, FIELD(verify), NULL, NULL,
     "check every byte while measuring too, at a cost in CPU"},
    {"size", OPTION_SIZE, FIELD(message_bytes), "SIZE", "256K",
     "of a message, unless a sweep varies it", .min = 1, .max = NET_MESSAGE_BYTES_MAX},
    {"depth", OPTION_COUNT, FIELD(depth), "N", "16",
     "messages under way from each worker, likewise", .min = 1, .max = NET_DEPTH_MAX},
    {"probe-size", OPTION_SIZE, FIELD(probe_bytes), "SIZE", "4K",
     "of a message in the sweeps polling, inline and load", .min = 1, .max = NET_MESSAGE_BYTES_MAX},
    {"sizes", OPTION_TEXT, FIELD(given.sizes), "LIST", "64,256,1K,4K,16K,64K,256K,1M,4M,8M",
     "of the sweeps size and latency"},
    {"depths", OPTION_TEXT, FIELD(given.depths), "LIST", "1,2,4,16,64,128,256",
     "of the sweep depth"},
    {"queue-pairs", OPTION_TEXT, FIELD(given.queue_pairs), "LIST", "1,2,4,8,16,32",
     "of the sweep queue-pairs"},
    {"inline-sizes", OPTION_TEXT, FIELD(given.inlines), "LIST", "0,128,256", "of the sweep inline"},
    {"tos", OPTION_TEXT, FIELD(given.classes), "LIST", "0,104", "traffic classes of the sweep tos"},
    {"background", OPTION_SWITCH, FIELD(background), NULL, NULL,
     "measure every point beside a load of --size and --depth"},
    {"network-threads", OPTION_COUNT, FIELD(threads), "N", NULL,
     "threads that talk to workers (default: as a mount)", .min = 1, .max = NET_THREADS_MAX},
    {"buffer-size", OPTION_SIZE, FIELD(buffer_bytes), "SIZE", "128M",
     "the most RAM for messages under way", .min = POOL_BYTES_MIN, .max = 2 * GIB},
    {"worker-timeout", OPTION_DURATION, FIELD(silence_ms), "DURATION", "5s",
     "how long a link may be silent, and RDMA may take to connect"},
    {"port", OPTION_COUNT, FIELD(port), "N", NULL,
     "for the far end's testbed, and N+1 for a node (default: any that is free)",
     .min = TESTBED_PORT_MIN, .max = UINT16_MAX - 1},
    {0},
};

/* Moves `rest` past a word and its comma, or to NULL after the last. One too long is left empty. */
static const char *next_word(const char **rest, char word[WORD_BYTES])
{
    size_t length = strcspn(*rest, ",");

    (void)snprintf(word, WORD_BYTES, "%.*s", length < WORD_BYTES ? (int)length : 0, *rest);
    *rest = (*rest)[length] ? *rest + length + 1 : NULL;
    return text_trim(word);
}

static int parse_values(const char *flag, const char *text, uint64_t min, uint64_t max,
                        struct values *out, struct error *err)
{
    char memory[WORD_BYTES];

    for (out->count = 0; text;) {
        const char *word = next_word(&text, memory);
        uint64_t value;

        if (strchr(word, '%') || units_parse_size(word, &value, err) < 0 || value < min ||
            value > max)
            return error_set(err, -EINVAL, "--%s takes values from %ju to %ju, and not \"%s\"",
                             flag, (uintmax_t)min, (uintmax_t)max, word);
        if (out->count > 0 && out->items[sorted_find_last(out->items, out->count, value)] == value)
            continue;
        if (out->count == NET_VALUES_MAX)
            return error_set(err, -EINVAL, "--%s takes up to %d values", flag, NET_VALUES_MAX);
        out->items[out->count++] = value;
        sorted_make_counts(out->items, out->count);
    }
    return 0;
}

static int parse_sweeps(const char *text, unsigned *out, struct error *err)
{
    char memory[WORD_BYTES];

    for (*out = 0; text;) {
        const char *word = next_word(&text, memory);
        unsigned named = strcmp(word, "all") == 0 ? (1U << SWEEPS) - 1 : 0;

        for (unsigned i = 0; i < SWEEPS; i++)
            named |= strcmp(word, sweep_infos[i].name) == 0 ? 1U << i : 0;
        if (!named)
            return error_set(err, -EINVAL, "there is no sweep \"%s\"; there are %s", word,
                             options_find(net_options, "sweeps")->help);
        *out |= named;
    }
    return 0;
}

static int parse_kinds(const char *text, unsigned *out, struct error *err)
{
    char memory[WORD_BYTES];

    *out = 0;
    if (strcmp(text, "auto") == 0)
        return 0;
    while (text) {
        const char *word = next_word(&text, memory);
        unsigned kind = TRANSPORT_RDMA;

        while (transport_names[kind] && strcmp(word, transport_names[kind]) != 0)
            kind++;
        if (!transport_names[kind])
            return error_set(err, -EINVAL,
                             "--transport takes auto, or any of rdma, shm and tcp; not \"%s\"",
                             word);
        *out |= 1U << kind;
    }
    return 0;
}

int net_settings_resolve(struct net_settings *settings, struct error *err)
{
    const typeof(settings->given) *given = &settings->given;

    if (settings->duration_ms < 1 || settings->duration_ms > DURATION_MAX_MS)
        return error_set(err, -EINVAL, "--duration must be from 1 ms to 1 h");
    if (settings->warmup_ms > WARMUP_MAX_MS)
        return error_set(err, -EINVAL, "--warmup must be at most 10 s");
    if (settings->silence_ms < SILENCE_MIN_MS || settings->silence_ms > SILENCE_MAX_MS)
        return error_set(err, -EINVAL, "--worker-timeout is from 100ms to 1m");
    if (parse_sweeps(given->sweeps, &settings->sweeps, err) < 0 ||
        parse_kinds(given->transports, &settings->kinds, err) < 0 ||
        parse_values("sizes", given->sizes, 1, NET_MESSAGE_BYTES_MAX, &settings->sizes, err) < 0 ||
        parse_values("depths", given->depths, 1, NET_DEPTH_MAX, &settings->depths, err) < 0 ||
        parse_values("queue-pairs", given->queue_pairs, 1, NET_QUEUE_PAIRS_MAX,
                     &settings->queue_pairs, err) < 0 ||
        parse_values("inline-sizes", given->inlines, 0,
                     options_find(rdma_options, "rdma-inline")->max, &settings->inlines, err) < 0 ||
        parse_values("tos", given->classes, 0, UINT8_MAX, &settings->classes, err) < 0)
        return err->code;
    return 0;
}

/* The RDMA flags that differ from warmfs's defaults. */
static void describe_rdma(const struct rdma_settings *rdma, json_t *parameters)
{
    const char *usual = (const char *)rdma_settings_or_defaults(NULL);

    for (const struct option_spec *spec = rdma_options; spec->name; spec++) {
        const void *value = (const char *)rdma + spec->offset;
        const void *preset = usual + spec->offset;
        json_t *json = NULL;

        if (spec->kind == OPTION_TEXT && *(const char *const *)value)
            json = result_text(*(const char *const *)value);
        else if (spec->kind == OPTION_SWITCH && *(const bool *)value != *(const bool *)preset)
            json = json_string(*(const bool *)value ? "on" : "off");
        else if (spec->kind == OPTION_CHOICE && memcmp(value, preset, sizeof(unsigned)) != 0)
            json = json_string(spec->choices[*(const unsigned *)value]);
        else if ((spec->kind == OPTION_COUNT || spec->kind == OPTION_SIZE) &&
                 memcmp(value, preset, sizeof(uint64_t)) != 0)
            json = result_count(*(const uint64_t *)value);
        if (json)
            json_object_set_new(parameters, spec->name, json);
    }
}

json_t *net_settings_describe(const struct net_settings *settings)
{
    const typeof(settings->given) *given = &settings->given;
    json_t *parameters = json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:I, s:I, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:b, s:b}",
        "sweeps", result_text(given->sweeps), "transport", result_text(given->transports), //
        "message_bytes", result_count(settings->message_bytes),                            //
        "depth", result_count(settings->depth),                                            //
        "probe_bytes", result_count(settings->probe_bytes),                                //
        "duration_ms", (json_int_t)settings->duration_ms,                                  //
        "warmup_ms", (json_int_t)settings->warmup_ms,                                      //
        "sizes", result_text(given->sizes), "depths", result_text(given->depths),          //
        "queue_pairs", result_text(given->queue_pairs),                                    //
        "inline_sizes", result_text(given->inlines), "tos", result_text(given->classes),   //
        "network_threads", settings->threads ? result_count(settings->threads) : json_null(),
        "buffer_bytes", result_count(settings->buffer_bytes), //
        "verify", settings->verify, "background", settings->background);

    describe_rdma(&settings->rdma, parameters);
    return parameters;
}
