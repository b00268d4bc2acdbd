/*
 * Collects what this process, and the programs that it starts, write to standard error. libfuse and
 * fusermount3 say why they failed only there. One at a time in a process.
 */
#pragma once

struct capture {
    int saved;
    int file;
    char text[512]; /* after capture_end(): as much as fits, as one line */
};

/* If it cannot, standard error stays as it is, and the text will be "". */
void capture_begin(struct capture *capture);
void capture_end(struct capture *capture);
