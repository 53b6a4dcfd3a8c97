/* Calls the callbacks in the library named by its argument as CUPTI would, and prints what it sees. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

/* CUpti_CallbackData, as NVIDIA documents it. */
struct callback_data {
    enum { ENTER, EXIT } site;
    const char *function_name;
    const void *parameters;
    void *return_value;
    const char *symbol_name;
    void *context;
    uint32_t context_id;
    uint64_t *correlation_data;
    uint32_t correlation_id;
};

static int runs;
static int filled[2];

static int finalize(void) { return runs++; }

static void print_filled(const char *when) {
    unsigned long message[2] = {0, 0};
    long bytes = read(filled[0], message, sizeof message);
    printf("%s: %ld bytes, address %lx, valid %lu\n", when, bytes, message[0], message[1]);
}

int main(int count, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW);
    if (!library) {
        puts(dlerror());
        return 1;
    }
    void (*request)(uint8_t **, size_t *, size_t *) = dlsym(library, "flagprof_request");
    void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t) = dlsym(library, "flagprof_complete");
    void (*on_call)(void *, int, uint32_t, const void *) = dlsym(library, "flagprof_on_call");
    uint32_t *last_id = dlsym(library, "flagprof_last_id");
    void **run_once = dlsym(library, "flagprof_run_once");

    int empty[2];
    if (pipe2(empty, O_NONBLOCK) || pipe2(filled, O_NONBLOCK)) {
        return 1;
    }
    *(int *)dlsym(library, "flagprof_free_pipe") = empty[0];
    *(int *)dlsym(library, "flagprof_filled_pipe") = filled[1];
    *(size_t *)dlsym(library, "flagprof_buffer_bytes") = 4096;
    uint64_t addresses[] = {0xffff12340000, 0xffff12341000};
    if (write(empty[1], addresses, sizeof addresses) != sizeof addresses) {
        return 1;
    }

    for (int turn = 0; turn < 3; turn++) {
        uint8_t *buffer = (uint8_t *)1;
        size_t size = 1, most = 1;
        errno = 77;
        request(&buffer, &size, &most);
        printf("request: address %lx, size %zu, most %zu, errno %d\n", (unsigned long)buffer, size, most, errno);
    }
    print_filled("no buffer");
    complete(NULL, 7, (uint8_t *)addresses[1], 4096, 216);
    print_filled("complete");
    print_filled("nothing more");

    *run_once = finalize;
    struct callback_data calls[] = {
        {.site = ENTER, .correlation_id = 4000000000},
        {.site = EXIT, .correlation_id = 4000000000},
        {.site = EXIT, .correlation_id = 5},
    };
    for (int turn = 0; turn < 3; turn++) {
        on_call(NULL, 1, 296, &calls[turn]);
        printf("call: id %u, runs %d\n", *last_id, runs);
    }
    return 0;
}
