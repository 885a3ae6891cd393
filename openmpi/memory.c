/* MPI_Alloc_mem: a pool among Open MPI's own, whose buffers peers on this host copy with no system
 * call. Where it gives nothing, Open MPI falls back on malloc. */
#include "pml.h"

/* Messages up to this size go through a ring, wherever they lie. */
enum { MOST_UNSHARED = 32 << 10 };

static void *allocate(mca_mpool_base_module_t *pool, size_t size, size_t align, uint32_t flags) {
    (void)pool, (void)flags;
    return size > MOST_UNSHARED ? (void *)tagwire_alloc_mem(tw_endpoint, size, align) : NULL;
}

static void release(mca_mpool_base_module_t *pool, void *buffer) {
    (void)pool;
    tagwire_free_mem((uintptr_t)buffer);
}

/* Hints ask for another kind of memory. */
static int offer(const char *hints, int *priority, mca_mpool_base_module_t **chosen) {
    static mca_mpool_base_module_t pool = {.mpool_alloc = allocate, .mpool_free = release};
    if (hints && *hints) return OPAL_ERR_NOT_AVAILABLE;
    *priority = mca_mpool_base_default_priority + 1;
    *chosen = &pool;
    return OPAL_SUCCESS;
}

static mca_mpool_base_component_t component = {.mpool_version.mca_component_name = "tagwire", .mpool_query = offer};
static mca_base_component_list_item_t *entry;

void tw_offer_memory(bool on) {
    if (on && !entry && (entry = OBJ_NEW(mca_base_component_list_item_t))) {
        entry->cli_component = &component.mpool_version;
        opal_list_append(&opal_mpool_base_framework.framework_components, &entry->super);
    } else if (!on && entry) {
        opal_list_remove_item(&opal_mpool_base_framework.framework_components, &entry->super);
        OBJ_RELEASE(entry);
        entry = NULL;
        tagwire_abandon_mem();
    }
}
