#include "settings.h"

#include <ctype.h>
#include <string.h>

#include "client/gateway/service.h"
#include "client/support/arguments.h"
#include "client/support/text.h"

#define MIB (UINT64_C(1) << 20)

enum {
    LIMIT_MIB = 1 << 20,
    LIMIT_CONNECTIONS = 16384,
    LIMIT_TIMEOUT_S = 86400,
    LIMIT_TOKEN_BYTES = 4096,
};

enum option_id {
    OPTION_SOCKET = 1,
    OPTION_LISTEN,
    OPTION_TOKEN,
    OPTION_ANONYMOUS,
    OPTION_CERTIFICATE,
    OPTION_KEY,
    OPTION_BODY,
    OPTION_MEMORY,
    OPTION_CONNECTIONS,
    OPTION_TIMEOUT,
};

static const struct option options[] = {
    {"socket", required_argument, NULL, OPTION_SOCKET},
    {"listen", required_argument, NULL, OPTION_LISTEN},
    {"token-file", required_argument, NULL, OPTION_TOKEN},
    {"allow-anonymous", no_argument, NULL, OPTION_ANONYMOUS},
    {"tls-cert", required_argument, NULL, OPTION_CERTIFICATE},
    {"tls-key", required_argument, NULL, OPTION_KEY},
    {"max-body", required_argument, NULL, OPTION_BODY},
    {"max-memory", required_argument, NULL, OPTION_MEMORY},
    {"max-connections", required_argument, NULL, OPTION_CONNECTIONS},
    {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

static const struct settings defaults = {
    .listen = "127.0.0.1:8000",
    .max_body_bytes = 256 * MIB,
    .max_memory_bytes = 2048 * MIB,
    .max_connections = 256,
    .timeout_s = 60,
};

static const char usage[] =
    "Usage: vkinfer-kserve [OPTION]...\n"
    "\n"
    "  --socket PATH         the daemon's socket\n"
    "  --listen HOST:PORT    127.0.0.1:8000; beyond loopback it needs one of the next two\n"
    "  --token-file FILE     the bearer token that clients must give\n"
    "  --allow-anonymous     serve anyone who can connect\n"
    "  --tls-cert FILE  --tls-key FILE\n"
    "  --max-body MIB        of one request; 256\n"
    "  --max-memory MIB      of all requests and responses together; 2048\n"
    "  --max-connections N   256\n"
    "  --timeout SECONDS     to send a request, to run it, and to take the response; 60 each\n"
    "\n"
    "See vkinfer-kserve(8).\n";

static int parse_limit(const char *text, uint32_t most, uint64_t unit, uint64_t *ret,
                       vki_error *err) {
    uint32_t count = 0;

    if (parse_count(text, 1, most, &count, err) != 0)
        return -1;
    *ret = count * unit;
    return 0;
}

/* Without a byte-order mark, or the white space around it. */
static int read_text(const char *path, struct bytes *text, vki_error *err) {
    bytes_clear(text);
    if (file_read(path, text, err) != 0)
        return fail_within(err, "%s", path);

    const char *start = (char *)text->data + byte_order_mark_size(*text);
    start += strspn(start, " \t\r\n");
    text->size -= (size_t)(start - (char *)text->data);
    memmove(text->data, start, text->size);
    while (text->size > 0 && isspace(text->data[text->size - 1]))
        text->size--;
    text->data[text->size] = '\0';
    return 0;
}

static int read_token(const char *path, struct bytes *token, vki_error *err) {
    size_t visible = 0;

    if (read_text(path, token, err) != 0)
        return -1;
    while (isgraph(token->data[visible]))
        visible++;
    if (visible == 0 || visible != token->size || visible > LIMIT_TOKEN_BYTES)
        return fail_file(err, "%s should hold one word of 1 to %d ASCII characters", path,
                         LIMIT_TOKEN_BYTES);
    return 0;
}

static int set_option(void *context, int option, const char *argument, vki_error *err) {
    struct settings *settings = context;

    switch (option) {
    case OPTION_SOCKET:
        settings->socket = argument;
        return 0;
    case OPTION_LISTEN:
        settings->listen = argument;
        return 0;
    case OPTION_ANONYMOUS:
        settings->allow_anonymous = true;
        return 0;
    case OPTION_TOKEN:
        return read_token(argument, &settings->token, err);
    case OPTION_CERTIFICATE:
        return read_text(argument, &settings->certificate, err);
    case OPTION_KEY:
        return read_text(argument, &settings->key, err);
    case OPTION_BODY:
        return parse_limit(argument, LIMIT_MIB, MIB, &settings->max_body_bytes, err);
    case OPTION_MEMORY:
        return parse_limit(argument, LIMIT_MIB, MIB, &settings->max_memory_bytes, err);
    case OPTION_CONNECTIONS:
        return parse_limit(argument, LIMIT_CONNECTIONS, 1, &settings->max_connections, err);
    default:
        return parse_limit(argument, LIMIT_TIMEOUT_S, 1, &settings->timeout_s, err);
    }
}

int settings_parse(int argc, char **argv, struct settings *settings, vki_error *err) {
    *settings = defaults;
    if (service_parse_options(argc, argv, options, usage, set_option, settings, err) != 0)
        return -1;
    if (!settings->certificate.data != !settings->key.data)
        return fail_usage(err, "--tls-cert and --tls-key go together");
    if (settings->token.data && settings->allow_anonymous)
        return fail_usage(err, "--token-file and --allow-anonymous contradict each other");
    return 0;
}

void settings_clear(struct settings *settings) {
    bytes_clear(&settings->token);
    bytes_clear(&settings->certificate);
    bytes_clear(&settings->key);
}
