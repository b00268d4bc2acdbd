#include "fs/usage_answer.h"

#include "fs/control.h"
#include "worker/tiers.h"

/* Returns `object`. */
static json_t *with_bytes(json_t *object, const struct usage *usage)
{
    json_object_update_new(object, json_pack("{s:I, s:I, s:I, s:I, s:I}",                     //
                                             "bytes", (json_int_t)usage->bytes,               //
                                             "cached_bytes", (json_int_t)usage->cached_bytes, //
                                             "ram_bytes", (json_int_t)usage->ram_bytes,       //
                                             "disk_bytes", (json_int_t)usage->disk_bytes,     //
                                             "pinned_bytes", (json_int_t)usage->pinned_bytes));
    return object;
}

static json_t *address_of(const struct peer *peer)
{
    return peer ? control_text(peer_member(peer)->name) : json_null();
}

static json_t *child_of(const struct usage_report *report, size_t index)
{
    const struct child_usage *child = &report->children[index];

    return with_bytes(json_pack("{s:o, s:b, s:I}", "name", control_text(child->name), "directory",
                                child->is_directory, "files", (json_int_t)child->usage.files),
                      &child->usage);
}

static json_t *block_of(const struct usage_report *report, size_t index)
{
    const struct block_usage *block = &report->blocks[index];
    uint64_t offset = index * BLOCK_BYTES;

    return json_pack("{s:I, s:I, s:I, s:o, s:b, s:b, s:b}",                               //
                     "index", (json_int_t)index, "offset", (json_int_t)offset,            //
                     "bytes", (json_int_t)MIN(report->total.bytes - offset, BLOCK_BYTES), //
                     "worker", address_of(block->peer), "ram", block->tiers & TIER_RAM,   //
                     "disk", block->tiers & TIER_DISK, "pinned", block->tiers & TIER_KEPT);
}

json_t *usage_answer(const struct usage_report *report)
{
    json_t *answer =
        with_bytes(json_pack("{s:I}", "files", (json_int_t)report->total.files), &report->total);
    json_t *workers = json_array();
    json_t *items = json_array();
    int rc = 0;

    for (size_t i = 0; i < report->worker_count; i++)
        rc |= json_array_append_new(
            workers, with_bytes(json_pack("{s:o}", "address", address_of(report->workers[i].peer)),
                                &report->workers[i].usage));
    for (size_t i = 0; i < report->item_count; i++)
        rc |= json_array_append_new(items, (report->is_directory ? child_of : block_of)(report, i));
    rc |= json_object_update_new(answer,
                                 json_pack("{s:o, s:o, s:I}", "workers", workers,
                                           report->is_directory ? "children" : "blocks", items,
                                           "left_out", (json_int_t)report->items_left_out));
    if (rc == 0)
        return answer;
    json_decref(answer);
    return NULL;
}
