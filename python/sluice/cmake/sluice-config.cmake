# The package of the wheel, which has the headers beside this directory.
if(NOT TARGET sluice::sluice)
  get_filename_component(_sluice_include "${CMAKE_CURRENT_LIST_DIR}/../include" ABSOLUTE)
  add_library(sluice::sluice INTERFACE IMPORTED)
  set_target_properties(sluice::sluice PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_sluice_include}")
  unset(_sluice_include)
endif()
