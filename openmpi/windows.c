/* Makes sure that Open MPI can make a window between any processes that tagwire joins.
 *
 * In 4.1, across hosts that have no RDMA layer of Open MPI's own, only osc/pt2pt can, and Debian's
 * settings leave that out. It has the lowest priority, so with it no window that could be made changes.
 *
 * In 5, osc/rdma takes its place, over the BTLs. But there only ob1 starts those. */
#include "pml.h"

#if TW_SERIES_5

void tw_allow_windows_over_messages(void) {}

/* A BTL is not polled until something has asked for a process's endpoint. */
int tw_open_btls(bool progress_threads, bool mpi_threads) { return mca_bml_base_init(progress_threads, mpi_threads); }

void tw_btls_forget(ompi_proc_t **procs, size_t count) {
    if (mca_bml.bml_del_procs) mca_bml.bml_del_procs(count, procs);
}

void tw_close_btls(void) {
    if (mca_bml.bml_finalize) mca_bml.bml_finalize();
}

#else

int tw_open_btls(bool progress_threads, bool mpi_threads) { return (void)progress_threads, (void)mpi_threads, OMPI_SUCCESS; }
void tw_btls_forget(ompi_proc_t **procs, size_t count) { (void)procs, (void)count; }
void tw_close_btls(void) {}

/* The `osc` setting, if it comes from the installation and not from the user. The caller frees it. */
static char *site_choice(void) {
    static char *choice;
    int index = mca_base_var_register("ompi", "osc", NULL, NULL, NULL, MCA_BASE_VAR_TYPE_STRING, NULL, 0,
                                      MCA_BASE_VAR_FLAG_SETTABLE, OPAL_INFO_LVL_2,
                                      MCA_BASE_VAR_SCOPE_ALL_EQ, &choice);
    mca_base_var_source_t source;
    const char *file = NULL;
    if (index < 0 || mca_base_var_get_value(index, NULL, &source, &file) != OPAL_SUCCESS) return NULL;
    char *site_file = opal_os_path(false, opal_install_dirs.sysconfdir, "openmpi-mca-params.conf", NULL);
    bool is_sites = choice && source == MCA_BASE_VAR_SOURCE_FILE && file && site_file && !strcmp(file, site_file);
    char *copy = is_sites ? strdup(choice) : NULL;
    free(site_file);
    mca_base_var_deregister(index);
    return copy;
}

void tw_allow_windows_over_messages(void) {
    char *choice = site_choice();
    char **left_out = choice && choice[0] == '^' ? opal_argv_split(choice + 1, ',') : NULL;
    for (int i = 0, count = opal_argv_count(left_out); i < count; i++) {
        if (strcmp(left_out[i], "pt2pt")) continue;
        opal_argv_delete(&count, &left_out, i, 1);
        char *rest = opal_argv_join(left_out, ',');
        if (!rest) break;
        /* It is shorter than it was. */
        strcpy(choice + (count > 0), rest);
        setenv("OMPI_MCA_osc", choice, true);
        free(rest);
        break;
    }
    opal_argv_free(left_out);
    free(choice);
}

#endif
