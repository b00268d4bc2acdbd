/* Numbers as people read them. Use each as figure_count(x).text within one expression. */
#pragma once

struct figure {
    char text[48];
};

/* "0", "0.25", "12.5", "1250" */
struct figure figure_count(double count);

/* "850 us", "21.3 ms", "1.5 s", "12.0 min", "3.5 h" */
struct figure figure_seconds(double seconds);

/* "12.5 MB/s" */
struct figure figure_rate(double bytes_per_s);

/* "37%", of 1 */
struct figure figure_share(double share);

/* "1.5 GiB" */
struct figure figure_bytes(double bytes);
