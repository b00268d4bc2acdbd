pkg_check_modules(criterion REQUIRED IMPORTED_TARGET criterion)

set(support ${CMAKE_CURRENT_SOURCE_DIR}/support)
set(e2e ${CMAKE_CURRENT_SOURCE_DIR}/e2e)
set(pytest env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 /usr/bin/python3 -B -m pytest -q)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(tests_support OBJECT ${support_sources})
target_link_libraries(tests_support PUBLIC PkgConfig::criterion m ${CMAKE_DL_LIBS})

# ./check gives ctest 13 slots. One is for the suites that mostly wait for a deadline, in turn, and
# the others share 12. Most of those wait for a third of their time too, so three keep two
# processors busy, or two under a sanitizer.
set(waiting "^e2e_(credentials|freshness|supervisor|web)$")
set(lone "e2e_cluster") # it holds readers' pauses to a limit
set(heavy "rdma_pair|fsbench") # these need both processors
set(long "rdma|guest|soak|dataset|write|ufs|sweep|client") # begun early, so none ends the run alone
set(usual_slots 4)
if(WARMFS_SANITIZE)
    string(APPEND lone "|rdma") # an emulated sanitizer needs a whole processor to keep deadlines
    set(usual_slots 6)
endif()

# warmfs_test(NAME COMMAND...) has ctest run COMMAND, which exits with 77 if it cannot run here.
function(warmfs_test name)
    add_test(NAME ${name} COMMAND ${ARGN})
    if(name MATCHES "${waiting}")
        set(slots PROCESSORS 1 COST 4 RESOURCE_LOCK waiting)
    elseif(name MATCHES "${lone}")
        set(slots PROCESSORS 12 COST 3)
    elseif(name MATCHES "${heavy}")
        set(slots PROCESSORS 8 COST 2)
    elseif(name MATCHES "${long}")
        set(slots PROCESSORS ${usual_slots} COST 1)
    else()
        set(slots PROCESSORS ${usual_slots})
    endif()
    set_tests_properties(${name} PROPERTIES ${slots} SKIP_RETURN_CODE 77 TIMEOUT 1000
        ENVIRONMENT WARMFS_TEST_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endfunction()

# warmfs_folder_test(FOLDER [WRAPPER...]) builds test_FOLDER of tests/FOLDER/*.c and that folder's
# library, and has ctest run it under WRAPPER, less the suites that need RDMA.
function(warmfs_folder_test folder)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
    if(NOT sources)
        return()
    endif()
    add_executable(test_${folder} ${sources})
    target_link_libraries(test_${folder} warmfs_${folder} tests_support)
    warmfs_test(${folder} ${ARGN} $<TARGET_FILE:test_${folder}> --filter "!(rdma*)")
    set_tests_properties(${folder} PROPERTIES LABELS concurrent)
endfunction()

foreach(folder base cache transport worker client fs cli bench library)
    warmfs_folder_test(${folder})
endforeach()
warmfs_folder_test(ufs ${support}/with_servers.py)

add_dependencies(test_library warmfs)
# test_library.py builds it as a user would. This shows it to clang-tidy.
add_library(example_cat OBJECT ../docs/examples/cat.c)
target_link_libraries(example_cat libwarmfs)

set_source_files_properties(client/members_etcd.c PROPERTIES
    COMPILE_DEFINITIONS TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

if(TARGET test_transport)
    add_dependencies(test_transport warmfs) # the crowd's worker
    warmfs_test(transport_rdma ${support}/with-rdma $<TARGET_FILE:test_transport> --jobs 1
        --filter "rdma/*")
    # These add and remove devices, so they never use this machine's own.
    warmfs_test(transport_rdma_guest ${support}/rdma-vm $<TARGET_FILE:test_transport>
        --filter "rdma_guest/*")
    set_tests_properties(transport_rdma transport_rdma_guest PROPERTIES LABELS concurrent)
endif()

# It runs under the shim, which no sanitizer's runtime would let come first.
add_executable(shim_probe shim/probe.c)
target_compile_options(shim_probe PRIVATE -fno-sanitize=all)
target_link_options(shim_probe PRIVATE -fno-sanitize=all)
target_link_libraries(shim_probe Threads::Threads)

# Since pytest takes many seconds to start in a guest, these files share a run.
set(in_pair bench_net_rdma_pair rdma_pair)
set(in_guest arena_rdma write_old_kernel supervisor_guest library_rdma)
list(TRANSFORM in_pair REPLACE ".+" "${e2e}/test_\\0.py")
list(TRANSFORM in_guest REPLACE ".+" "${e2e}/test_\\0.py")
warmfs_test(e2e_rdma_pair ${support}/rdma-vm --pair ${pytest} ${in_pair})
if(NOT WARMFS_SANITIZE) # these are about its kernel, or load the library into Python
    warmfs_test(e2e_guest ${support}/rdma-vm ${pytest} ${in_guest})
endif()

set(wrapper_e2e_rdma ${support}/with-rdma)
set(wrapper_e2e_soak_rdma ${support}/with-rdma)
# This is about the guest's kernel, which an emulated sanitizer would take minutes to reach.
set(kernel_tests "soak_rdma")
set(loaded_into_python "e2e_library") # which has no sanitizer
file(GLOB e2e_files CONFIGURE_DEPENDS e2e/test_*.py)
list(REMOVE_ITEM e2e_files ${in_pair} ${in_guest})
foreach(file ${e2e_files})
    string(REGEX REPLACE ".*/test_(.*)\\.py" "e2e_\\1" name ${file})
    if(WARMFS_SANITIZE AND name MATCHES "${kernel_tests}|${loaded_into_python}")
        continue()
    endif()
    warmfs_test(${name} ${wrapper_${name}} ${pytest} ${file})
    if(NOT name MATCHES "bad_input|dataset")
        set_tests_properties(${name} PROPERTIES LABELS concurrent)
    endif()
endforeach()

# Only `ctest --build-config big` runs this one.
add_test(NAME big CONFIGURATIONS big COMMAND ${pytest} -vv ${e2e}/test_dataset.py)
set_tests_properties(big PROPERTIES TIMEOUT 14400
    ENVIRONMENT "WARMFS_TEST_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};WARMFS_TEST_BIG=true")

add_subdirectory(sweep)
