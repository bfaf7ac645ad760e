# The simulator, as sluice-sim. It serves programs that are built with the same CUDA and NCCL.
enable_language(C CXX)
find_package(CUDAToolkit 12.9 REQUIRED)
find_package(Threads REQUIRED)
set(nccl_roots ${NCCL_HOME} $ENV{NCCL_HOME})
find_path(SLUICE_NCCL_INCLUDE nccl_device.h REQUIRED
          HINTS ${nccl_roots} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
find_library(SLUICE_NCCL_LIBRARY NAMES nccl libnccl.so.2 REQUIRED
             HINTS ${nccl_roots} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)

add_custom_command(
  OUTPUT unsupported_calls.c
  COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/list_calls.sh" "$<TARGET_FILE:CUDA::cudart>"
          "${SLUICE_NCCL_LIBRARY}" > unsupported_calls.c
  DEPENDS list_calls.sh
  VERBATIM)
file(GLOB sources CONFIGURE_DEPENDS */*.c nccl/*.cc)
add_library(sluice_sim_library MODULE ${sources} options.c support.c unsupported_calls.c)
add_executable(sluice-sim launcher.c options.c)

# The launcher finds the library by a path from itself, so both trees have the same shape.
set_target_properties(sluice_sim_library PROPERTIES OUTPUT_NAME sim
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/sluice")
set_target_properties(sluice-sim PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
add_dependencies(sluice-sim sluice_sim_library)
foreach(target sluice_sim_library sluice-sim)
  set_target_properties(${target} PROPERTIES C_STANDARD 11 C_EXTENSIONS OFF CXX_STANDARD 17)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_options(${target} PRIVATE -O2 -ffp-contract=off -fvisibility=hidden)
  target_compile_definitions(${target} PRIVATE SIM_INSTALLED)
endforeach()
target_include_directories(sluice_sim_library SYSTEM PRIVATE "${SLUICE_NCCL_INCLUDE}"
                           ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(sluice_sim_library PRIVATE m Threads::Threads)

# Link-time optimization would compare the weak stand-ins' types with the real calls'.
target_compile_options(sluice_sim_library PRIVATE -flto)
target_link_options(sluice_sim_library PRIVATE -O2 -flto=auto)
set_source_files_properties(unsupported_calls.c PROPERTIES COMPILE_OPTIONS -fno-lto)

if(SLUICE_INSTALL)
  install(TARGETS sluice-sim DESTINATION bin)
  install(TARGETS sluice_sim_library DESTINATION lib/sluice)
endif()
