#include "bench/soak/tally.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "bench/files/shuffle.h"
#include "bench/interrupt.h"
#include "bench/run/result_json.h"
#include "cli/progress.h"

#define AFTER_FAILURE_MS 100
#define REST_SLICE_MS 100

const char *const turn_names[TURNS] = {"whole", "random", "mapped", "held",
                                       "list",  "write",  "rename", "remove"};

bool tally_goes_on(const struct tally *tally)
{
    return meter_goes_on(tally->meter) && !tally->bulletin->has_trouble;
}

bool tally_kernel_resends(void)
{
    struct utsname system;

    return uname(&system) == 0 && strverscmp(system.release, "6.9") >= 0;
}

void tally_say(const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    struct progress bar = progress_start();
    bar.drawn_ms = bar.visible;
    progress_end(&bar);
    say("%s", text);
}

static const struct role *role_of(const struct hand *hand)
{
    return &hand->tally->terms->roles[hand->role];
}

const char *hand_point(const struct hand *hand)
{
    return hand->tally->bulletin->places[hand->role].point;
}

uint64_t hand_draw(struct hand *hand, uint64_t bound)
{
    uint64_t seed = shuffle_seed(~hand->tally->terms->schedule.seed, hand->number);

    return shuffle_seed(seed, hand->draws++) % bound;
}

void hand_begin_turn(struct hand *hand, enum turn turn)
{
    hand->turn = turn;
    hand->call_began_ns = clock_now_ns();
    hand->turn_began_ms = hand->call_began_ns / NS_PER_MS;
}

void hand_step(struct hand *hand, uint64_t read_bytes, uint64_t written_bytes)
{
    struct tally *tally = hand->tally;
    int64_t now_ns = clock_now_ns();
    int64_t began_ns = atomic_exchange(&hand->call_began_ns, now_ns);
    int64_t ms = (now_ns - began_ns) / NS_PER_MS;
    int number = errno;

    meter_add_operation(tally->meter, hand->number, now_ns - began_ns);
    meter_add_bytes(tally->meter, hand->number, read_bytes + written_bytes);
    tally->bytes += read_bytes + written_bytes;
    hand->record.read_bytes += read_bytes;
    hand->record.written_bytes += written_bytes;
    if (ms > hand->record.longest.ms)
        hand->record.longest =
            (struct stall){ms, began_ns / NS_PER_MS, hand->turn,
                           bulletin_circumstances(tally->bulletin, NULL, began_ns / NS_PER_MS)};
    errno = number;
}

void hand_rest(struct hand *hand, int64_t ms)
{
    bool is_in_turn = atomic_exchange(&hand->call_began_ns, 0) != 0;

    for (; ms > 0 && tally_goes_on(hand->tally); ms -= REST_SLICE_MS)
        clock_sleep_ms(MIN(ms, REST_SLICE_MS));
    if (is_in_turn)
        hand->call_began_ns = clock_now_ns();
}

/* What `warmfs errors` gives as the latest cause for `path`, from the mount's top; or "". */
static void ask_cause(const struct hand *hand, const char *path, char *out, size_t size)
{
    static const struct remote_settings as_owner;
    struct remote *remote = NULL;
    const json_t *failure;
    json_t *answer = NULL;
    double latest_ns = 0;
    struct error ignored;
    size_t i;

    *out = '\0';
    if (remote_open_lightly(hand_point(hand), &as_owner, &remote, &ignored) == 0)
        (void)remote_inquire(remote, json_pack("{s:s}", "ask", "errors"), &answer, &ignored);
    json_array_foreach(json_object_get(answer, "errors"), i, failure) {
        const char *its_path = result_string(failure, "path");

        if (*its_path == '/' && path_below(its_path + 1, path) &&
            result_number(failure, "last_ns") > latest_ns) {
            latest_ns = result_number(failure, "last_ns");
            (void)snprintf(out, size, "; the mount says: %s", result_string(failure, "cause"));
        }
    }
    json_decref(answer);
    remote_close(remote);
}

