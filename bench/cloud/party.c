#include "bench/cloud/party.h"

#include <string.h>
#include <xxhash.h>

#include "bench/run/result_json.h"

/* Hashes travel as their lower 63 bits. */
static json_int_t tag(uint64_t hash)
{
    return (json_int_t)(hash & INT64_MAX);
}

static json_int_t field(const json_t *offer, const char *key)
{
    return json_integer_value(json_object_get(offer, key));
}

static bool is_member(const struct party *party, const json_t *offer)
{
    return json_is_object(offer) && field(offer, "party") == tag(party->digest);
}

/* Takes `offer`. Gives those of the members, in the order of the nodes, and this one's `rank`. */
static int gather(const struct party *party, json_t *offer, json_t **members, size_t *rank,
                  struct error *err)
{
    json_t *offers;
    size_t node;

    if (json_object_set_new(offer, "party", json_integer(tag(party->digest))) < 0) {
        json_decref(offer);
        return error_no_memory(err);
    }
    int rc = trial_meet(party->trial, offer, &offers, err);
    if (rc < 0)
        return rc;
    rc = (*members = json_array()) ? 0 : -1;
    *rank = 0;
    json_array_foreach(offers, node, offer) {
        if (is_member(party, offer)) {
            rc |= json_array_append(*members, offer);
            *rank += node < party->trial->node;
        }
    }
    json_decref(offers);
    if (rc == 0 && *rank < json_array_size(*members))
        return 0;
    json_decref(*members);
    return error_no_memory(err);
}

int party_form(struct party *party, struct trial *trial, struct hosts *hosts, struct error *err)
{
    json_t *members;
    json_t *member;
    size_t i;
    int rc = 0;

    *party = (struct party){trial, hosts ? hosts->first : trial->node};
    json_int_t workers = hosts ? tag(hosts->digest) : 0;
    if (gather(party,
               json_pack("{s:I, s:o}", "workers", workers, "room",
                         result_count(hosts ? hosts->room_bytes : 0)),
               &members, &i, err) < 0)
        return err->code;
    party->size = (unsigned)json_array_size(members);
    json_array_foreach(members, i, member) {
        if (field(member, "workers") != workers)
            rc = error_set(err, -EINVAL,
                           "the nodes share some workers, but do not all reach the same");
        if (hosts)
            hosts->room_bytes = MIN(hosts->room_bytes, (uint64_t)field(member, "room"));
    }
    json_decref(members);
    return rc;
}

static uint64_t digest_files(const struct cloud *cloud)
{
    uint64_t digest = 0;

    for (const struct cloud_file *file = cloud->files; file < cloud->files + cloud->file_count;
         file++)
        digest = XXH3_64bits_withSeed(file->path, strlen(file->path), digest + file->length);
    return digest;
}

/* Each takes at least one file, and more while that brings it nearer to its part of the rest. */
static struct share share_of(const struct cloud *cloud, size_t rank, size_t size)
{
    struct share share = {0};
    uint64_t rest = cloud->bytes;

    for (size_t takers = size; takers >= size - rank; takers--) {
        rest -= share.bytes;
        share = (struct share){share.first + share.count};
        for (size_t next = share.first; next + takers <= cloud->file_count; next++) {
            uint64_t length = cloud->files[next].length;

            if (share.count > 0 && takers > 1 && share.bytes + length / 2 >= rest / takers)
                break;
            share.count++;
            share.bytes += length;
        }
    }
    return share;
}

int party_divide(struct party *party, const struct cloud *cloud, struct share *out,
                 struct error *err)
{
    const json_int_t digest = tag(digest_files(cloud));
    json_t *members;
    size_t rank;
    int rc = 0;

    if (gather(party, json_pack("{s:I}", "files", digest), &members, &rank, err) < 0)
        return err->code;
    party->size = (unsigned)json_array_size(members);
    for (size_t i = 0; i < party->size; i++)
        if (field(json_array_get(members, i), "files") != digest)
            rc = error_set(err, -EINVAL,
                           "the nodes share workers, but have found different files in the source");
    json_decref(members);
    if (rc == 0 && cloud->file_count < party->size)
        rc = error_set(err, -EINVAL,
                       "%u nodes share the workers, so they need as many files, and have %zu; "
                       "%suse fewer nodes",
                       party->size, cloud->file_count,
                       cloud->lacks_room ? "no more fit their free room, so add --evict, or "
                       : cloud->limited  ? "raise --limit, or "
                                         : "");
    if (rc == 0)
        *out = share_of(cloud, rank, party->size);
    return rc;
}

uint64_t party_apportion(const struct party *party, uint64_t counted, uint64_t bytes)
{
    unsigned __int128 before = 0;
    unsigned __int128 total = 0;
    struct error ignored;
    json_t *members;
    size_t rank;

    /* After Ctrl-C the nodes no longer meet. */
    if (gather(
            party,
            json_pack("{s:o, s:o}", "counted", result_count(counted), "bytes", result_count(bytes)),
            &members, &rank, &ignored) < 0)
        return counted / party->size;
    for (size_t i = 0; i < json_array_size(members); i++) {
        before = i == rank ? total : before;
        total += (uint64_t)field(json_array_get(members, i), "bytes");
    }
    counted = (uint64_t)field(json_array_get(members, 0), "counted");
    json_decref(members);
    if (total == 0)
        return rank == 0 ? counted : 0;
    return (uint64_t)(counted * (before + bytes) / total - counted * before / total);
}

/* One that goes on is at some other meeting, with true or an object. */
bool party_leave(const struct party *party)
{
    struct error ignored;
    bool is_last = true;
    json_t *offers;
    json_t *offer;
    size_t node;

    if (trial_meet(party->trial, json_false(), &offers, &ignored) < 0)
        return true;
    json_array_foreach(offers, node, offer)
        is_last &= !is_member(party, offer) && !json_is_true(offer);
    json_decref(offers);
    return is_last || party->size == 1;
}
