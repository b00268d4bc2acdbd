#include "client/etcd_rows.h"

#include <inttypes.h>

#include "base/array.h"
#include "base/text.h"
#include "client/etcd.h"

#define ROW_VERSION 1
#define ID_DIGITS 16
/* Room for every member, and for as many that are gone. Further rows are ignored. */
#define ROWS_MAX ((size_t)2 * MEMBERS_MAX)

void etcd_rows_free(struct etcd_rows *rows)
{
    free(rows->items);
}

json_t *etcd_rows_encode(const struct etcd_rows *rows, uint64_t worker_id,
                         const union address *address)
{
    char value[sizeof(struct address_text) + 32];
    char *key;

    if (asprintf(&key, "%s%0*" PRIx64, rows->prefix, ID_DIGITS, worker_id) < 0)
        return NULL;
    (void)snprintf(value, sizeof value, "{\"version\":%d,\"address\":\"%s\"}", ROW_VERSION,
                   address_format(address).text);
    json_t *pair =
        json_pack("{so so}", "key", etcd_text_to_json(key), "value", etcd_text_to_json(value));
    free(key);
    return pair;
}

static bool decode_key(const struct etcd_rows *rows, const json_t *pair, uint64_t *worker_id)
{
    char *key = etcd_text(pair, "key");
    const char *id = key && text_starts_with(key, rows->prefix) ? key + strlen(rows->prefix) : "";
    bool ours = strspn(id, "0123456789abcdef") == ID_DIGITS && !id[ID_DIGITS];

    *worker_id = strtoull(id, NULL, 16);
    free(key);
    return ours;
}

static bool decode_value(const json_t *pair, union address *address)
{
    char *text = etcd_text(pair, "value");
    json_t *value = text ? json_loads(text, 0, NULL) : NULL;
    const char *name = json_string_value(json_object_get(value, "address"));
    bool valid = json_integer_value(json_object_get(value, "version")) == ROW_VERSION && name &&
                 hostlist_is_numeric(name, address);

    json_decref(value);
    free(text);
    return valid;
}

/* Where the row is or belongs: they are in the order of their ids, as etcd's keys are. */
static size_t place_of(const struct etcd_rows *rows, uint64_t worker_id)
{
    size_t low = 0;

    for (size_t high = rows->count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (rows->items[middle].worker_id < worker_id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct etcd_row *etcd_rows_find(const struct etcd_rows *rows, uint64_t worker_id)
{
    size_t at = place_of(rows, worker_id);

    return at < rows->count && rows->items[at].worker_id == worker_id ? &rows->items[at] : NULL;
}

int etcd_rows_apply(struct etcd_rows *rows, const json_t *pair, bool deleted, struct error *err)
{
    struct etcd_row row = {0};

    if (!decode_key(rows, pair, &row.worker_id))
        return 0;
    struct etcd_row *known = etcd_rows_find(rows, row.worker_id);
    if (deleted || !decode_value(pair, &row.address)) {
        if (known)
            known->gone = true;
    } else if (known) {
        *known = row;
    } else if (rows->count < ROWS_MAX) {
        size_t at = place_of(rows, row.worker_id);
        struct etcd_row *items =
            array_make_room(rows->items, rows->count, &rows->capacity, sizeof *items);

        if (!items)
            return error_no_memory(err);
        memmove(&items[at + 1], &items[at], (rows->count++ - at) * sizeof *items);
        items[at] = row;
        rows->items = items;
    }
    return 0;
}

void etcd_rows_mark_all_gone(struct etcd_rows *rows)
{
    for (size_t i = 0; i < rows->count; i++)
        rows->items[i].gone = true;
}

bool etcd_rows_sweep(struct etcd_rows *rows)
{
    const size_t before = rows->count;

    rows->count = 0;
    for (size_t i = 0; i < before; i++) {
        if (!rows->items[i].gone)
            rows->items[rows->count++] = rows->items[i];
    }
    return rows->count < before;
}
