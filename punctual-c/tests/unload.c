// `unload FILE` loads a shared object that has the library in it, uses it, and unloads it. It must stay in place.

#define _GNU_SOURCE

#include <dlfcn.h>
#include <punctual.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    int (*loop_new)(pn_loop **);
    void (*loop_free)(pn_loop *);
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
    if (!library) {
        fprintf(stderr, "it cannot be loaded: %s\n", dlerror());
        return 1;
    }
    void *symbols[] = {dlsym(library, "pn_loop_new"), dlsym(library, "pn_loop_free")};
    memcpy(&loop_new, &symbols[0], sizeof loop_new);
    memcpy(&loop_free, &symbols[1], sizeof loop_free);

    pn_loop *loop;
    if (loop_new(&loop) != 0) return 1;
    loop_free(loop);
    if (dlclose(library) != 0 || !dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD)) {
        fprintf(stderr, "it has been unloaded\n");
        return 1;
    }
    return 0;
}
