#include "ufs/origin_meter.h"

static void collect(struct collector *collector, struct sheet *sheet)
{
    static const char *const causes[ORIGIN_FAULTS] = {"denied", "stale", "other"};
    static const struct metric requests = {"warmfs_origin_requests_total", METRIC_COUNTER,
                                           "Requests to the origin, retries included."};
    static const struct metric retries = {"warmfs_origin_retries_total", METRIC_COUNTER,
                                          "Requests to the origin that were tried again."};
    static const struct metric throttled = {"warmfs_origin_throttled_total", METRIC_COUNTER,
                                            "Replies of status 429 or 503 from the origin."};
    static const struct metric bytes = {"warmfs_origin_bytes_total", METRIC_COUNTER,
                                        "Bytes of files from the origin."};
    static const struct metric sent = {"warmfs_origin_sent_bytes_total", METRIC_COUNTER,
                                       "Bytes of files sent to the origin."};
    static const struct metric errors = {"warmfs_origin_errors_total", METRIC_COUNTER,
                                         "Requests to the origin that failed for good."};
    static const struct metric first_byte = {"warmfs_origin_first_byte_seconds", METRIC_HISTOGRAM,
                                             "From a request to the start of the origin's reply."};
    static const struct metric in_flight = {"warmfs_origin_requests_in_flight", METRIC_GAUGE,
                                            "Requests that the origin has not answered in full."};
    const struct origin_meter *meter = CONTAINER_OF(collector, struct origin_meter, collector);

    sheet_put_count(sheet, &requests, NULL, meter->requests);
    sheet_put_count(sheet, &retries, NULL, meter->retries);
    sheet_put_count(sheet, &throttled, NULL, meter->throttled);
    sheet_put_count(sheet, &bytes, NULL, meter->bytes);
    sheet_put_count(sheet, &sent, NULL, meter->sent_bytes);
    sheet_put_count(sheet, &in_flight, NULL, meter->in_flight);
    sheet_put_timing(sheet, &first_byte, NULL, &meter->first_byte);
    for (int fault = 0; fault < ORIGIN_FAULTS; fault++)
        sheet_put_count(sheet, &errors, LABELS("cause", causes[fault]), meter->faults[fault]);
}

void origin_meter_register(struct origin_meter *meter)
{
    metrics_register(&meter->collector, collect);
}

void origin_meter_note_error(struct origin_meter *meter, int code)
{
    if (code == -EACCES)
        tally(&meter->faults[ORIGIN_DENIED], 1);
    else if (code == -ESTALE)
        tally(&meter->faults[ORIGIN_STALE], 1);
    else if (code == -EIO || code == -ENOSPC || code == -EDQUOT)
        tally(&meter->faults[ORIGIN_OTHER], 1);
}
