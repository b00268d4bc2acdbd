#include "cache/records.h"

#include <stdlib.h>

#include "base/log.h"

/* Only the order of stores matters: their reader is a process that starts when this one is gone. */
#define PUBLISH(field, value) atomic_store_explicit(&(field), value, memory_order_release)

static bool lies_within(const struct record *record, uint64_t capacity)
{
    uint64_t offset = record->offset - VAULT_LABEL_BYTES;

    return record->size > 0 && record->size <= BLOCK_BYTES && offset % EXTENT_GRAIN == 0 &&
           offset < capacity && record->size <= capacity - offset;
}

static int by_offset(const void *left, const void *right)
{
    const struct relic *a = left;
    const struct relic *b = right;

    return (a->offset > b->offset) - (a->offset < b->offset);
}

int records_open(struct records *records, struct vault *vault, struct relic **out, size_t *count,
                 struct error *err)
{
    *records = (struct records){vault, (void *)(vault->region.base + vault->shape.records_offset),
                                vault->label->record_count};
    struct relic *relics = malloc((records->count + (size_t)1) * sizeof *relics);

    if (!relics)
        return error_no_memory(err);
    *count = 0;
    for (uint32_t number = records->count; number > 0; number--) {
        const struct record *record = records_at(records, number);

        if (record->state != RECORD_FREE && lies_within(record, vault->shape.capacity))
            relics[(*count)++] = (struct relic){record->offset, number};
        else
            records_remove(records, number);
    }
    qsort(relics, *count, sizeof *relics, by_offset);
    *out = relics;
    return 0;
}

static uint32_t take_number(struct records *records)
{
    uint32_t number = records->first_free;

    if (number != 0) {
        uint64_t next = records_at(records, number)->offset;

        records->first_free = next <= records->count ? (uint32_t)next : 0;
        return number;
    }
    if (records->is_full)
        return 0;
    if (vault_prepare_records(records->vault, records->count + 1) < 0) {
        log_warn("the arena has no room to record more than %u blocks, so others will not outlast "
                 "a restart",
                 records->count);
        records->is_full = true;
        return 0;
    }
    PUBLISH(records->vault->label->record_count, ++records->count);
    return records->count;
}

void records_add(struct records *records, struct block *block)
{
    block->record = records ? take_number(records) : 0;
    struct record *record = records_at(records, block->record);

    if (!record)
        return;
    record->id = block->id;
    record->size = block->size;
    PUBLISH(record->lent_since, 0);
    records_update(records, block);
    PUBLISH(record->state, RECORD_PLACED);
}

void records_remove(struct records *records, uint32_t number)
{
    struct record *record = records_at(records, number);

    if (!record || records->is_frozen)
        return;
    PUBLISH(record->state, RECORD_FREE);
    PUBLISH(record->offset, records->first_free);
    records->first_free = number;
}

void records_note_whole(struct records *records, const struct block *block, uint64_t checksum)
{
    struct record *record = records_at(records, block->record);

    if (record) {
        record->checksum = checksum;
        PUBLISH(record->state, RECORD_WHOLE);
    }
}

void records_note_damage(struct records *records, const struct block *block)
{
    struct record *record = records_at(records, block->record);

    if (record)
        PUBLISH(record->state, RECORD_PLACED);
}

void records_update(struct records *records, const struct block *block)
{
    struct record *record = records_at(records, block->record);

    if (record) {
        PUBLISH(record->offset, block->extent->offset);
        PUBLISH(record->was_kept, block->kept);
    }
}

void records_note_loan(struct records *records, const struct block *block, bool is_lent)
{
    struct record *record = records_at(records, block->record);

    if (record && (is_lent || !records->is_frozen))
        PUBLISH(record->lent_since, is_lent ? vault_generation(records->vault) : 0);
}

void records_note_seat(struct records *records, unsigned seat, bool is_lent)
{
    if (records && (is_lent || !records->is_frozen))
        PUBLISH(records->vault->label->seat_lent_in[seat],
                is_lent ? vault_generation(records->vault) : 0);
}

void records_freeze(struct records *records)
{
    if (records)
        records->is_frozen = true;
}
