# Builds on its own against an installed captk, or as part of the library's build.
cmake_minimum_required(VERSION 3.24)
project(captk-caption LANGUAGES C)

if(NOT TARGET captk::captk)
    find_package(captk 0.1 REQUIRED)
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(vips IMPORTED_TARGET vips>=8.12 lcms2)
if(NOT vips_FOUND)
    message(FATAL_ERROR "captk-caption needs libvips and lcms2; install them, or build with -DCAPTK_EXAMPLE=OFF")
endif()

add_executable(captk-caption caption.c)
set_target_properties(captk-caption PROPERTIES C_STANDARD 99)
target_compile_options(captk-caption PRIVATE -Wall -Wextra -Wpedantic)
target_link_libraries(captk-caption PRIVATE captk::captk PkgConfig::vips)
