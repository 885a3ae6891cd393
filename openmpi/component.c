/* What Open MPI loads: the component, its table of entry points, and the endpoint's life. */
#include "request.h"

/* Below ob1's, so that tagwire is used only when it is asked for. */
enum { PRIORITY = 5 };

tagwire_endpoint *tw_endpoint;

static bool is_chosen, is_shared;

static int enable(bool on) {
    is_chosen = on;
    tw_offer_memory(on);
    if (on && is_shared) tw_find_own_threads();
    (on ? tw_open_others : tw_close_others)();
    tw_take_over_waits(on && !tw_tolerates_faults());
    return on ? opal_progress_register(tw_progress_for_others)
              : opal_progress_unregister(tw_progress_for_others);
}

static int dump(ompi_communicator_t *comm, int verbosity) {
    (void)comm, (void)verbosity;
    return OMPI_ERR_NOT_SUPPORTED;
}

static const mca_pml_base_module_t entry_points = {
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
    .pml_flags = TW_MODULE_FLAGS,
};

void tw_follow_thread_level(void) {
    static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;
    if (!opal_using_threads()) return;
    opal_mutex_lock(&lock);
    if (!is_shared) {
        tagwire_share(tw_endpoint);
        if (mca_pml.pml_recv == tw_recv) mca_pml.pml_recv = tw_recv_with_threads;
        is_shared = true;
    }
    opal_mutex_unlock(&lock);
}

/* A session may be followed by one that asks for threads, and a failure detector may have its own. */
static bool expects_threads(void) {
    const bool *detects_by_thread = tw_tolerates_faults() ? tw_setting("mpi_ft_detector_thread") : NULL;
    return opal_using_threads() || (TW_SERIES_5 && ompi_mpi_state != OMPI_MPI_STATE_INIT_STARTED) ||
           (detects_by_thread && *detects_by_thread);
}

static int finalize(void) {
    if (is_chosen) tw_close_btls();
    enable(false);
    tagwire_status status = tw_endpoint ? tagwire_close(tw_endpoint) : TAGWIRE_OK;
    tw_endpoint = NULL;
    tw_free_all_requests();
    int result = status == TAGWIRE_OK ? OMPI_SUCCESS : tw_report_failure();
    tw_close_tolerance();
    tw_close_communicators();
    tw_close_failures();
    return result;
}

static int open_component(void) {
    const char *const *value = tw_setting("pml"), *setting = value && *value ? *value : "";
    if (!tw_fits(*setting != '^' && strstr(setting, "tagwire"))) return OMPI_ERR_NOT_AVAILABLE;
    if (!strcmp(setting, "tagwire")) tw_allow_windows_over_messages();
    return OMPI_SUCCESS;
}

static mca_pml_base_module_t *init(int *priority, bool progress_threads, bool mpi_threads) {
    static mca_pml_base_module_t module;
    *priority = PRIORITY;
    if (tw_open_btls(progress_threads, mpi_threads) != OMPI_SUCCESS) return NULL;
    is_shared = progress_threads || mpi_threads || expects_threads();
    module = entry_points;
    if (is_shared) module.pml_recv = tw_recv_with_threads;
    tw_open_tolerance(&module);
    tw_open_accelerator(&module);
    uint64_t flags = (is_shared ? TAGWIRE_THREADS : 0) | TAGWIRE_WATCHED;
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
