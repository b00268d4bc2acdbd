#include "cli/bequest.h"

#include <stdlib.h>
#include <string.h>

/* u8 version, string folder, u8 writes, strings_put(), sources_put(), keyring_put() */
#define NAME "bequest"
#define VERSION 1

int bequest_leave(const struct bequest *bequest, struct estate *estate, struct error *err)
{
    struct writer record = {0};

    put_u8(&record, VERSION);
    put_string(&record, bequest->working_dir);
    put_u8(&record, *bequest->writes);
    strings_put(&record, bequest->source_flags);
    sources_put(&record, bequest->sources);
    keyring_put(&record, *bequest->keys);
    int rc = record.failed ? error_set(err, -ENOMEM, "cannot keep the settings for a restart")
                           : estate_put_bytes(estate, NAME, record.data, record.size, err);
    if (record.data)
        explicit_bzero(record.data, record.size);
    writer_free(&record);
    return rc;
}

static int decode(const struct bequest *bequest, struct reader *record, struct error *err)
{
    if (get_u8(record) != VERSION)
        return error_set(err, -EPROTO, "they were left by a later release of warmfs");
    (void)snprintf(bequest->working_dir, PATH_MAX, "%s", get_string(record, PATH_MAX - 1));
    *bequest->writes = get_u8(record);
    strings_free(bequest->source_flags);
    if (strings_get(record, bequest->source_flags, err) < 0 ||
        sources_get(record, bequest->sources, err) < 0 ||
        keyring_get(record, bequest->keys, err) < 0)
        return err->code;
    return record->failed ? error_set(err, -EPROTO, "they are malformed") : 0;
}

int bequest_take(const struct bequest *bequest, struct estate *estate, struct error *err)
{
    char *bytes;
    size_t size;

    if (estate_get_bytes(estate, NAME, &bytes, &size, err) < 0)
        return err->code;
    struct reader record = reader_over(bytes, size);
    int rc = decode(bequest, &record, err);
    explicit_bzero(bytes, size);
    free(bytes);
    return rc < 0 ? error_wrap(err, "cannot take over the settings") : 0;
}
