/* What a card needs of a queue pair and Soft-RoCE does not, seen by standing in for librdmacm. */
#include <rdma/rdma_cma.h>

#include "tests/support/interpose.h"
#include "tests/transport/rig.h"

#define RNR_FOR_EVER 7
#define RNR_TIMER_OF_1_MS 13 /* 0 is the longest, at 655 ms */

static _Atomic uint32_t inline_max = UINT32_MAX;
static struct ibv_qp *_Atomic latest[2];
static _Atomic unsigned made;

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    uint32_t granted_max = inline_max;

    qp_init_attr->cap.max_inline_data = MIN(qp_init_attr->cap.max_inline_data, granted_max);
    int rc = NEXT(rdma_create_qp)(id, pd, qp_init_attr);
    if (rc == 0)
        latest[made++ % ARRAY_SIZE(latest)] = id->qp;
    return rc;
}

Test(rdma, a_device_may_grant_less_inline_than_it_is_asked_for)
{
    inline_max = 16;
    struct rig *rig = rig_start(TRANSPORT_RDMA);

    rig_connect(rig, WAIT_LIMIT_MS, 0);
    rig_burst(rig, 16, 8 * KIB);
    rig_finish(rig);
}

/* A card answers a Write to a page that is not yet in with "receiver not ready". */
Test(rdma, a_receiver_that_is_not_ready_is_tried_again_soon_and_for_ever)
{
    struct rig *rig = rig_start(TRANSPORT_RDMA);
    struct ibv_qp_init_attr shape;
    struct ibv_qp_attr state;

    rig_connect(rig, WAIT_LIMIT_MS, 0);
    if (latest[0]->context->device->transport_type != IBV_TRANSPORT_IB) {
        rig_finish(rig);
        cr_skip_test("iWARP has no such answer");
    }
    cr_assert_eq(made, ARRAY_SIZE(latest));
    for (size_t i = 0; i < ARRAY_SIZE(latest); i++) {
        cr_assert_eq(
            ibv_query_qp(latest[i], &state, IBV_QP_MIN_RNR_TIMER | IBV_QP_RNR_RETRY, &shape), 0);
        cr_expect(state.min_rnr_timer > 0 && state.min_rnr_timer <= RNR_TIMER_OF_1_MS, "timer %u",
                  state.min_rnr_timer);
        cr_expect_eq(state.rnr_retry, RNR_FOR_EVER);
    }
    rig_finish(rig);
}
