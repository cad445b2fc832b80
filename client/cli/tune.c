#include <inttypes.h>

#include "inputs.h"
#include "print.h"
#include "progress.h"

int command_tune(struct session *session, vki_error *err) {
    AUTO(vki_report) *result = NULL;
    vki_tune_options options = {
        .size = sizeof options,
        .effort = session->options->effort,
        .progress = isatty(STDERR_FILENO) ? progress_draw_steps : NULL,
    };

    if (inputs_describe(session, err) != 0)
        return -1;
    double start = now_ms();
    vki_status status = vki_job_tune(session->job, &options, &result, err);
    double seconds = (now_ms() - start) * 1e-3;
    if (options.progress)
        progress_erase_steps();
    if (status != VKI_OK)
        return -1;

    if (session->options->json)
        return print_json(
            stdout, json_with_field(json_from_report(result), "seconds", json_real(seconds)), err);
    printf("%" PRId64 " searches for %" PRId64 " dispatches in %.1f s\n",
           field_integer(result, "searched"), field_integer(result, "dispatches"), seconds);
    printf("time on the device: %.3f ms before, %.3f ms after\n",
           field_real(result, "before_us") * 1e-3, field_real(result, "after_us") * 1e-3);
    return 0;
}
