/* Records that end before their last fields, as an earlier program leaves them at a restart. */
#include <criterion/criterion.h>

#include "client/desk_state.h"

static const uint8_t zeros[64];

Test(desk_records, an_open_file_is_kept_unless_its_record_says_otherwise)
{
    struct writer out = {0};
    struct open_file file = {0};
    struct error failure;
    const char *staged_id;

    put_u64(&out, 7);
    put_string(&out, "staged");
    put_bytes(&out, zeros, 8 + 7 + 2 * 8 + 2 * 2);
    put_string(&out, "");
    cr_assert(open_file_load(&(struct reader){out.data, out.size}, &file, &staged_id, &failure));
    cr_assert(file.ino == 7 && strcmp(staged_id, "staged") == 0 && file.is_kept);
    put_u8(&out, false);
    cr_assert(open_file_load(&(struct reader){out.data, out.size}, &file, &staged_id, &failure));
    cr_assert_not(file.is_kept);
    writer_free(&out);
}

Test(desk_records, a_rename_removes_the_old_name_unless_its_record_says_otherwise)
{
    struct writer out = {0};
    struct intent intent = {0};

    put_u8(&out, INTENT_RENAME);
    put_u64(&out, 7);
    for (int site = 0; site < 2; site++) {
        put_u64(&out, NAMESPACE_ROOT);
        put_string(&out, "name");
    }
    put_bytes(&out, zeros, 4 * 4 + 2 * 8 + 1 + 8 + 2 + 8);
    put_string(&out, "old");
    put_string(&out, "new");
    cr_assert(intent_load(&(struct reader){out.data, out.size}, &intent));
    cr_assert(strcmp(intent.move.new_version, "new") == 0 && intent.move.was_in_store);
    put_u8(&out, false);
    cr_assert(intent_load(&(struct reader){out.data, out.size}, &intent));
    cr_assert_not(intent.move.was_in_store);
    writer_free(&out);
}
