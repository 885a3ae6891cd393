/* Checks that the running Open MPI is laid out as the component's headers say.
 *
 * Layouts change within a series, and with the way that Open MPI was configured. So this compares
 * the series, and then the size of each structure that the component looks into. It touches nothing
 * of Open MPI's that differs between releases. */
#define _GNU_SOURCE
#include "pml.h"

#include <dlfcn.h>
#include <libgen.h>
#include <link.h>

#define CLASSES(X)                                                                                      \
    X(ompi_communicator_t) X(ompi_request_t) X(ompi_message_t) X(ompi_datatype_t) X(opal_datatype_t)    \
    X(ompi_proc_t) X(ompi_group_t) X(opal_mutex_t) X(opal_list_t) X(opal_free_list_t)                   \
    X(opal_hash_table_t) X(opal_pointer_array_t) TW_OWN_CLASSES(X)
#define TABLES(X) X(mca_pml) X(ompi_request_functions) TW_OWN_TABLES(X)

/* As the dynamic linker knows it, or zero. */
static size_t size_of_symbol(const void *address) {
    Dl_info place;
    const ElfW(Sym) *symbol = NULL;
    return dladdr1(address, &place, (void **)&symbol, RTLD_DL_SYMENT) && symbol ? symbol->st_size : 0;
}

/* The first structure whose size is not the headers', or null. */
static const char *misfit(void) {
#define CHECK_CLASS(type) if (OBJ_CLASS(type)->cls_sizeof != sizeof(type)) return #type;
#define CHECK_TABLE(table) if (size_of_symbol(&table) != sizeof table) return #table;
    CLASSES(CHECK_CLASS)
    TABLES(CHECK_TABLE)
    return NULL;
}

/* A shell's word for a folder's `file`, in a buffer of PATH_MAX bytes. */
static char *quote(char *word, const char *folder, const char *file) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+-";
    char *end = word;
    for (; *folder && end < word + PATH_MAX - 64; *end++ = *folder++)
        if (!strchr(plain, *folder)) *end++ = '\\';
    strcpy(end, file);
    return word;
}

static void explain_misfit(const char *running, const char *structure) {
    char path[PATH_MAX], mpicc[PATH_MAX], prefix[PATH_MAX];
    /* Debian's plain mpicc may be MPICH's. */
    snprintf(path, sizeof path, "%s/mpicc.openmpi", opal_install_dirs.bindir);
    quote(mpicc, opal_install_dirs.bindir, access(path, X_OK) ? "/mpicc" : "/mpicc.openmpi");
    Dl_info self;
    bool is_found = dladdr(&tw_component_version, &self) && realpath(self.dli_fname, path);
    quote(prefix, is_found ? dirname(dirname(dirname(path))) : "DIR", "");
    fprintf(stderr,
            "tagwire: this component was built with the headers of Open MPI %d.%d.%d, and does not fit the "
            "running Open MPI %s%s%s. In tagwire's source, run `make install MPICC=%s PREFIX=%s`; if that Open "
            "MPI has no internal headers, add OMPI_HEADERS=DIR with those of %s.\n",
            OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, OPAL_RELEASE_VERSION, running,
            structure ? ", which has another layout of " : "", structure ? structure : "", mpicc, prefix, running);
}

bool tw_fits(bool explain) {
    /* Such as "Open MPI v5.0.7, package: ...". */
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length, major = 0, minor = 0;
    PMPI_Get_library_version(text, &length);
    text[strcspn(text, ",")] = 0;
    const char *running = text + strcspn(text, "0123456789");
    sscanf(running, "%d.%d", &major, &minor);
    bool is_same_series = major == OPAL_MAJOR_VERSION && minor == OPAL_MINOR_VERSION;
    const char *structure = is_same_series ? misfit() : NULL;
    if (is_same_series && !structure) return true;
    if (explain) explain_misfit(running, structure);
    return false;
}
