/* The three functions that CUPTI calls.
 *
 * It calls them from any thread, with its own locks held. A Python callback would need the GIL there, and deadlock
 * with a thread that holds the GIL and is launching a kernel. These take no lock, and their pipes never block.
 */
#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

/* The parts of CUpti_CallbackData that are read. */
struct call {
    uint32_t site;
    char unread[60];
    uint32_t correlation_id;
};
enum { CALL_EXITS = 1 };

typedef int (*action)(void);

/* Python sets these before CUPTI is given the functions. */
int flagprof_free_pipe = -1;
int flagprof_filled_pipe = -1;
size_t flagprof_buffer_bytes;

/* Python reads the first and writes the second while CUPTI runs. */
_Atomic uint32_t flagprof_last_id;
_Atomic action flagprof_run_once;

/* Take an empty buffer's address from a pipe. Where there is none, CUPTI gets no buffer and drops records. */
void flagprof_request(uint8_t **buffer, size_t *bytes, size_t *most_records) {
    int callers_errno = errno;
    uint8_t *address;
    if (read(flagprof_free_pipe, &address, sizeof address) == sizeof address) {
        *buffer = address;
        *bytes = flagprof_buffer_bytes;
    } else {
        *buffer = NULL;
        *bytes = 0;
        uint64_t nothing[2] = {0, 0};
        write(flagprof_filled_pipe, nothing, sizeof nothing); /* So that the decoder knows of the loss at once. */
    }
    *most_records = 0; /* As many as fit. */
    errno = callers_errno;
}

/* Put a buffer's address and its valid bytes into a pipe. */
void flagprof_complete(void *context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t valid_bytes) {
    int callers_errno = errno;
    uint64_t message[2] = {(uintptr_t)buffer, valid_bytes};
    write(flagprof_filled_pipe, message, sizeof message);
    errno = callers_errno;
}

/* Keep a CUDA call's correlation id. As the call exits, run what Python has asked for, once. */
void flagprof_on_call(void *user_data, int domain, uint32_t callback_id, const struct call *call) {
    flagprof_last_id = call->correlation_id;
    if (call->site == CALL_EXITS) {
        action asked_for = atomic_exchange(&flagprof_run_once, NULL);
        if (asked_for) {
            asked_for();
        }
    }
}
