#include "bench/nodes/protocol.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

int message_put(struct evbuffer *stream, const json_t *message, struct error *err)
{
    char *line = json_dumps(message, JSON_COMPACT);
    int rc = line && evbuffer_add_printf(stream, "%s\n", line) > 0 ? 0 : error_no_memory(err);

    free(line);
    return rc;
}

int message_take(struct evbuffer *stream, json_t **message, struct error *err)
{
    size_t length;
    char *line = evbuffer_readln(stream, &length, EVBUFFER_EOL_LF);

    if (!line && evbuffer_get_length(stream) > MESSAGE_BYTES_MAX)
        return error_set(err, -EMSGSIZE, "a message is over %d MiB",
                         (int)(MESSAGE_BYTES_MAX / MIB));
    if (!line)
        return 0;
    *message = json_loadb(line, length, 0, NULL);
    free(line);
    return *message ? 1 : error_set(err, -EPROTO, "a message is not JSON");
}

json_t *words_encode(const struct strings *words)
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

int words_decode(const json_t *array, struct strings *words, struct error *err)
{
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < json_array_size(array); i++)
        rc = decode_word(json_string_value(json_array_get(array, i)), words, err);
    return rc;
}
