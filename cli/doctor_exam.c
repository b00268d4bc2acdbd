#include "cli/doctor_exam.h"

#include "base/clock.h"
#include "base/thread.h"

#define RUNNING_MAX 128
#define POLL_MS 2

void examiner_add(struct examiner *examiner, struct exam *exam)
{
    exam->findings = FINDINGS_INIT;
    *(examiner->first ? &examiner->last->next : &examiner->first) = exam;
    examiner->last = exam;
}

static struct check check_under_way(struct exam *exam)
{
    return (struct check){&exam->findings, exam->step, exam->subject};
}

static void *run_exam(void *arg)
{
    struct exam *exam = arg;

    exam->run(exam);
    exam->has_ended = true;
    return NULL;
}

static void start(const struct examiner *examiner, struct exam *exam)
{
    struct error err;

    exam->deadline_ms = clock_now_ms() + examiner->timeout_ms;
    exam->state = EXAM_RUNNING;
    if (thread_start(&exam->thread, "warmfs-exam", run_exam, exam, &err) == 0)
        return;
    exam->state = EXAM_ABANDONED;
    check_fail(check_under_way(exam), "raise the limit on processes (ulimit -u)", "%s", err.text);
}

static void watch(struct examiner *examiner, struct exam *exam)
{
    if (exam->has_ended) {
        pthread_join(exam->thread, NULL);
        exam->state = EXAM_DONE;
    } else if (clock_now_ms() >= exam->deadline_ms) {
        pthread_detach(exam->thread);
        exam->state = EXAM_ABANDONED;
        examiner->has_abandoned = true;
        check_note(check_under_way(exam), exam->overdue_grade, exam->cure, "no answer in %g s",
                   (double)examiner->timeout_ms / 1000);
    }
}

void examiner_run(struct examiner *examiner)
{
    while (examiner->first) {
        unsigned running = 0;

        for (struct exam *exam = examiner->first; exam && running < RUNNING_MAX;
             exam = exam->next) {
            if (exam->state == EXAM_WAITING)
                start(examiner, exam);
            if (exam->state == EXAM_RUNNING)
                watch(examiner, exam);
            running += exam->state == EXAM_RUNNING;
        }
        for (struct exam *exam; (exam = examiner->first) && exam->state > EXAM_RUNNING;) {
            findings_move(examiner->findings, &exam->findings);
            examiner->first = exam->next;
        }
        if (running > 0)
            clock_sleep_ms(POLL_MS);
    }
}
