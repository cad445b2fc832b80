# Finds glslang. Where it does not know cooperative matrices, a release's own SPIR-V is used.
AC_DEFUN([VKINFER_SHADER_TOOLCHAIN], [
AC_ARG_VAR([GLSLANG], [the GLSL compiler])
AC_PATH_PROGS([GLSLANG], [glslang glslangValidator])
AS_IF([test -z "$GLSLANG"], [AC_MSG_ERROR([glslang is required])])

have_matrix_kernels=yes
released_shaders=no
AC_MSG_CHECKING([whether $GLSLANG compiles cooperative matrices])
cat >conftest.comp <<'END'
@%:@version 460
@%:@extension GL_KHR_cooperative_matrix : require
void main() {}
END
AS_IF(["$GLSLANG" --target-env vulkan1.1 -o conftest.spv conftest.comp >&AS_MESSAGE_LOG_FD 2>&1],
      [AC_MSG_RESULT([yes])],
      [test -d "$srcdir/shaders/released"],
      [released_shaders=yes
       AC_MSG_RESULT([no, using the release's compiled shaders])],
      [have_matrix_kernels=no
       AC_MSG_RESULT([no])])

AS_IF([test "$have_matrix_kernels" = yes],
      [AC_DEFINE([HAVE_MATRIX_KERNELS], [1], [The cooperative-matrix kernels are built.])])
AC_SUBST([MATRIX_KERNELS], [$have_matrix_kernels])
AC_SUBST([RELEASED_SHADERS], [$released_shaders])
])
