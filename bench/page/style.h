/* The style sheets. Paper always gets the light colours. */
#pragma once

/* The colours and the charts: all that a standalone chart needs. */
extern const char style_of_charts[];

/* What the page needs besides. */
extern const char style_of_page[];
