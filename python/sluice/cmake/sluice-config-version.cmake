# As the package that CMake installs, this serves the same minor version or an earlier patch of it.
file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/../include/sluice/version.h" parts
     REGEX "^#define SL_VERSION_(MAJOR|MINOR|PATCH) [0-9]+$")
string(REGEX MATCHALL "[0-9]+" parts "${parts}")
list(JOIN parts . PACKAGE_VERSION)

if(PACKAGE_VERSION MATCHES "^${PACKAGE_FIND_VERSION_MAJOR}\\.${PACKAGE_FIND_VERSION_MINOR}\\."
   AND PACKAGE_VERSION VERSION_GREATER_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
