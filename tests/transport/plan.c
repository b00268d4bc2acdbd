/* Settings meet devices that are far smaller than Soft-RoCE. */
#include "tests/support/support.h"
#include "transport/rdma_plan.h"

static const struct rdma_limits roomy = {.queue_pairs = 1 << 17,
                                         .queue_entries = 1 << 15,
                                         .completion_entries = 1 << 22,
                                         .regions = 1 << 24,
                                         .region_bytes = UINT64_MAX};

static struct rdma_plan plan_for(const struct rdma_settings *settings, struct rdma_limits limits)
{
    struct rdma_plan plan;
    struct error err;

    assert_ok(rdma_plan_queues(settings, &limits, true, &plan, &err), err);
    return plan;
}

Test(plan, a_large_device_gives_what_is_asked_for)
{
    struct rdma_plan plan = plan_for(rdma_settings_or_defaults(NULL), roomy);

    cr_assert(plan.credits == 128 && plan.sends == 128 && plan.receives == 32);
    cr_assert(plan.signal_every == 16 && plan.inline_bytes == 128);
    cr_assert_eq(plan.queue_pairs, RDMA_QUEUE_PAIRS_MAX);
}

Test(plan, queues_fit_every_small_device)
{
    struct rdma_settings settings = *rdma_settings_or_defaults(NULL);
    struct rdma_limits limits = roomy;

    settings.queue_depth = settings.signal_every = 4096;
    for (limits.queue_entries = 4; limits.queue_entries < 40; limits.queue_entries++) {
        for (limits.completion_entries = 8; limits.completion_entries < 90;
             limits.completion_entries += 3) {
            struct rdma_plan plan = plan_for(&settings, limits);
            cr_assert(MAX(plan.sends, plan.receives) <= limits.queue_entries &&
                      plan.sends + plan.receives <= limits.completion_entries &&
                      plan.receives >= RDMA_RECEIVES_MIN && plan.credits >= 2 &&
                      plan.signal_every >= 1 && plan.signal_every < plan.sends);
        }
    }
}

Test(plan, a_device_that_is_too_small_is_refused)
{
    const struct rdma_settings *settings = rdma_settings_or_defaults(NULL);
    struct rdma_limits limits = roomy;
    struct rdma_plan plan;
    struct error err;

    limits.completion_entries = 7;
    assert_error(rdma_plan_queues(settings, &limits, true, &plan, &err), err, -ENOTSUP,
                 "only 3 entries");
}

Test(plan, queue_pairs_follow_the_nics_and_leave_room_for_a_thousand_peers)
{
    struct rdma_settings settings = *rdma_settings_or_defaults(NULL);
    struct rdma_limits limits = roomy;

    cr_assert_eq(rdma_plan_queue_pairs(&settings, 0, 16), 1);
    cr_assert_eq(rdma_plan_queue_pairs(&settings, 2, 16), 2);
    cr_assert_eq(rdma_plan_queue_pairs(&settings, 8, 16), 4);
    settings.queue_pairs = 12;
    cr_assert_eq(rdma_plan_queue_pairs(&settings, 1, 16), 12);
    limits.queue_pairs = 3500;
    cr_assert_eq(rdma_plan_queue_pairs(&settings, 2, plan_for(&settings, limits).queue_pairs), 6);
    limits.queue_pairs = 64;
    cr_assert_eq(plan_for(&settings, limits).queue_pairs, 1);
}

Test(plan, chunks_are_whole_huge_pages_and_fit_the_device_in_size_and_number)
{
    struct rdma_settings settings = *rdma_settings_or_defaults(NULL);
    struct rdma_limits limits = roomy;

    cr_assert_eq(rdma_plan_chunk_bytes(&settings, &limits, 512 * GIB), GIB);
    limits.regions = 256;
    cr_assert_eq(rdma_plan_chunk_bytes(&settings, &limits, 512 * GIB), 4 * GIB);
    limits.region_bytes = 2 * GIB - 1;
    cr_assert_eq(rdma_plan_chunk_bytes(&settings, &limits, 512 * GIB), 2 * GIB - 2 * MIB);
    settings.chunk_bytes = 3 * MIB;
    cr_assert_eq(rdma_plan_chunk_bytes(&settings, &roomy, GIB), 4 * MIB);
}

Test(plan, paging_on_demand_needs_the_device_and_by_default_a_reason)
{
    struct rdma_settings settings = *rdma_settings_or_defaults(NULL);
    struct rdma_limits able = roomy;

    able.pages_on_demand = true;
    cr_assert(!rdma_plan_on_demand(&settings, &able, true));
    cr_assert(rdma_plan_on_demand(&settings, &able, false));
    settings.paging = RDMA_PAGING_ON;
    cr_assert(rdma_plan_on_demand(&settings, &able, true));
    cr_assert(!rdma_plan_on_demand(&settings, &roomy, false));
    settings.paging = RDMA_PAGING_OFF;
    cr_assert(!rdma_plan_on_demand(&settings, &able, false));
}
