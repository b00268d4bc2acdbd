cmake_minimum_required(VERSION 3.21)
project(warmfs VERSION 0.1.0 LANGUAGES C
    DESCRIPTION "caching filesystem for machine learning data")

option(WARMFS_TESTS "Build the tests" OFF)
option(WARMFS_FUZZ "Build the fuzzers; needs clang" OFF)
option(WARMFS_WERROR "Treat warnings as errors" OFF)
set(WARMFS_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_POSITION_INDEPENDENT_CODE ON) # the folders are parts of libwarmfs too
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON) # for libraries that are not the system's

# Release builds keep symbols and frame pointers for profiling, and assertions because stopping is
# better than a wrong byte.
set(CMAKE_C_FLAGS_RELEASE "-O2")
add_compile_options(-g -fno-omit-frame-pointer -fstack-protector-strong -fno-semantic-interposition
    -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla
    -Wno-unused-parameter -Wno-missing-field-initializers -Wno-format-nonliteral
    $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation> $<$<BOOL:${WARMFS_WERROR}>:-Werror>)
# Unless it optimises, gcc does not see that a constant which MIN or MAX has copied is positive.
add_compile_options($<$<AND:$<CONFIG:Debug>,$<C_COMPILER_ID:GNU>>:-Wno-sign-compare>)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 WARMFS_VERSION="${PROJECT_VERSION}")
add_link_options(LINKER:-z,relro,-z,now,--as-needed)
if(NOT WARMFS_SANITIZE)
    # Some compilers define it already. A sanitizer does not see into the functions that it calls.
    string(APPEND CMAKE_C_FLAGS_RELEASE " -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2")
else()
    # A report needs only the line numbers, and the rest is a fifth of the time to compile.
    add_compile_options(-fsanitize=${WARMFS_SANITIZE} -fno-sanitize-recover=all -g1)
    add_link_options(-fsanitize=${WARMFS_SANITIZE})
endif()
if(WARMFS_FUZZ)
    # A stack's depth varies with its place, which would keep a run from being repeated. clang's
    # check of pointers also objects to NULL + 0, which is how an empty array ends.
    add_compile_options(-O1 -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth
        -fno-sanitize=pointer-overflow)
endif()
include_directories(${PROJECT_SOURCE_DIR})

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl>=7.81)
pkg_check_modules(event REQUIRED IMPORTED_TARGET libevent libevent_pthreads)
pkg_check_modules(fuse REQUIRED IMPORTED_TARGET fuse3>=3.10)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(lmdb REQUIRED IMPORTED_TARGET lmdb)
pkg_check_modules(rdma REQUIRED IMPORTED_TARGET librdmacm libibverbs)
pkg_check_modules(xml REQUIRED IMPORTED_TARGET libxml-2.0)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)

# warmfs_folder(NAME USES...) makes the library warmfs_NAME of a folder's sources, less any main.c.
# A folder's tests link only that library, so using a folder that is not named here fails to link.
function(warmfs_folder name)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.c)
    list(FILTER sources EXCLUDE REGEX "/main\\.c$|/client/shim/")
    list(FILTER sources EXCLUDE REGEX "/${name}/library(/[^/]*)?\\.c$") # those are libwarmfs's
    add_library(warmfs_${name} STATIC ${sources})
    target_link_libraries(warmfs_${name} PUBLIC ${ARGN})
    string(TOUPPER ${name} module)
    target_compile_definitions(warmfs_${name} PRIVATE LOG_MODULE=LOG_MODULE_${module})
endfunction()

warmfs_folder(base Threads::Threads PkgConfig::event)
warmfs_folder(ufs warmfs_base PkgConfig::curl PkgConfig::crypto PkgConfig::xml PkgConfig::jansson
    PkgConfig::xxhash)
warmfs_folder(cache warmfs_base PkgConfig::lmdb PkgConfig::xxhash)
warmfs_folder(transport warmfs_base PkgConfig::rdma PkgConfig::crypto)
warmfs_folder(worker warmfs_ufs warmfs_cache warmfs_transport)
warmfs_folder(client warmfs_worker m)
warmfs_folder(fs warmfs_client PkgConfig::fuse PkgConfig::jansson)
warmfs_folder(cli warmfs_fs)
warmfs_folder(bench warmfs_cli warmfs_library m)

# warmfs run finds the shim from its own folder, so an installation can be moved.
include(GNUInstallDirs)
file(RELATIVE_PATH libdir_from_bindir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE cli/run_preload.c
    PROPERTY COMPILE_DEFINITIONS WARMFS_LIBDIR_FROM_BINDIR="${libdir_from_bindir}")

file(GLOB library_sources CONFIGURE_DEPENDS client/library/*.c)
add_library(warmfs_library STATIC ${library_sources} cli/library.c)
target_link_libraries(warmfs_library PUBLIC warmfs_cli)
target_include_directories(warmfs_library INTERFACE client/library)

# It cannot be unloaded, since the thread that watches RDMA devices lasts as long as the process.
set(library_symbols ${PROJECT_SOURCE_DIR}/client/library/symbols.map)
add_library(libwarmfs SHARED $<TARGET_OBJECTS:warmfs_library>)
target_link_libraries(libwarmfs PRIVATE warmfs_cli)
target_include_directories(libwarmfs INTERFACE client/library)
target_link_options(libwarmfs PRIVATE LINKER:--version-script=${library_symbols} LINKER:-z,nodelete)
set_target_properties(libwarmfs PROPERTIES OUTPUT_NAME warmfs SOVERSION 1
    LINK_DEPENDS ${library_symbols} PUBLIC_HEADER client/library/warmfs.h)

# The pkg-config file finds the rest from its own place, so that any prefix will do.
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
    ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(client/library/warmfs.pc.in warmfs.pc @ONLY)
install(TARGETS libwarmfs LIBRARY COMPONENT library PUBLIC_HEADER COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/warmfs.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
    COMPONENT library)

add_executable(warmfs cli/main.c)
target_link_libraries(warmfs warmfs_cli)
add_executable(fsbench bench/main.c)
target_link_libraries(fsbench warmfs_bench)
add_dependencies(fsbench warmfs)
add_subdirectory(client/shim)
add_subdirectory(deploy/systemd)
include(cli/manual.cmake)
install(TARGETS warmfs fsbench)
add_subdirectory(deploy/package)

if(WARMFS_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
if(WARMFS_TESTS OR WARMFS_FUZZ)
    add_subdirectory(tests/fuzz)
endif()
