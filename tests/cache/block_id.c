#include "cache/block_id.h"

#include "tests/support/support.h"

Test(block_id, every_field_of_a_file_changes_its_key)
{
    const struct file_ref files[] = {{"s", "p", "v", 1},   {"S", "p", "v", 1}, {"s", "P", "v", 1},
                                     {"s", "p", "V", 1},   {"s", "p", "v", 2}, {"sp", "", "v", 1},
                                     {"s", "p", "v", 1, 1}};

    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        for (size_t k = 0; k < i; k++) {
            struct file_key keys[] = {file_key_of(&files[i]), file_key_of(&files[k])};
            cr_assert_arr_neq(&keys[0], &keys[1], sizeof *keys);
        }
    }
}
