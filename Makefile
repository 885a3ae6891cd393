# make run                  build, then show latency and bandwidth
# make test                 every check; each one in CHECKS is also a target
# make test-mpi             the MPI tests, with those on Soft-RoCE that make test leaves out
# make test-mpi MPI_TEST_SERIES=5   the same under Open MPI 5, of which make test runs a part
# make stress-seeds         1,000 small simulated jobs on a bad fabric; make test runs 42
# make mpi-seeds            2,000 random MPI programs against ob1; make test runs 200
# make fabtests             libfabric's own tests of the provider
# make test-provider-rdma   MPICH and Intel MPI through the provider, on the mlx5 mock and Soft-RoCE
# make fuzz                 the parsers of packets, rings, addresses and PMI, for FUZZ_SECONDS each; or FUZZ_TARGETS
# make install PREFIX=DIR   the program, the libraries, completions and the manual; honours DESTDIR
# make install MPICC=...    the same for another Open MPI; OMPI_HEADERS=DIR if it has no internal headers
# make install-library ...  the same for libtagwire alone, which needs no Open MPI
# make install-provider ... and for the libfabric provider alone
# make dist                 all of it as a tarball in target/dist, to unpack anywhere
# make stage                the same under target/stage, where the MPI tests look for it
# make check-install        every way of installing, from a fresh clone; make test tries the quick ones
# make hardware-check       the conformance suites and benchmarks on this host's RDMA adapter
# make compare ARGS=...     shared memory against ob1, UCX, MPICH and Intel MPI; without ARGS, the next one too
# make compare-provider ... the libfabric provider against libfabric's own; ARGS=hosts for two hosts
# make sweep ARGS=...       the same for every size up to 16 MiB, with plots under target/
# make compare-udp          udp against ob1 over TCP, between two network namespaces, also through narrow links
# make bench-softroce       RC and UD against UCX, in an emulated guest
# make count-instructions   what a small message costs: on RC and UD, and on shared memory from Rust and MPI
#
# Each installs the Debian or Ubuntu packages that it lacks. The MPI tests are for Debian 12. They and the
# comparisons also need micromamba, and put other MPIs in ~/.cache/tagwire.

PREFIX ?= /usr/local
# Only some shells expand the ~ of PREFIX=~/.local.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
CARGO ?= cargo
CFLAGS ?= -O2
# Debian's plain mpicc may be MPICH's. The build scripts of the MPI tests read this too.
export MPICC ?= mpicc.openmpi
# The checks build once, so what incremental compilation and debuggers need would only slow them.
ifdef CI
export CARGO_INCREMENTAL := 0
export CARGO_PROFILE_DEV_DEBUG := false
endif
# Seconds for each check, with its build.
TIMEOUT ?= 1800
FUZZ_SECONDS ?= 600

BUILD_PACKAGES := gcc libc6-dev
MPI_PACKAGES := libopenmpi-dev openmpi-bin
# The guest runs this host's programs, so only an x86-64 host has a use for it.
GUEST_PACKAGES := $(if $(filter x86_64,$(shell uname -m)),\
	busybox-static cpio iproute2 kmod qemu-system-x86 xz-utils)
TEST_PACKAGES := hpcc libclang-dev libibverbs-dev libjemalloc2 libmpich-dev libpmix-dev \
	librdmacm-dev mpich iproute2 netpipe-openmpi nftables pkg-config python3-mpi4py python3-venv shellcheck valgrind \
	ibverbs-providers $(GUEST_PACKAGES)

QUICK_CHECKS := check-format check-shell check-c
SLOW_CHECKS := check-python check-clippy check-doc
CHECKS := $(QUICK_CHECKS) $(SLOW_CHECKS) test-rust test-silent-peer test-valgrind test-mpi \
	test-open-mpi-5 test-install

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
LINT := $(TARGET)/lint
RELEASE := $(TARGET)/release
# `make test` names the program that it has built for its tests, which saves minutes.
PROGRAM := $(or $(TESTED_PROGRAM),$(RELEASE)/tagwire)
PYTHON := benches/yardstick/compare benches/yardstick/congestion benches/yardstick/cost \
	benches/yardstick/libraries.py benches/yardstick/plot
PYTHON_TESTS := tests/mpi/tests/workloads/objects.py
DIST_DIR ?= $(TARGET)/dist
DIST = $(shell "$(PROGRAM)" --version | tr ' ' -)-$(shell uname -m)-linux
WARNINGS := -Wall -Wextra -Werror
LIMITED := timeout --verbose --kill-after=10 $(TIMEOUT)
VALGRIND := valgrind --quiet --error-exitcode=1 --leak-check=full --show-possibly-lost=no \
	--errors-for-leak-kinds=definite,indirect --fair-sched=yes
RUST_TESTS := $(LIMITED) $(CARGO) test --locked --workspace --exclude tagwire-mpi-tests
MPI_TESTS := $(LIMITED) $(CARGO) test --locked -p tagwire-mpi-tests
# The packages of test-rust, so that its build is used again.
MEMCHECK := TAGWIRE_TRANSPORTS=shm $(LIMITED) $(CARGO) test --locked --workspace \
	--exclude tagwire-mpi-tests --config "target.'cfg(unix)'.runner = '$(VALGRIND)'"

