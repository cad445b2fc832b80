#include "tests/faults/rig.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>

struct control *control_new(void) {
    char self[PATH_MAX];
    char daemon[PATH_MAX];

    cr_assert_not_null(realpath("/proc/self/exe", self));
    snprintf(daemon, sizeof daemon, "%s/vkinferd", dirname(self));
    setenv("VKINFERD", daemon, true);
    setenv(CONTROL_VARIABLE, temporary("control"), true);
    write_file(temporary("control"), &(struct control){0}, sizeof(struct control));

    AUTO_CLOSE int fd = open(temporary("control"), O_RDWR | O_CLOEXEC);
    struct control *control =
        mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    cr_assert_neq(control, MAP_FAILED);
    return control;
}

void control_arm(struct control *control, enum fault fault, int64_t n, bool persists) {
    control->injected = 0;
    control->countdown = n;
    control->persists = persists;
    control->fault = fault;
}

bool control_disarm(struct control *control) {
    control->fault = FAULT_NONE;
    return control->injected > 0;
}
