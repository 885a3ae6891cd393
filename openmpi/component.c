/* What Open MPI loads: the component, its table of entry points, and the endpoint's life. */
#include "request.h"

/* Below ob1's, so that tagwire is used only when it is asked for. */
enum { PRIORITY = 5 };

tagwire_endpoint *tw_endpoint;

static bool is_chosen;

static int enable(bool on) {
    is_chosen = on;
    tw_take_over_waits(on);
    tw_offer_memory(on);
    (on ? tw_open_others : tw_close_others)();
    return on ? opal_progress_register(tw_progress_for_others)
              : opal_progress_unregister(tw_progress_for_others);
}

static int dump(ompi_communicator_t *comm, int verbosity) {
    (void)comm, (void)verbosity;
    return OMPI_ERR_NOT_SUPPORTED;
}

static mca_pml_base_module_t module = {
    .pml_add_procs = tw_add_procs,
    .pml_del_procs = tw_del_procs,
    .pml_enable = enable,
    .pml_add_comm = tw_add_comm,
    .pml_del_comm = tw_del_comm,
    .pml_irecv_init = tw_irecv_init,
    .pml_irecv = tw_irecv,
    .pml_recv = tw_recv,
    .pml_isend_init = tw_isend_init,
    .pml_isend = tw_isend,
    .pml_send = tw_send,
    .pml_iprobe = tw_iprobe,
    .pml_probe = tw_probe,
    .pml_start = tw_start_all,
    .pml_improbe = tw_improbe,
    .pml_mprobe = tw_mprobe,
    .pml_imrecv = tw_imrecv,
    .pml_mrecv = tw_mrecv,
    .pml_dump = dump,
    .pml_max_contextid = TW_MAX_COMM_ID,
    .pml_max_tag = INT32_MAX,
};

static int finalize(void) {
    if (is_chosen) tw_close_btls();
    enable(false);
    tagwire_status status = tw_endpoint ? tagwire_close(tw_endpoint) : TAGWIRE_OK;
    tw_endpoint = NULL;
    tw_free_all_requests();
    int result = status == TAGWIRE_OK ? OMPI_SUCCESS : tw_report_failure();
    tw_close_communicators();
    tw_close_failures();
    return result;
}

/* The `pml` setting, by calls that every release has. */
static const char *pml_setting(void) {
    const char **value = NULL;
    mca_base_var_get_value(mca_base_var_find("ompi", "pml", NULL, NULL), &value, NULL, NULL);
    return value && *value ? *value : "";
}

static int open_component(void) {
    const char *setting = pml_setting();
    if (!tw_fits(*setting != '^' && strstr(setting, "tagwire"))) return OMPI_ERR_NOT_AVAILABLE;
    if (!strcmp(setting, "tagwire")) tw_allow_windows_over_messages();
    return OMPI_SUCCESS;
}

static mca_pml_base_module_t *init(int *priority, bool progress_threads, bool mpi_threads) {
    *priority = PRIORITY;
    if (tw_open_btls(progress_threads, mpi_threads) != OMPI_SUCCESS) return NULL;
    uint64_t flags = progress_threads || mpi_threads ? TAGWIRE_THREADS : 0;
    if (flags) module.pml_recv = tw_recv_with_threads;
    flags |= TAGWIRE_WATCHED;
    tagwire_trust_callbacks(tw_pack, tw_unpack);
    bool has_memory = (tw_open_failures() == OPAL_SUCCESS) & (tw_open_communicators() == OPAL_SUCCESS);
    if (has_memory && tw_open_endpoint(flags) != TAGWIRE_OK) tw_report_failure();
    if (tw_endpoint && tw_publish_address() == OPAL_SUCCESS) return &module;
    finalize();
    return NULL;
}

__attribute__((visibility("default"))) mca_pml_base_component_t mca_pml_tagwire_component = {
    .pmlm_version =
        {
            TW_PML_VERSION,
            .mca_component_name = "tagwire",
            MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                  OMPI_RELEASE_VERSION),
            .mca_open_component = open_component,
        },
    .pmlm_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
    .pmlm_init = init,
    .pmlm_finalize = finalize,
};

const mca_base_component_t *const tw_component_version = &mca_pml_tagwire_component.pmlm_version;
