/* Opens the endpoint on the interfaces and ports that the site has set for Open MPI's own TCP layer. */
#include "pml.h"

enum { LAST_PORT = 65535, DEFAULT_FIRST_PORT = 1024 };

/* Copies a parameter of btl/tcp if anyone has set it. Open MPI knows the parameter only while that
 * component is loaded, so otherwise it is registered for a moment. The caller frees a string. */
static void read_parameter(const char *name, mca_base_var_type_t type, mca_base_var_storage_t *copy) {
    static mca_base_var_storage_t own;
    memset(&own, 0, sizeof own);
    int index = mca_base_var_find("opal", "btl", "tcp", name);
    bool is_own = index < 0;
    if (is_own)
        index = mca_base_var_register("opal", "btl", "tcp", name, NULL, type, NULL, 0, 0, OPAL_INFO_LVL_9,
                                      MCA_BASE_VAR_SCOPE_READONLY, &own);
    const mca_base_var_storage_t *value;
    mca_base_var_source_t source;
    if (index < 0 || mca_base_var_get_value(index, &value, &source, NULL) != OPAL_SUCCESS) return;
    if (source != MCA_BASE_VAR_SOURCE_DEFAULT) {
        if (type == MCA_BASE_VAR_TYPE_INT) copy->intval = value->intval;
        else if (value->stringval && *value->stringval) copy->stringval = strdup(value->stringval);
    }
    if (is_own) mca_base_var_deregister(index);
}

tagwire_status tw_open_endpoint(uint64_t flags) {
    mca_base_var_storage_t include = {.stringval = NULL}, exclude = {.stringval = NULL};
    mca_base_var_storage_t first = {.intval = -1}, count = {.intval = -1};
    read_parameter("if_include", MCA_BASE_VAR_TYPE_STRING, &include);
    read_parameter("if_exclude", MCA_BASE_VAR_TYPE_STRING, &exclude);
    read_parameter("port_min_v4", MCA_BASE_VAR_TYPE_INT, &first);
    read_parameter("port_range_v4", MCA_BASE_VAR_TYPE_INT, &count);

    /* As in Open MPI, a first port of zero means any, and a range stops at the last port. */
    char ports[32] = "";
    if (first.intval > 0 || (first.intval < 0 && count.intval > 0)) {
        long from = first.intval > 0 ? first.intval : DEFAULT_FIRST_PORT;
        long to = count.intval > 0 ? from + count.intval - 1 : LAST_PORT;
        snprintf(ports, sizeof ports, "%ld-%ld", from, to < LAST_PORT ? to : LAST_PORT);
    }
    tagwire_status status =
        tagwire_open_at_site(TAGWIRE_ARGS(tagwire_options, .flags = flags), tw_runtime(), include.stringval,
                             exclude.stringval, *ports ? ports : NULL, &tw_endpoint);
    free(include.stringval);
    free(exclude.stringval);
    return status;
}