static void excuse(struct hand *hand, const struct error *err)
{
    struct tally *tally = hand->tally;

    ++*(hand->turn < TURN_WRITE ? &hand->record.excused_reads : &hand->record.excused_writes);
    tally->excused++;
    pthread_mutex_lock(&tally->lock);
    if (json_array_size(tally->excuses) < SCORE_FAILURES_MAX)
        json_array_append_new(tally->excuses, result_text(err->text));
    pthread_mutex_unlock(&tally->lock);
}

/* Without resending, a change may fail if its mount's process was replaced since it was begun. */
static void put_down(struct hand *hand, int64_t call_began_ms, const char *path,
                     const struct error *cause)
{
    struct tally *tally = hand->tally;
    const struct role *role = role_of(hand);
    bool is_change = hand->turn >= TURN_WRITE;
    bool is_wrong = cause->code == -EILSEQ;
    const struct circumstances faults = bulletin_circumstances(
        tally->bulletin, role, is_change || is_wrong ? hand->turn_began_ms : call_began_ms);
    bool is_excused = faults.was_replaced && !is_wrong && !tally->kernel_resends;
    double seconds = bulletin_seconds(tally->bulletin, clock_now_ms());
    char words[ERROR_TEXT_MAX] = "";
    struct error err;

    path = path_below(hand_point(hand), path) ?: path;
    if (!is_wrong && !is_excused)
        ask_cause(hand, path, words, sizeof words);
    error_set(&err, -EIO, "%sat %.1f s in %s (%s), under %s: %s: %s%s", is_wrong ? "WRONG " : "",
              seconds, role->name, turn_names[hand->turn], faults.text, path, cause->text, words);
    if (is_excused) {
        excuse(hand, &err);
    } else {
        hand->record.errors++;
        tally->errors++;
        meter_fail(tally->meter, &err, is_wrong);
        tally_say("%s", err.text);
    }
}

/* What fails once the mounts have been killed, or the store's engine stopped, is no news. */
void hand_end_turn(struct hand *hand, int rc, const char *path, struct error *err)
{
    int64_t call_began_ms = hand->call_began_ns / NS_PER_MS;

    hand_step(hand, 0, 0);
    if (rc == 0) {
        hand->record.turns[hand->turn]++;
        meter_add_file(hand->tally->meter, hand->number);
    } else if (!hand->tally->bulletin->is_aborted && !(rc == -ECANCELED && interrupt_pending())) {
        put_down(hand, call_began_ms, path, err);
    }
    hand->call_began_ns = 0;
    if (rc < 0)
        hand_rest(hand, AFTER_FAILURE_MS);
}

int hand_check(const struct hand *hand, struct error *err)
{
    const struct bulletin *bulletin = hand->tally->bulletin;
    int64_t began_ms = hand->call_began_ns / NS_PER_MS;

    if (began_ms == 0 || clock_now_ms() - began_ms <= hand->tally->terms->hang_ms)
        return 0;
    return error_set(err, -ETIMEDOUT,
                     "HUNG at %.1f s in %s (%s), under %s: a call has outlasted --hang-limit",
                     bulletin_seconds(bulletin, began_ms), role_of(hand)->name,
                     turn_names[hand->turn], bulletin_circumstances(bulletin, NULL, began_ms).text);
}

void record_add(struct record *sum, const struct record *part)
{
    for (size_t turn = 0; turn < TURNS; turn++)
        sum->turns[turn] += part->turns[turn];
    sum->read_bytes += part->read_bytes;
    sum->written_bytes += part->written_bytes;
    sum->errors += part->errors;
    sum->excused_reads += part->excused_reads;
    sum->excused_writes += part->excused_writes;
    sum->fuse_bytes = MAX(sum->fuse_bytes, part->fuse_bytes);
    if (part->longest.ms >= sum->longest.ms)
        sum->longest = part->longest;
}
