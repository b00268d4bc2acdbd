#include "bench/nodes/order.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "bench/nodes/permit.h"
#include "bench/nodes/protocol.h"
#include "client/hostlist.h"
#include "transport/transport.h"

#define TIMEOUT_MS_MIN 1000
#define TIMEOUT_MS_MAX 3600000
#define HOSTS_FILE_BYTES_MAX MIB
#define WORKERS_FLAG "--workers="

/* `given` is a list, or @FILE. */
static int read_hosts(const char *given, const char *port, struct hostlist *list, struct error *err)
{
    char *lines = NULL;

    if (*given != '@')
        return hostlist_parse(given, port, list, err);
    int rc = text_read_file(given + 1, HOSTS_FILE_BYTES_MAX, &lines, err);
    if (rc == 0)
        rc = hostlist_parse_lines(lines, port, list, err);
    free(lines);
    return rc;
}

static int list_nodes(const char *given, struct strings *nodes, struct error *err)
{
    struct hostlist list = {0};

    int rc = read_hosts(given, AGENT_DEFAULT_PORT, &list, err);
    if (rc == 0 && list.repeated)
        rc = error_set(err, -EINVAL, "%s is named twice", list.repeated);
    if (rc == 0 && list.count > NODES_MAX)
        rc = error_set(err, -EINVAL, "that is too many nodes; the limit is %d", NODES_MAX);
    for (size_t i = 0; rc == 0 && i < list.count; i++)
        rc = strings_add(nodes, err, "%s", list.names[i]);
    hostlist_free(&list);
    return rc < 0 ? error_wrap(err, "--nodes") : 0;
}

static int spell_out_workers(const char *given, struct strings *flags, struct error *err)
{
    struct hostlist list = {0};
    struct writer text = {0};

    if (read_hosts(given, TRANSPORT_DEFAULT_PORT, &list, err) < 0)
        return error_wrap(err, "--workers");
    for (size_t i = 0; i < list.count; i++) {
        put_bytes(&text, list.names[i], strlen(list.names[i]));
        put_u8(&text, i + 1 < list.count ? ',' : '\0');
    }
    int rc = text.failed ? error_no_memory(err)
                         : strings_add(flags, err, WORKERS_FLAG "%s", (char *)text.data);
    writer_free(&text);
    hostlist_free(&list);
    return rc;
}

/* Each agent has a key file of its own, and reads no file of workers. */
static int choose_flags(const struct job *job, struct strings *flags, struct error *err)
{
    int rc = 0;

    for (size_t i = 0; rc == 0 && job->flags && i < job->flags->count; i++) {
        const char *flag = job->flags->items[i];

        if (text_starts_with(flag, WORKERS_FLAG "@"))
            rc = spell_out_workers(flag + strlen(WORKERS_FLAG), flags, err);
        else if (!text_starts_with(flag, "--key-file="))
            rc = strings_add(flags, err, "%s", flag);
    }
    return rc;
}

int order_check(const struct job *job, struct strings *nodes, struct error *err)
{
    const struct job_settings *settings = job->settings;
    struct strings flags = {0};

    if (job->keys->no_auth)
        return error_set(err, -EINVAL, "--no-auth cannot go with --nodes, for agents need a key");
    if (settings->node_timeout_ms < TIMEOUT_MS_MIN || settings->node_timeout_ms > TIMEOUT_MS_MAX)
        return error_set(err, -EINVAL, "--node-timeout is from 1s to 1h");
    if (settings->stall_timeout_ms < TIMEOUT_MS_MIN)
        return error_set(err, -EINVAL, "--stall-timeout is at least 1s");
    int rc = choose_flags(job, &flags, err);
    if (rc == 0)
        rc = permit_command(job->mode, &flags, err);
    strings_free(&flags);
    return rc < 0 ? rc : list_nodes(settings->nodes, nodes, err);
}

/* In hexadecimal, since a path need not be UTF-8. */
static json_t *words_encode(const struct strings *words)
{
    json_t *array = json_array();

    for (size_t i = 0; words && i < words->count; i++) {
        size_t length = strlen(words->items[i]);
        char *digits = malloc(2 * length + 1);

        if (digits)
            text_hex(digits, words->items[i], length);
        int rc = json_array_append_new(array, json_string(digits));
        free(digits);
        if (rc < 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

static int decode_word(const char *digits, struct strings *words, struct error *err)
{
    if (!digits || digits[strspn(digits, "0123456789abcdef")] || strlen(digits) % 2 != 0)
        return error_set(err, -EPROTO, "a word of the command is malformed");
    if (strings_add(words, err, "%s", digits) < 0)
        return err->code;

    char *out = words->items[words->count - 1];
    for (; *digits; digits += 2)
        *out++ = (char)strtol((char[]){digits[0], digits[1], '\0'}, NULL, 16);
    *out = '\0';
    return 0;
}

static int words_decode(const json_t *array, struct strings *words, struct error *err)
{
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < json_array_size(array); i++)
        rc = decode_word(json_string_value(json_array_get(array, i)), words, err);
    return rc;
}

json_t *order_write(const struct job *job, const struct strings *nodes, uint64_t token,
                    struct error *err)
{
    struct strings flags = {0};
    json_t *order = NULL;

    if (choose_flags(job, &flags, err) == 0) {
        order = json_pack("{s:s, s:o, s:o, s:I, s:o, s:I}", "mode", job->mode, //
                          "flags", words_encode(&flags),                       //
                          "operands", words_encode(job->operands),             //
                          "repeat", (json_int_t)job->settings->repeat,         //
                          "nodes", words_encode(nodes), "token", (json_int_t)token);
        if (!order)
            error_no_memory(err);
    }
    strings_free(&flags);
    return order;
}

int order_read(json_t *message, struct order *order, struct trial *trial, struct error *err)
{
    json_t *flags;
    json_t *operands;
    json_t *nodes;
    json_int_t node;
    json_int_t token;

    if (json_unpack(message, "{s:s, s:o, s:o, s:I, s:o, s:I, s:I}", "mode", &order->mode, "flags",
                    &flags, "operands", &operands, "repeat", &order->repeat, "nodes", &nodes,
                    "node", &node, "token", &token) < 0 ||
        node < 0 || (size_t)node >= json_array_size(nodes))
        return error_set(err, -EPROTO, "the order is malformed");
    if (words_decode(flags, &order->flags, err) < 0 ||
        words_decode(operands, &order->operands, err) < 0 ||
        words_decode(nodes, &order->nodes, err) < 0)
        return err->code;
    trial->node = (unsigned)node;
    trial->node_count = (unsigned)order->nodes.count;
    trial->node_names = (const char *const *)order->nodes.items;
    trial->token = (uint64_t)token;
    return 0;
}

void order_free(struct order *order)
{
    strings_free(&order->flags);
    strings_free(&order->operands);
    strings_free(&order->nodes);
}