.PHONY: all run test stress-seeds compare sweep compare-udp bench-softroce install stage program
.PHONY: compare-provider peers count-instructions dist check-install hardware-check clean $(CHECKS)
.PHONY: fuzz mpi-seeds completions build-mpi-tests build-packages mpi-packages test-packages
# cargo is parallel already, and apt takes one caller at a time.
.NOTPARALLEL:

all: open-mpi-headers program component completions

run: program
	"$(PROGRAM)" bench latency
	"$(PROGRAM)" bench bw

# The Rust tests spend much of their time waiting, so all other compiling is done beside them.
# So is the test that only waits for a minute.
test: export TESTED_PROGRAM := $(TARGET)/debug/tagwire
test: $(QUICK_CHECKS)
	$(RUST_TESTS) --no-run
	$(MAKE) test-silent-peer >"$(TARGET)/silent-peer.log" 2>&1 & silent=$$!; \
		nice -n 19 $(MAKE) build-mpi-tests $(SLOW_CHECKS) >"$(TARGET)/beside.log" 2>&1 & beside=$$!; \
		$(MAKE) test-rust; status=$$?; \
		wait $$silent || status=1; cat "$(TARGET)/silent-peer.log"; \
		wait $$beside || status=1; cat "$(TARGET)/beside.log"; exit $$status
	$(MAKE) test-valgrind test-mpi test-open-mpi-5 test-install MPI_FILTER='--skip mpi_programs_work_on_soft_roce'

program: build-packages
	$(if $(TESTED_PROGRAM),mkdir -p "$(RELEASE)",$(CARGO) build --locked --release -p tagwire-cli)

completions: program
	for shell in bash zsh fish; do \
		"$(PROGRAM)" completions $$shell >"$(RELEASE)/tagwire.$$shell" || exit; done

define install-under
$(call install-library-under,$(1))
$(call install-provider-under,$(1))
install -D -m 755 "$(PROGRAM)" "$(1)/bin/tagwire"
$(call install-component-under,$(1))
install -D -m 644 "$(RELEASE)/tagwire.bash" "$(1)/share/bash-completion/completions/tagwire"
install -D -m 644 "$(RELEASE)/tagwire.zsh" "$(1)/share/zsh/site-functions/_tagwire"
install -D -m 644 -t "$(1)/share/fish/vendor_completions.d" "$(RELEASE)/tagwire.fish"
install -D -m 644 -t "$(1)/share/doc/tagwire" README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT
install -D -m 644 -t "$(1)/share/doc/tagwire/docs" docs/*.md docs/*.svg
install -D -m 644 -t "$(1)/share/doc/tagwire/examples" examples/*.rs
install -D -m 644 -t "$(1)/share/doc/tagwire/examples/c" examples/c/*.c
endef

install: all
	$(call install-under,$(DESTDIR)$(PREFIX))

stage: all
	$(call install-under,$(TARGET)/stage)

dist: all
	rm -rf "$(DIST_DIR)/$(DIST)"
	$(MAKE) --old-file=all install DESTDIR= PREFIX="$(DIST_DIR)/$(DIST)"
	tar -czf "$(DIST_DIR)/$(DIST).tar.gz" --owner=0 --group=0 -C "$(DIST_DIR)" "$(DIST)"
	rm -r "$(DIST_DIR)/$(DIST)"
	@echo "made $(DIST_DIR)/$(DIST).tar.gz"

check-install: mpi-packages
	@scripts/install-packages git libfabric-bin pkg-config
	$(LIMITED) scripts/check-install

test-install: test-packages all
	$(LIMITED) scripts/check-install --built

# It installs no driver: a host with an adapter has its own, perhaps not the distribution's.
hardware-check: program
	built=$$($(CARGO) test --locked -p tagwire-cli --test hardware --no-run \
		--message-format=json-render-diagnostics) && \
	suites=$$(printf '%s\n' "$$built" | sed -n 's/.*"executable":"\([^"]*hardware-[^"/]*\)".*/\1/p') && \
	scripts/hardware-check "$(PROGRAM)" "$$suites" "$(TARGET)/hardware-check"

check-format: test-packages
	$(LIMITED) $(CARGO) fmt --all --check

