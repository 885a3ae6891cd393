# libtagwire, its header and its pkg-config file. The top Makefile includes this.
#
# Both libraries are made from cargo's one static library, which the Open MPI component links too.
# What tagwire.h declares is all that stays global, so neither clashes with another Rust library.

OBJCOPY ?= objcopy
LIBRARY := $(RELEASE)/libtagwire
LIBRARY_VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
# It changes only if a program built against an older tagwire.h would break.
SONAME := libtagwire.so.0
SYSTEM_LIBRARIES := -lpthread -ldl -lm -lrt -lutil
TEST_PACKAGES += g++

.PHONY: library install-library header check-c-library

all: library

# A section group is merged with any other of its name, even once its symbol is local, so the groups
# are dissolved. Unloading the shared library would leave its thread-locals with no destructor.
library: build-packages
	$(CARGO) build --locked --release -p tagwire-capi
	sed -n 's/^[a-z].*[ *]\(tagwire_[a-z_]*\)(.*/\1/p' capi/include/tagwire.h >"$(LIBRARY).symbols"
	$(LD) -r --gc-sections --force-group-allocation --strip-debug -o "$(LIBRARY).o" \
		$$(sed 's/^/--require-defined=/' "$(LIBRARY).symbols") "$(RELEASE)/libtagwire_capi.a"
	$(OBJCOPY) --keep-global-symbols="$(LIBRARY).symbols" -R .llvmbc -R .llvmcmd "$(LIBRARY).o"
	rm -f "$(LIBRARY).a"
	$(AR) rcsD "$(LIBRARY).a" "$(LIBRARY).o"
	$(CC) -shared -o "$(LIBRARY).so" "$(LIBRARY).o" -Wl,-soname,$(SONAME) -Wl,-z,defs,-z,nodelete \
		-Wl,-z,relro,-z,now -Wl,--gc-sections,--as-needed $(LDFLAGS) $(SYSTEM_LIBRARIES)
	sed -e 's/@VERSION@/$(LIBRARY_VERSION)/' -e 's/@SYSTEM_LIBRARIES@/$(SYSTEM_LIBRARIES)/' \
		capi/tagwire.pc.in >"$(RELEASE)/tagwire.pc"

define install-library-under
install -D -m 755 "$(LIBRARY).so" "$(1)/lib/libtagwire.so.$(LIBRARY_VERSION)"
ln -sf libtagwire.so.$(LIBRARY_VERSION) "$(1)/lib/$(SONAME)"
ln -sf $(SONAME) "$(1)/lib/libtagwire.so"
install -D -m 644 -t "$(1)/lib" "$(LIBRARY).a"
install -D -m 644 -t "$(1)/lib/pkgconfig" "$(RELEASE)/tagwire.pc"
install -D -m 644 -t "$(1)/include" capi/include/tagwire.h
endef

install-library: library
	$(call install-library-under,$(DESTDIR)$(PREFIX))

header: build-packages
	UPDATE_HEADER=1 $(CARGO) test --locked -p tagwire-capi --lib header

check-c: check-c-library

check-c-library: test-packages
	$(LIMITED) $(CC) -std=c99 -pedantic $(WARNINGS) -Icapi/include -fsyntax-only \
		examples/c/*.c capi/tests/*.c
