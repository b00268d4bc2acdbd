#include "transport/account.h"

const char *const time_part_names[TIME_PARTS] = {"network", "queue", "service", "origin"};

void account_close(struct account *account, int64_t total_ns)
{
    account->ns[PART_SERVICE] =
        MAX(total_ns - account->ns[PART_QUEUE] - account->ns[PART_ORIGIN], 0);
}

/* The worker's clock may run faster than ours. */
void account_add_trip(struct account *account, const struct account *told, int64_t trip_ns)
{
    for (int part = PART_QUEUE; part < TIME_PARTS; part++) {
        int64_t ns = MIN(told->ns[part], trip_ns);

        account->ns[part] += ns;
        trip_ns -= ns;
    }
    account->ns[PART_NETWORK] += trip_ns;
    account->from = told->from;
}
