/* Memory keys. They are checked only under MOCK_STRICT, where a key is its region's place in the fabric. */
#include "mock.h"

enum { FIRST_KEY = 0x1000 };

uint32_t region_add(uint64_t start, uint64_t length, uint32_t access) {
    static uint32_t last_key = FIRST_KEY;
    if (!knobs.strict) return ++last_key;
    unsigned number = fabric_next_number(&fabric->region_count, MAX_REGIONS, "registrations");
    fabric->regions[number] = (struct region){start, length, access};
    return FIRST_KEY + number;
}

void region_remove(uint32_t key) {
    if (knobs.strict) fabric->regions[key - FIRST_KEY].length = 0;
}

bool region_allows(uint32_t key, uint64_t start, uint64_t length, uint32_t access) {
    if (!knobs.strict || !length) return true;
    if (key - FIRST_KEY >= MAX_REGIONS) return false;
    const struct region *region = &fabric->regions[key - FIRST_KEY];
    return start >= region->start && start + length <= region->start + region->length &&
           (region->access & access) == access;
}
