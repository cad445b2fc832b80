#include "session.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "print.h"

#define DAEMON_NAME "vkinferd"
#define PRIVATE_IDLE_SECONDS "300"

enum {
    START_TIMEOUT_MS = 30000,
    RETRY_US = 2000,
    /* A daemon that finds another in its place exits at once; the other may be about to leave. */
    RESPAWN_US = 100000,
};

static const char *variable(const char *name) {
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static int private_folder(char **ret, vki_error *err) {
    const char *base = variable("XDG_RUNTIME_DIR") ?: variable("XDG_STATE_HOME");
    const char *home = variable("HOME");

    if (!base && !home)
        return fail(err, VKI_ERROR_NO_DAEMON, "neither XDG_RUNTIME_DIR nor HOME is set");
    if (asprintf(ret, "%s%s/vkinfer", base ?: home, base ? "" : "/.local/state") < 0) {
        *ret = NULL;
        return fail_no_memory(err);
    }
    return make_directories(*ret, S_IRWXU, err) == 0 ? 0 : fail_within(err, "%s", *ret);
}

/* The daemon outlives this process, so it must hold none of its terminal, pipes or signal mask. */
static int spawn_detached(char *const *arguments, const char *log, pid_t *ret) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;

    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&actions);
    int result = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0)
        ?: posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log,
                                            O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, S_IRUSR | S_IWUSR)
        ?: posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO)
        ?: posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1)
        ?: posix_spawnp(ret, arguments[0], &actions, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return result;
}

static int start_daemon(struct session *session, const char *folder, char *socket, pid_t *ret,
                        vki_error *err) {
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    AUTO_FREE char *beside = self ? path_join(dirname(self), DAEMON_NAME, "") : NULL;
    char *program = beside && access(beside, X_OK) == 0 ? beside : DAEMON_NAME;
    char *arguments[] = {program, "--socket", socket, "--exit-idle", PRIVATE_IDLE_SECONDS, NULL};

    if (!session->daemon_log)
        session->daemon_log = path_join(folder, "log", "");
    if (!session->daemon_log)
        return fail_no_memory(err);
    errno = spawn_detached(arguments, session->daemon_log, ret);
    return errno == 0 ? 0 : fail(err, VKI_ERROR_NO_DAEMON, "cannot run %s: %m", program);
}

static bool is_absence(vki_status status) {
    return status == VKI_ERROR_NO_DAEMON || status == VKI_ERROR_DISCONNECTED;
}

static int connect_privately(struct session *session, vki_error *err) {
    AUTO_FREE char *folder = NULL;
    double deadline = now_ms() + START_TIMEOUT_MS;
    pid_t daemon = 0;

    if (private_folder(&folder, err) != 0)
        return -1;
    AUTO_FREE char *socket = path_join(folder, "socket", "");
    if (!socket)
        return fail_no_memory(err);

    for (;;) {
        vki_client_options options = {.size = sizeof options, .socket = socket};
        vki_status status = vki_client_connect(&options, &session->client, err);
        int outcome = 0;

        if (!is_absence(status) || now_ms() > deadline)
            return status == VKI_OK ? 0 : -1;
        if (daemon == 0 && start_daemon(session, folder, socket, &daemon, err) != 0)
            return -1;
        if (waitpid(daemon, &outcome, WNOHANG) != 0)
            daemon = 0;
        if (outcome != 0)
            return fail(err, VKI_ERROR_NO_DAEMON, DAEMON_NAME " failed");
        usleep(daemon == 0 ? RESPAWN_US : RETRY_US);
    }
}

int session_connect(struct session *session, vki_error *err) {
    vki_client_options options = {.size = sizeof options, .socket = session->options->socket};
    vki_status status = vki_client_connect(&options, &session->client, err);

    if (status == VKI_OK)
        return 0;
    if (options.socket || variable("VKINFER_SOCKET") ||
        (!is_absence(status) && status != VKI_ERROR_DENIED))
        return -1;
    if (connect_privately(session, err) == 0)
        return 0;
    err->code = VKI_ERROR_NO_DAEMON;
    return fail_within(err, "no daemon answers, and a private one cannot start");
}

bool is_model_file(const char *operand) {
    return strchr(operand, '/') || (access(operand, F_OK) == 0 && !is_folder(operand));
}

int session_open(const struct session *session, vki_precision precision, uint32_t flags,
                 vki_model **ret, vki_error *err) {
    vki_model_options options = {.size = sizeof options, .precision = precision, .flags = flags};
    const char *operand = session->operand;

    if (is_model_file(operand))
        return vki_model_load(session->client, operand, &options, ret, err) == VKI_OK ? 0 : -1;

    vki_status status = vki_model_open(session->client, operand, &options, ret, err);
    if (status == VKI_ERROR_NOT_FOUND || status == VKI_ERROR_INVALID_ARGUMENT)
        return fail(err, VKI_ERROR_NOT_FOUND,
                    "'%s' is neither a file nor a stored model; `vkinfer ls` lists those", operand);
    return status == VKI_OK ? 0 : -1;
}

int session_load(struct session *session, vki_error *err) {
    if (session_open(session, session->options->precision, session->model_flags, &session->model,
                     err) != 0)
        return -1;
    return session_new_job(session, err);
}

int session_new_job(struct session *session, vki_error *err) {
    if (vki_job_new(session->model, &session->job, err) != VKI_OK ||
        vki_job_set_options(session->job, &session->options->job, err) != VKI_OK)
        return -1;
    return 0;
}

void session_print_daemon_log(const struct session *session) {
    CLEANUP(bytes_clear) struct bytes log = {0};
    vki_error ignored;
    char *rest = NULL;

    if (!session->daemon_log || file_read(session->daemon_log, &log, &ignored) != 0)
        return;
    for (char *line = strtok_r((char *)log.data, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest)) {
        print_text(stderr, line);
        fputc('\n', stderr);
    }
}

void session_clear(struct session *session) {
    /* With the connection gone first, the rest needs no messages. */
    vki_client_free(session->client);
    vki_job_free(session->job);
    vki_model_free(session->model);
    free(session->daemon_log);
}
