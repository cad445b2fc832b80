AC_INIT([vkinfer], [0.2.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_SYS_LARGEFILE
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

PKG_CHECK_MODULES([PROTOBUF], [libprotobuf-c])
PKG_CHECK_MODULES([DAEMON], [vulkan libuv libprotobuf-c sqlite3 >= 3.38 libsystemd inih libsodium libxxhash jansson])
PKG_CHECK_MODULES([CLI], [jansson libjpeg libpng libwebp libwebpdemux libexif])
PKG_CHECK_MODULES([FRIGATE], [jansson libsystemd libzmq])
PKG_CHECK_MODULES([KSERVE], [jansson libsystemd libmicrohttpd >= 0.9.71 libsodium zlib])
PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes], [have_criterion=no])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])
AC_CHECK_HEADER([uthash.h], [], [AC_MSG_ERROR([uthash.h is required])])

AC_ARG_VAR([PROTOC_C], [the protobuf-c compiler])
AC_PATH_PROG([PROTOC_C], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c is required])])

VKINFER_SHADER_TOOLCHAIN
VKINFER_PROVIDER

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WERROR_CFLAGS=-Werror])
AC_SUBST([WERROR_CFLAGS])

AC_ARG_ENABLE([sanitizers],
              [AS_HELP_STRING([--enable-sanitizers@<:@=thread|fuzzer@:>@],
                              [build with ASan and UBSan; with TSan instead; or for libFuzzer too])])
AS_CASE([${enable_sanitizers:-no}],
        [no], [sanitizers=],
        [yes], [sanitizers=address,undefined],
        [thread], [sanitizers=thread],
        [fuzzer], [sanitizers=address,undefined,fuzzer-no-link],
        [AC_MSG_ERROR([--enable-sanitizers takes no value, thread or fuzzer])])
AS_IF([test -n "$sanitizers"],
      [SANITIZER_FLAGS="-fsanitize=$sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZER_FLAGS])
AM_CONDITIONAL([LIBFUZZER], [test "$enable_sanitizers" = fuzzer])

AC_CONFIG_FILES([Makefile client/lib/vkinfer.pc])
AC_OUTPUT

AS_IF([test "$have_matrix_kernels" != yes],
      [AC_MSG_WARN([building WITHOUT the cooperative-matrix kernels: fp16 models will not use the
GPU's matrix units. They need glslang 13 or newer, which ./dev fetches, or a release's tarball.])])
