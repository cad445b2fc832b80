#include "options.h"

#include <getopt.h>
#include <stdio.h>

#define SYSTEM_SOCKET "/run/vkinfer/socket"
#define SYSTEM_STATE "/var/lib/vkinfer"
#define SYSTEM_CONFIG SYSCONFDIR "/vkinfer/vkinferd.conf"

static const char usage[] =
    "Usage: vkinferd [OPTION]...\n"
    "Runs ONNX models on one GPU for the programs on this machine.\n"
    "\n"
    "  --socket PATH        listen here (default: $XDG_RUNTIME_DIR/vkinfer/socket,\n"
    "                       else " SYSTEM_SOCKET ")\n"
    "  --state-dir DIR      keep stored models, tuning results and pipelines here\n"
    "                       (default: ~/.local/state/vkinfer)\n"
    "  --config FILE        read settings here (default: ~/.config/vkinfer/vkinferd.conf,\n"
    "                       else " SYSTEM_CONFIG ")\n"
    "  --device N|NAME|UUID run on this device; `vkinfer devices` lists them\n"
    "  --tune EFFORT        tune in the background: off, wide or heavy\n"
    "                       (default: wide, or off on a software device)\n"
    "  --exit-idle SECONDS  exit after this long with no client and no tuning\n"
    "  --log-level LEVEL    error, warning, info or debug\n"
    "  --help, --version\n";

enum flag {
    FLAG_SOCKET,
    FLAG_STATE_DIR,
    FLAG_DEVICE,
    FLAG_TUNE,
    FLAG_EXIT_IDLE,
    FLAG_LOG_LEVEL,
    FLAG_CONFIG, /* this and the later ones stand for no key */
    FLAG_HELP,
    FLAG_VERSION,
    FLAGS
};

static const struct option flags[FLAGS + 1] = {
    [FLAG_SOCKET] = {"socket", required_argument},
    [FLAG_STATE_DIR] = {"state-dir", required_argument},
    [FLAG_DEVICE] = {"device", required_argument},
    [FLAG_TUNE] = {"tune", required_argument},
    [FLAG_EXIT_IDLE] = {"exit-idle", required_argument},
    [FLAG_LOG_LEVEL] = {"log-level", required_argument},
    [FLAG_CONFIG] = {"config", required_argument},
    [FLAG_HELP] = {"help", no_argument},
    [FLAG_VERSION] = {"version", no_argument},
};

static const struct {
    const char *section, *name;
} keys[FLAG_CONFIG] = {
    [FLAG_SOCKET] = {"daemon", "socket"},
    [FLAG_STATE_DIR] = {"daemon", "state_dir"},
    [FLAG_DEVICE] = {"gpu", "device"},
    [FLAG_TUNE] = {"tuning", "effort"},
    [FLAG_EXIT_IDLE] = {"daemon", "exit_idle_seconds"},
    [FLAG_LOG_LEVEL] = {"daemon", "log_level"},
};

static int parse(int argc, char **argv, const char *values[FLAGS], struct error *err) {
    int index;
    int result;

    optind = 0; /* a reload reads them again */
    while ((result = getopt_long(argc, argv, ":h", flags, &index)) != -1) {
        if (result == ':')
            return error_set(err, ERROR_INVALID_ARGUMENT, "%s needs a value", argv[optind - 1]);
        if (result == '?' && optopt)
            return error_set(err, ERROR_INVALID_ARGUMENT, "unknown option -%c", optopt);
        if (result == '?')
            return error_set(err, ERROR_INVALID_ARGUMENT, "unknown option %s", argv[optind - 1]);
        values[result == 'h' ? FLAG_HELP : index] = optarg ? optarg : "";
    }
    if (optind < argc)
        return error_set(err, ERROR_INVALID_ARGUMENT, "unexpected argument '%s'", argv[optind]);
    return 0;
}

/* `tail` under the XDG directory, or under `in_home`, which may be NULL; else `fallback`. A
 * variable that is not an absolute path counts as unset. NULL when memory runs out. */
static const char *user_path(struct arena *memory, const char *variable, const char *in_home,
                             const char *tail, const char *fallback) {
    const char *base = getenv(variable);
    const char *home = getenv("HOME");

    if (base && *base == '/')
        return arena_printf(memory, "%s/%s", base, tail);
    if (in_home && home && *home == '/')
        return arena_printf(memory, "%s/%s/%s", home, in_home, tail);
    return fallback;
}

static int read_default_file(struct settings *settings, struct error *err) {
    const char *paths[] = {
        user_path(settings->memory, "XDG_CONFIG_HOME", ".config", "vkinfer/vkinferd.conf",
                  SYSTEM_CONFIG),
        SYSTEM_CONFIG,
    };

    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        if (!paths[i])
            return error_no_memory(err);
        if (access(paths[i], F_OK) == 0)
            return settings_read(settings, paths[i], err);
    }
    return 0;
}

static int set_default_paths(struct settings *settings, struct error *err) {
    struct arena *memory = settings->memory;

    if (!settings->socket)
        settings->socket =
            user_path(memory, "XDG_RUNTIME_DIR", NULL, "vkinfer/socket", SYSTEM_SOCKET);
    if (!settings->engine.state_directory)
        settings->engine.state_directory =
            user_path(memory, "XDG_STATE_HOME", ".local/state", "vkinfer", SYSTEM_STATE);
    return settings->socket && settings->engine.state_directory ? 0 : error_no_memory(err);
}

enum options_outcome options_apply(int argc, char **argv, struct settings *settings,
                                   struct error *err) {
    const char *values[FLAGS] = {0};

    if (parse(argc, argv, values, err) < 0)
        return OPTIONS_BAD_USAGE;
    if (values[FLAG_HELP] || values[FLAG_VERSION]) {
        fputs(values[FLAG_HELP] ? usage : "vkinferd " PACKAGE_VERSION "\n", stdout);
        return OPTIONS_DONE;
    }

    const char *file = values[FLAG_CONFIG];
    if ((file ? settings_read(settings, file, err) : read_default_file(settings, err)) < 0)
        return OPTIONS_FAILED;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (values[i] &&
            settings_set(settings, keys[i].section, keys[i].name, values[i], err) < 0) {
            error_prefix(err, "--%s", flags[i].name);
            return err->code == ERROR_NO_MEMORY ? OPTIONS_FAILED : OPTIONS_BAD_USAGE;
        }
    }
    return set_default_paths(settings, err) < 0 ? OPTIONS_FAILED : OPTIONS_RUN;
}
