cmake_minimum_required(VERSION 3.16)
project(consumer CXX)

find_package(rejoin 999 QUIET)
if(rejoin_FOUND)
  message(FATAL_ERROR "rejoin ${rejoin_VERSION} passed for 999")
endif()
find_package(rejoin 0.2 REQUIRED)

foreach(linkage rejoin static)
  add_executable(with-${linkage} main.cpp)
  target_compile_features(with-${linkage} PRIVATE cxx_std_11)
  target_link_libraries(with-${linkage} PRIVATE rejoin::${linkage})
endforeach()
