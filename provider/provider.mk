# The libfabric provider. The top Makefile includes this. Building it takes no libfabric and no MPI.

# `make test` has built one for its tests, as it has the program.
PROVIDER := $(if $(TESTED_PROGRAM),$(TARGET)/debug/deps,$(RELEASE))/libtagwire_fi.so
TEST_PACKAGES += libfabric-bin libfabric-dev

.PHONY: provider install-provider check-provider-c other-mpis test-provider-rdma fabtests

all: provider

provider: build-packages
	$(if $(TESTED_PROGRAM),$(RUST_TESTS) --test provider --no-run,\
		$(CARGO) build --locked --release -p tagwire-provider)

check-c: check-provider-c

check-provider-c: test-packages
	$(LIMITED) $(CC) $(CFLAGS) $(WARNINGS) -fsyntax-only provider/tests/rules/*.c

# Tests install them too, but here the downloads overlap with other work.
build-mpi-tests: other-mpis

other-mpis: test-packages
	for mpi in mpich intel; do $(LIMITED) scripts/install-mpi $$mpi || exit; done

test-provider-rdma: build-mpi-tests
	$(MPI_TESTS) --test provider -- --ignored --exact on_the_mlx5_mock on_soft_roce

fabtests: provider
	@scripts/install-packages iproute2 xz-utils
	$(call install-provider-under,$(TARGET)/fabtests)
	$(LIMITED) provider/tests/fabtests "$(TARGET)/fabtests"

define install-provider-under
install -D -m 755 "$(PROVIDER)" "$(1)/lib/libfabric/libtagwire-fi.so"
endef

install-provider: provider
	$(call install-provider-under,$(DESTDIR)$(PREFIX))
