# The libfabric provider. The top Makefile includes this. Building it takes no libfabric and no MPI.

# `make test` has built one for its tests, as it has the program.
PROVIDER := $(if $(TESTED_PROGRAM),$(TARGET)/debug/deps,$(RELEASE))/libtagwire_fi.so
TEST_PACKAGES += libfabric-bin libfabric-dev

.PHONY: provider install-provider

all: provider

provider: build-packages
	$(if $(TESTED_PROGRAM),$(RUST_TESTS) --test provider --no-run,\
		$(CARGO) build --locked --release -p tagwire-provider)

define install-provider-under
install -D -m 755 "$(PROVIDER)" "$(1)/lib/libfabric/libtagwire-fi.so"
endef

install-provider: provider
	$(call install-provider-under,$(DESTDIR)$(PREFIX))
