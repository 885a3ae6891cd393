/* What the programs of this folder share. */
#include <stdio.h>
#include <stdlib.h>

/* Ends the program unless the condition holds. */
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))
