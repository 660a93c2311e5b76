# Builds and installs libhuygens:  make -C ext/lib install PREFIX=/usr/local
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
BUILD ?= ../../build/lib-c
CFLAGS ?= -O2 -g

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../../pyproject.toml)
SONAME := libhuygens.so.1
SOURCES := huygens.c ../host/clocks.c ../host/mapping.c ../host/page.c
# Link-time optimisation makes a read one function.
FLAGS := -std=c11 -Wall -Wextra -fwrapv -fno-math-errno -fvisibility=hidden -flto -fno-plt -fPIC -pthread -I..

.PHONY: install

$(BUILD)/$(SONAME): $(SOURCES) huygens.h $(wildcard ../host/*.h)
	mkdir -p $(BUILD)
	$(CC) $(FLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME) -o $@ $(SOURCES) -lm

install: $(BUILD)/$(SONAME)
	install -D -m 644 -t $(DESTDIR)$(LIBDIR) $<
	ln -sf $(SONAME) $(DESTDIR)$(LIBDIR)/libhuygens.so
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/include huygens.h
	install -d $(DESTDIR)$(LIBDIR)/pkgconfig
	sed 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@VERSION@|$(VERSION)|' huygens.pc.in \
		>$(DESTDIR)$(LIBDIR)/pkgconfig/huygens.pc
