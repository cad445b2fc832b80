/* Starting and stopping: settings, the socket, systemd and signals. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include "tests/socket/dense.h"

TestSuite(lifecycle, .fini = daemon_clean_up);

static int bound_socket(const char *name, int type) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);

    snprintf(address.sun_path, sizeof address.sun_path, "%s", temporary(name));
    cr_assert_eq(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    return fd;
}

static void expect_failure(const struct launch *launch, int status, const char *text) {
    cr_assert_eq(daemon_wait(daemon_launch(launch)), status, "%s", daemon_log());
    cr_assert_not_null(strstr(daemon_log(), text), "expected '%s' in:\n%s", text, daemon_log());
}

Test(lifecycle, bad_settings_are_named_with_their_line) {
    static const char *const cases[][2] = {
        {"[pools]\n\nplanes = 3\n", ".conf:3: planes: unknown key in the section [pools]"},
        {"[pools]\nplans = 0\n", ".conf:2: plans: expected a number from 1 to"},
        {"[pools]\nplans = -1\n", "found '-1'"},
        {"plans = 3\n", ".conf:1: plans: this key belongs in the section [pools]"},
        {"[pools]\nplan_bytes = 12 apples\n", "plan_bytes: expected a size"},
        {"[gpu]\nfusion = maybe\n", "fusion: expected yes or no, found 'maybe'"},
        {"[gpu]\nfusion\nbad = 1\n", ".conf:2: expected [section] or key = value"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_failure(&(struct launch){cases[i][0]}, 1, cases[i][1]);
    expect_failure(&(struct launch){.arguments = (const char *[]){"--tune", "hard", NULL}}, 2,
                   "--tune: expected off, wide, heavy or auto, found 'hard'");
    expect_failure(&(struct launch){.arguments = (const char *[]){"--frob", NULL}}, 2, "--frob");
    expect_failure(&(struct launch){"[gpu]\ndevice = no such card\n"}, 1, "no such card");
    cr_assert_neq(access(temporary("socket"), F_OK), 0);
}

Test(lifecycle, settings_as_editors_save_them) {
    daemon_start(
        "\xef\xbb\xbf[Tuning]\r\n# a comment\r\n  hot_jobs = 2\r\n  Effort = HEAVY ; too\r\n");
    AUTO(peer) *peer = peer_connect();

    const Vkip__Status *status = peer_call(peer, REQUEST(STATUS, status, EMPTY), -1)->status;
    cr_assert_eq(status->effort, VKIP__EFFORT__HEAVY);
    cr_assert_eq(status->pid, (uint32_t)daemon_pid());

    const Vkip__DeviceList *list = peer_call(peer, REQUEST(DEVICES, devices, EMPTY), -1)->devices;
    cr_assert_lt(status->device->index, list->n_devices);
    cr_assert(list->devices[status->device->index]->active);
    daemon_stop();
}

Test(lifecycle, a_stale_socket_is_replaced_but_nothing_else) {
    write_file(temporary("socket"), "precious", 8);
    expect_failure(&(struct launch){0}, 1, "is not a socket");
    cr_assert_eq(unlink(temporary("socket")), 0);

    int listening = bound_socket("socket", SOCK_STREAM);
    cr_assert_eq(listen(listening, 1), 0);
    expect_failure(&(struct launch){0}, 1, "another daemon is listening");
    close(listening);

    daemon_start(NULL);
    expect_daemon_to_serve();
    cr_assert_eq(daemon_wait(daemon_launch(&(struct launch){0})), 1);
    expect_daemon_to_serve();
    daemon_stop();
    cr_assert_neq(access(temporary("socket"), F_OK), 0);
}

Test(lifecycle, private_daemons_race_and_exit_when_idle) {
    struct launch launch = {.arguments = (const char *[]){"--exit-idle", "1", NULL}};
    pid_t pids[3];

    for (size_t i = 0; i < COUNT_OF(pids); i++)
        pids[i] = daemon_launch(&launch);
    struct peer *peer = peer_connect();
    pid_t winner = (pid_t)peer_call(peer, REQUEST(STATUS, status, EMPTY), -1)->status->pid;
    for (size_t i = 0; i < COUNT_OF(pids); i++)
        if (pids[i] != winner)
            cr_assert_eq(daemon_wait(pids[i]), 0, "%s", daemon_log());
    expect_daemon_to_serve();

    peer_free(peer);
    cr_assert_eq(daemon_wait(winner), 0, "%s", daemon_log());
    cr_assert_neq(access(temporary("socket"), F_OK), 0);
}

Test(lifecycle, sigterm_lets_open_jobs_finish) {
    enum {
        JOBS = 10
    };
    struct dense run = {1, 2, 3};

    daemon_start(NULL);
    AUTO(peer) *peer = peer_connect();
    uint64_t model = dense_load(peer, 1);
    for (int i = 0; i < JOBS; i++)
        peer_queue(peer, dense_request(peer, model, run), NULL, 0);
    /* Its answer shows that the jobs before it were read; they still have to compile. */
    uint64_t marker = peer_queue(peer, release_request(peer, model), NULL, 0);

    for (int i = 0; i <= JOBS; i++) {
        const Vkip__Reply *reply = peer_receive(peer);
        expect_success(reply);
        if (reply->id == marker)
            kill(daemon_pid(), SIGTERM);
        else
            dense_expect_reply(peer, reply, run);
    }
    cr_assert_null(peer_receive(peer));
    daemon_stop();
}

static int activation_socket;

static void act_as_systemd(void) {
    char pid[16];

    dup2(fcntl(activation_socket, F_DUPFD_CLOEXEC, SD_LISTEN_FDS_START + 1), SD_LISTEN_FDS_START);
    snprintf(pid, sizeof pid, "%d", getpid());
    setenv("LISTEN_PID", pid, true);
    setenv("LISTEN_FDS", "1", true);
    setenv("NOTIFY_SOCKET", temporary("notify"), true);
    setenv("WATCHDOG_USEC", "100000", true);
}

static void await_notice(int fd, const char *text) {
    char notice[512] = "";

    while (!strstr(notice, text)) {
        ssize_t got = recv(fd, notice, sizeof notice - 1, MSG_DONTWAIT);
        notice[MAX(got, 0)] = '\0';
        if (got < 0)
            wait_a_little(text);
    }
}

Test(lifecycle, activation_readiness_and_watchdog) {
    AUTO_CLOSE int notify = bound_socket("notify", SOCK_DGRAM);

    activation_socket = bound_socket("socket", SOCK_STREAM);
    cr_assert_eq(listen(activation_socket, 8), 0);
    AUTO(peer) *early = peer_connect_silently();
    peer_queue(early, REQUEST(HELLO, hello, MESSAGE(Hello, hello, .version = 7)), NULL, 0);
    peer_flush(early);
    pid_t pid = daemon_launch(&(struct launch){.before_exec = act_as_systemd});

    await_notice(notify, "READY=1");
    for (int i = 0; i < 3; i++)
        await_notice(notify, "WATCHDOG=1");
    cr_assert_eq(peer_receive(early)->hello->version, PROTOCOL_VERSION);

    kill(pid, SIGTERM);
    await_notice(notify, "STOPPING=1");
    close(TAKE_FD(notify));
    cr_assert_eq(daemon_wait(pid), 0, "%s", daemon_log());
    cr_assert_eq(access(temporary("socket"), F_OK), 0, "the socket is systemd's to remove");
    close(activation_socket);
}
