# autoconf && PKG_CONFIG_PATH=PREFIX/lib/pkgconfig ./configure && make
AC_INIT([peers], [1])
AC_PROG_CC
AC_SEARCH_LIBS([fi_getinfo], [fabric], [], [AC_MSG_ERROR([libfabric is needed])])

# The extensions are optional: look for the header, then for the object whose calls are wanted.
CPPFLAGS="$CPPFLAGS $(${PKG_CONFIG:-pkg-config} --cflags efa-rs 2>/dev/null)"
AC_CHECK_HEADERS([rdma/fi_efa.h],
  [AC_CHECK_DECLS([FI_EFA_HAVE_AV_OPS], [], [], [[#include <rdma/fi_efa.h>]])],
  [], [[#include <rdma/fabric.h>]])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
