# Gives the targets rejoin::rejoin, the shared library, and rejoin::static. It is installed in
# <prefix>/share/rejoin/cmake, and finds the rest from there, so the prefix can be moved.
include(CMakeFindDependencyMacro)
find_dependency(Threads)

get_filename_component(_rejoin_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
foreach(_rejoin_kind SHARED STATIC)
  find_library(rejoin_${_rejoin_kind}_LIBRARY
    NAMES "librejoin${CMAKE_${_rejoin_kind}_LIBRARY_SUFFIX}"
    PATHS "${_rejoin_prefix}"
    PATH_SUFFIXES "lib/${CMAKE_LIBRARY_ARCHITECTURE}" lib64 lib
    NO_DEFAULT_PATH)
endforeach()

if(rejoin_SHARED_LIBRARY AND NOT TARGET rejoin::rejoin)
  add_library(rejoin::rejoin SHARED IMPORTED)
  set_target_properties(rejoin::rejoin PROPERTIES
    IMPORTED_LOCATION "${rejoin_SHARED_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${_rejoin_prefix}/include")
endif()
if(rejoin_STATIC_LIBRARY AND NOT TARGET rejoin::static)
  add_library(rejoin::static STATIC IMPORTED)
  set_target_properties(rejoin::static PROPERTIES
    IMPORTED_LOCATION "${rejoin_STATIC_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${_rejoin_prefix}/include"
    INTERFACE_LINK_LIBRARIES "Threads::Threads;${CMAKE_DL_LIBS};m")
endif()
if(NOT rejoin_SHARED_LIBRARY AND NOT rejoin_STATIC_LIBRARY)
  set(rejoin_FOUND FALSE)
  set(rejoin_NOT_FOUND_MESSAGE "librejoin is not in lib or lib64 of ${_rejoin_prefix}; set rejoin_SHARED_LIBRARY to it")
endif()
unset(_rejoin_prefix)
