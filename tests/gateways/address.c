#include <criterion/criterion.h>
#include <netinet/in.h>
#include <string.h>

#include "client/kserve/address.h"

static const struct bytes text = {(uint8_t *)"text", 4};

Test(kserve_address, loopback_needs_no_decision) {
    static const char *const local[] = {"127.0.0.1:1", "127.9.8.7:1", "[::1]:1"};
    struct address address;
    vki_error err;

    for (size_t i = 0; i < COUNT_OF(local); i++) {
        struct settings settings = {.listen = local[i]};
        cr_expect_eq(address_choose(&settings, &address, &err), 0, "%s", err.text);
        settings.token = text;
        cr_expect(address_choose(&settings, &address, &err) == 0 && !address.exposes_token);
    }
}

Test(kserve_address, any_other_needs_a_token_or_the_flag) {
    static const char *const open[] = {"0.0.0.0:1", "[::]:1", "192.0.2.127:1", "[2001:db8::1]:1"};
    struct address address;
    vki_error err;

    for (size_t i = 0; i < COUNT_OF(open); i++) {
        struct settings settings = {.listen = open[i], .key = text};
        cr_assert_eq(address_choose(&settings, &address, &err), -1, "%s", open[i]);
        cr_expect(strstr(err.text, "--token-file"), "%s", err.text);

        settings.token = text;
        cr_expect(address_choose(&settings, &address, &err) == 0 && !address.exposes_token);
        settings.key = (struct bytes){0};
        cr_expect(address_choose(&settings, &address, &err) == 0 && address.exposes_token);
        settings = (struct settings){.listen = open[i], .allow_anonymous = true};
        cr_expect_eq(address_choose(&settings, &address, &err), 0, "%s", err.text);
    }
}

Test(kserve_address, the_default_is_loopback) {
    CLEANUP(settings_clear) struct settings settings = {0};
    struct address address;
    vki_error err;

    cr_assert_eq(settings_parse(1, (char *[]){"vkinfer-kserve", NULL}, &settings, &err), 0);
    cr_assert_eq(address_choose(&settings, &address, &err), 0);
    cr_expect(!settings.allow_anonymous);
    cr_expect_eq(ntohl(((struct sockaddr_in *)&address.room)->sin_addr.s_addr), INADDR_LOOPBACK);
}
