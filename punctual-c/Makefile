# make install PREFIX=DIR builds the C and C++ interface, and installs it. DESTDIR is heeded too.

PREFIX ?= /usr/local
CARGO ?= cargo
OBJCOPY ?= objcopy
# Cargo's, such as dev.
PROFILE ?= release

# Not every shell expands the ~ in PREFIX=~/x. A relative path starts where make was called, before its -C.
expanded := $(if $(filter ~/%,$(firstword $(PREFIX))),$(HOME)$(subst @~,,@$(PREFIX)),$(PREFIX))
prefix := $(if $(filter /%,$(firstword $(expanded))),$(expanded),$(or $(PWD),$(CURDIR))/$(expanded))
root := $(DESTDIR)$(prefix)
built := $(or $(CARGO_TARGET_DIR),../target)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

# build.rs gives the shared library this name too.
ifeq ($(shell uname -s),Darwin)
extension := dylib
shared := libpunctual.0.dylib
system_libraries := -lpthread -lm -liconv
else
extension := so
shared := libpunctual.so.0
system_libraries := -lpthread -lm -ldl
endif

# Outside /usr, the loader would not find the library by itself.
comma := ,
rpath := $(if $(filter /usr,$(prefix)),,-Wl$(comma)-rpath$(comma)$${libdir})
nothing :=
space := $(nothing) $(nothing)
fill_in = sed -e 's|@VERSION@|$(version)|' -e 's|@SHARED@|$(shared)|' -e 's|@RPATH@|$(rpath)|' \
	-e 's|@SYSTEM_LIBRARIES@|$(system_libraries)|'

.PHONY: all install

# The static library is made one object whose only global symbols are ours. So it can be linked beside another
# that has Rust's standard library in it.
all:
	$(CARGO) build --profile $(PROFILE) -p punctual-c
	rm -f "$(built)/libpunctual_installed.a"
ifeq ($(extension),dylib)
	$(LD) -r -exported_symbol '_pn_*' -all_load "$(built)/libpunctual_c.a" -o "$(built)/punctual.o"
else
	$(LD) -r --gc-sections --force-group-allocation -o "$(built)/punctual.o" \
		$$(sed -n 's/^[a-z].*[ *]\(pn_[a-z_]*\)(.*/-u \1/p' include/punctual.h) \
		"$(built)/libpunctual_c.a"
	$(OBJCOPY) --wildcard --keep-global-symbol='pn_*' -R .llvmbc -R .llvmcmd --strip-debug "$(built)/punctual.o"
endif
	$(AR) rcs "$(built)/libpunctual_installed.a" "$(built)/punctual.o"

install: all
	install -d "$(root)/include" "$(root)/lib/pkgconfig" "$(root)/lib/cmake/punctual"
	install -m 644 include/punctual.h include/punctual.hpp "$(root)/include"
	install -m 644 "$(built)/libpunctual_installed.a" "$(root)/lib/libpunctual.a"
	install -m 755 "$(built)/libpunctual_c.$(extension)" "$(root)/lib/$(shared)"
	ln -sf $(shared) "$(root)/lib/libpunctual.$(extension)"
	{ printf 'prefix=%s\n' "$(subst $(space),\ ,$(prefix))"; $(fill_in) install/punctual.pc.in; } \
		>"$(root)/lib/pkgconfig/punctual.pc"
	$(fill_in) install/punctual-config.cmake.in >"$(root)/lib/cmake/punctual/punctual-config.cmake"
	$(fill_in) install/punctual-config-version.cmake.in >"$(root)/lib/cmake/punctual/punctual-config-version.cmake"
