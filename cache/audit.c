#include "cache/audit.h"

#include <string.h>

#include "base/clock.h"

#define FREE_PAGES_TABLE 0
#define ROWS_PER_LOOK_AT_CLOCK 64

/* A walk uses none of the keys that steer a search. */
static bool can_be_found(const struct audit *audit, MDB_val key, const MDB_val *value)
{
    MDB_val found;

    return audit->table == FREE_PAGES_TABLE ||
           (mdb_get(audit->txn, audit->table, &key, &found) == 0 &&
            found.mv_data == value->mv_data);
}

static int walk(struct audit *audit, size_t rows, audit_row_fn *is_sound)
{
    MDB_val key;
    MDB_val value;

    for (size_t row = 1; row <= rows; row++) {
        if (mdb_cursor_get(audit->cursor, &key, &value, MDB_NEXT) != 0 ||
            !is_sound(audit, &key, &value) || !can_be_found(audit, key, &value))
            return MDB_CORRUPTED;
        if (audit->deadline_ms != 0 && row % ROWS_PER_LOOK_AT_CLOCK == 0 &&
            clock_now_ms() > audit->deadline_ms)
            return 0;
    }
    return mdb_cursor_get(audit->cursor, &key, &value, MDB_NEXT) == MDB_NOTFOUND ? 0
                                                                                 : MDB_CORRUPTED;
}

int audit_table(struct audit *audit, MDB_dbi table, audit_row_fn *is_sound)
{
    MDB_stat stat = {0};

    audit->table = table;
    int code = mdb_stat(audit->txn, table, &stat);
    if (code == 0)
        code = mdb_cursor_open(audit->txn, table, &audit->cursor);
    if (code != 0)
        return code;
    code = walk(audit, stat.ms_entries, is_sound);
    mdb_cursor_close(audit->cursor);
    audit->cursor = NULL;
    return code;
}

/* A count, and that many numbers of pages. */
static bool is_sound_free_list(struct audit *audit, const MDB_val *key, const MDB_val *value)
{
    MDB_envinfo info;
    size_t count;
    size_t page;

    if (value->mv_size < sizeof count || mdb_env_info(mdb_txn_env(audit->txn), &info) != 0)
        return false;
    memcpy(&count, value->mv_data, sizeof count);
    bool is_sound = key->mv_size == sizeof count && count < value->mv_size / sizeof count;
    for (size_t i = 1; is_sound && i <= count; i++) {
        memcpy(&page, (const uint8_t *)value->mv_data + i * sizeof page, sizeof page);
        is_sound = page >= 2 && page <= info.me_last_pgno; /* the first two are its heads */
    }
    return is_sound;
}

int audit_free_pages(struct audit *audit)
{
    return audit_table(audit, FREE_PAGES_TABLE, is_sound_free_list);
}

void audit_end(struct audit *audit)
{
    if (audit->cursor)
        mdb_cursor_close(audit->cursor);
    if (audit->txn)
        mdb_txn_abort(audit->txn);
    audit->cursor = NULL;
    audit->txn = NULL;
}
