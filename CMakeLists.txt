# Gives CMake projects the headers as sluice::sluice, and if asked the simulator. Samples and tests
# are built with ./bazelw.
cmake_minimum_required(VERSION 3.21)

set(header "${CMAKE_CURRENT_LIST_DIR}/include/sluice/version.h")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
file(STRINGS "${header}" version REGEX "^#define SL_VERSION_(MAJOR|MINOR|PATCH) [0-9]+$")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
project(sluice VERSION ${version} LANGUAGES NONE)

add_library(sluice INTERFACE)
add_library(sluice::sluice ALIAS sluice)
target_include_directories(sluice INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")

option(SLUICE_INSTALL "Install Sluice's headers and CMake package" ${PROJECT_IS_TOP_LEVEL})
if(SLUICE_INSTALL)
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(
    sluice-config-version.cmake COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
  install(DIRECTORY include/sluice DESTINATION include)
  install(TARGETS sluice EXPORT sluice INCLUDES DESTINATION include)
  install(EXPORT sluice NAMESPACE sluice:: FILE sluice-config.cmake DESTINATION share/cmake/sluice)
  install(FILES "${PROJECT_BINARY_DIR}/sluice-config-version.cmake" DESTINATION share/cmake/sluice)
endif()

option(SLUICE_SIMULATOR "Build the simulator, sluice-sim" OFF)
if(SLUICE_SIMULATOR)
  add_subdirectory(tests/sim)
endif()
