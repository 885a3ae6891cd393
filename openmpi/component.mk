# The PML component, for the Open MPI of MPICC. The top Makefile includes this.
#
# Each series has its own folder and version file, so one installation can hold both.

# Asked only by the rules that need an Open MPI, and after those have installed it.
OMPI_VERSION = $(shell $(MPICC) --showme:version 2>&1 | sed -n 's/.*Open MPI \([^ ]*\).*/\1/p')
SERIES = $(if $(filter 5.%,$(OMPI_VERSION)),openmpi5,openmpi)
COMPONENT = $(RELEASE)/$(patsubst %5,%5/,$(filter %5,$(SERIES)))mca_pml_tagwire.so
override OMPI_HEADERS := $(patsubst ~/%,$(HOME)/%,$(OMPI_HEADERS))

# OMPI_HEADERS is an include folder, or a configured source tree. Open MPI 5's mpicc names neither its
# internal headers nor PMIx's. All are system headers, because they don't pass WARNINGS.
MPI_CFLAGS = $(if $(OMPI_HEADERS),$(foreach folder,. openmpi opal/include ompi/include \
	3rd-party/openpmix/include,-isystem "$(OMPI_HEADERS)/$(folder)")) \
	$(patsubst -I%,-isystem %,$(shell $(MPICC) --showme:compile 2>/dev/null)) \
	$(foreach folder,$(shell $(MPICC) --showme:incdirs 2>/dev/null),-isystem $(folder)/openmpi) \
	$(addprefix -idirafter ,$(wildcard /usr/lib/*/pmix2/include))
COMPONENT_CFLAGS = $(CFLAGS) $(WARNINGS) -mcx16 -mprfchw -fPIC -fvisibility=hidden \
	-Icapi/include $(MPI_CFLAGS)

.PHONY: component stage-component stage-open-mpi-5 stand-in-accelerator open-mpi-headers

# Debian's Open MPI is installed only for its own mpicc.
open-mpi-headers: $(if $(filter mpicc.openmpi,$(MPICC)),mpi-packages,build-packages)
	@[ -n "$(OMPI_VERSION)" ] || { echo "MPICC=$(MPICC) is missing, or is not an Open MPI's mpicc. For" \
		"MPICH or Intel MPI, leave it out." >&2; exit 1; }
	@[ -z "$(OMPI_HEADERS)" ] || [ -n "$$(find "$(OMPI_HEADERS)/" -name ompi_config.h 2>/dev/null)" ] || \
		{ echo "OMPI_HEADERS=$(OMPI_HEADERS) does not hold Open MPI's ompi_config.h" >&2; exit 1; }
	@echo '#include "ompi_config.h"' | $(CC) $(MPI_CFLAGS) -M -x c - >/dev/null 2>&1 || { \
		echo "Open MPI $(OMPI_VERSION) ($(MPICC)) has no internal headers. Configure it" \
			"--with-devel-headers, or add OMPI_HEADERS=DIR. For Open MPI 5.0.7 or later," \
			"\`scripts/open-mpi-5-headers DIR\` fills such a folder." >&2; exit 1; }
	@major=$$(echo OPAL_MAJOR_VERSION | $(CC) $(MPI_CFLAGS) -include opal_config.h -E -P -x c - | tail -n 1); \
		[ "$$major" = $(firstword $(subst ., ,$(OMPI_VERSION))) ] || { echo "MPICC=$(MPICC) is Open MPI" \
			"$(OMPI_VERSION)'s, but the headers are Open MPI $$major's; check OMPI_HEADERS" >&2; exit 1; }

# The process has libmpi already, so no path to it is kept. Naming it gives the component its symbols
# where they are private to whoever loaded it, as under Python.
MPI_LIBRARIES = $(addprefix -L,$(shell $(MPICC) --showme:libdirs)) -Wl,--push-state,--no-as-needed \
	$(addprefix -l,$(firstword $(shell $(MPICC) --showme:libs))) -Wl,--pop-state

# It stays loaded, since memory from MPI_Alloc_mem needs its fork handlers after MPI_Finalize too.
component: open-mpi-headers
	$(CARGO) build --locked --release -p tagwire-capi
	mkdir -p "$(dir $(COMPONENT))"
	$(CC) $(COMPONENT_CFLAGS) -shared -o "$(COMPONENT)" openmpi/*.c "$(RELEASE)/libtagwire_capi.a" \
		-Wl,--exclude-libs,ALL -Wl,--gc-sections -Wl,-z,nodelete $(LDFLAGS) -pthread -ldl -lm $(MPI_LIBRARIES)
	echo $(OMPI_VERSION) >"$(RELEASE)/$(SERIES)-version"

define install-component-under
install -D -m 644 -t "$(1)/lib/$(SERIES)" "$(COMPONENT)"
install -D -m 644 -t "$(1)/share/tagwire" "$(RELEASE)/$(SERIES)-version"
endef

stage-component: component
	$(call install-component-under,$(TARGET)/stage)

# For the tests: the component for the Open MPI 5 of scripts/install-mpi, one that does not fit it, and
# an accelerator.
HEADERS_5 := $(TARGET)/open-mpi-5-headers
MISFIT := COMPONENT="$(TARGET)/misfit/lib/openmpi5/mca_pml_tagwire.so" CFLAGS="-D'c_mtl_comm=c_mtl_comm,*added'"

$(HEADERS_5)/.whole:
	scripts/open-mpi-5-headers "$(HEADERS_5)"
	touch "$@"

stage-open-mpi-5: $(HEADERS_5)/.whole
	prefix=$$(scripts/install-mpi openmpi5) && \
	set -- MPICC="$$prefix/bin/mpicc" OMPI_HEADERS="$(HEADERS_5)" && \
	$(MAKE) stage-component stand-in-accelerator "$$@" && $(MAKE) component "$$@" $(MISFIT)

stand-in-accelerator:
	mkdir -p "$(TARGET)/accelerator"
	$(CC) $(COMPONENT_CFLAGS) -iquote openmpi -shared -o "$(TARGET)/accelerator/mca_accelerator_standin.so" \
		tests/mpi/accelerator/stand_in.c