check-shell: test-packages
	$(LIMITED) shellcheck .ci/run scripts/* benches/compare-softroce benches/yardstick/hpcc \
		benches/yardstick/lammps tests/mlx5-mock/run provider/tests/pingpong provider/tests/fabtests

check-python: test-packages $(LINT)/bin/mypy
	$(LIMITED) "$(LINT)/bin/ruff" check --no-cache $(PYTHON) $(PYTHON_TESTS)
	$(LIMITED) "$(LINT)/bin/mypy" --strict --scripts-are-modules --cache-dir "$(LINT)/cache" $(PYTHON)

$(LINT)/bin/mypy:
	$(LIMITED) python3 -m venv "$(LINT)"
	$(LIMITED) "$(LINT)/bin/pip" install --quiet ruff==0.17.8 mypy==2.5.0

check-c: test-packages
	$(LIMITED) $(CC) $(COMPONENT_CFLAGS) -fsyntax-only openmpi/*.c tests/mpi/directed/*.c \
		benches/yardstick/*.c
	$(LIMITED) $(CC) $(CFLAGS) $(WARNINGS) -std=gnu11 -D_GNU_SOURCE -fsyntax-only tests/mlx5-mock/*.c

# --all-targets leaves out a test that `cargo test` does.
check-clippy: test-packages
	$(LIMITED) $(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(LIMITED) $(CARGO) clippy --locked --workspace --test hardware -- -D warnings

check-doc: test-packages
	RUSTDOCFLAGS="-D warnings" $(LIMITED) $(CARGO) doc --locked --workspace --no-deps

test-rust: test-packages
	$(RUST_TESTS) --no-fail-fast

test-silent-peer: test-packages
	$(RUST_TESTS) --test failure -- --ignored

test-valgrind: test-packages
	$(MEMCHECK) --lib -- shm::tests shm::direct
	$(MEMCHECK) --test shm --test matching

build-mpi-tests: test-packages stage stage-open-mpi-5
	$(MPI_TESTS) --no-run

test-mpi: build-mpi-tests
	$(MPI_TESTS) --no-fail-fast -- $(MPI_FILTER)

test-open-mpi-5: build-mpi-tests
	MPI_TEST_SERIES=5 $(MPI_TESTS) --test directed -- --skip on_ob1 --skip library:: --skip open_mpi_5:: \
		--skip progress_thread --skip users_own_choice
	MPI_TEST_SERIES=5 MPI_TEST_ROUNDS=60 $(MPI_TESTS) --test comparison --test applications -- \
		with_default_settings buffers_on_tagwire

compare: stage stage-open-mpi-5 peers
	@scripts/install-packages hpcc lammps
	benches/yardstick/compare --component "$(TARGET)/stage/lib/openmpi" $(ARGS)
	$(if $(ARGS),,$(MAKE) --old-file=stage compare-provider)

compare-provider: stage peers
	benches/yardstick/compare --provider "$(TARGET)/stage/lib/libfabric" $(ARGS)

peers:
	@scripts/install-packages iproute2 libmpich-dev mpich python3 python3-venv
	benches/yardstick/compare --install-peers

sweep: stage peers
	@scripts/install-packages gnuplot-nox
	benches/yardstick/compare --component "$(TARGET)/stage/lib/openmpi" --sweep \
		--json "$(TARGET)/sweep.json" $(ARGS)
	benches/yardstick/plot "$(TARGET)/sweep.json" "$(TARGET)"

compare-udp: stage
	@scripts/install-packages iproute2 nftables python3
	benches/yardstick/compare --component "$(TARGET)/stage/lib/openmpi" $(ARGS) hosts
	benches/yardstick/congestion --component "$(TARGET)/stage/lib/openmpi" $(CONGESTION_ARGS)

bench-softroce: program
	@scripts/install-packages $(GUEST_PACKAGES) ibverbs-providers ucx-utils
	benches/compare-softroce "$(PROGRAM)"

count-instructions: component
	@scripts/install-packages iproute2 python3 valgrind
	$(LIMITED) $(CARGO) bench --locked -p tagwire --bench instructions --bench shm_instructions
	$(LIMITED) benches/yardstick/cost --component "$(dir $(COMPONENT))" $(or $(ARGS),tagwire-shm)

mpi-seeds: build-mpi-tests
	$(MPI_TESTS) --test comparison -- --ignored --nocapture many_seeds

stress-seeds: build-packages
	$(LIMITED) $(CARGO) test --locked -p tagwire-cli --test program -- --ignored --nocapture a_thousand_seeds

fuzz: build-packages $(TARGET)/tools/bin/cargo-fuzz
	@scripts/install-packages g++
	PATH="$(TARGET)/tools/bin:$$PATH" scripts/fuzz "$(TARGET)/fuzz" $(FUZZ_SECONDS) $(FUZZ_TARGETS)

$(TARGET)/tools/bin/cargo-fuzz:
	$(LIMITED) $(CARGO) install --locked --debug --root "$(TARGET)/tools" cargo-fuzz@0.13.2

build-packages:
	@scripts/install-packages $(BUILD_PACKAGES)

mpi-packages:
	@scripts/install-packages $(BUILD_PACKAGES) $(MPI_PACKAGES)

test-packages:
	@scripts/install-packages $(BUILD_PACKAGES) $(MPI_PACKAGES) $(TEST_PACKAGES)
	@{ $(CARGO) fmt --version && $(CARGO) clippy --version; } >/dev/null 2>&1 || \
		rustup component add rustfmt clippy

clean:
	$(CARGO) clean

include capi/library.mk
include provider/provider.mk
include openmpi/component.mk
