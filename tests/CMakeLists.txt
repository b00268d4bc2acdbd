pkg_check_modules(criterion REQUIRED IMPORTED_TARGET criterion)

set(support ${CMAKE_CURRENT_SOURCE_DIR}/support)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(tests_support OBJECT ${support_sources})
target_link_libraries(tests_support PUBLIC PkgConfig::criterion)

# warmfs_tests(FOLDER [WRAPPER...]) builds test_FOLDER of tests/FOLDER/*.c and that folder's
# library, and has ctest run it under WRAPPER.
function(warmfs_tests folder)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
    if(NOT sources)
        return()
    endif()
    add_executable(test_${folder} ${sources})
    target_link_libraries(test_${folder} warmfs_${folder} tests_support)
    add_test(NAME ${folder} COMMAND ${ARGN} $<TARGET_FILE:test_${folder}> --filter "!(rdma*)")
endfunction()

foreach(folder base cache transport worker client fs cli bench)
    warmfs_tests(${folder})
endforeach()
warmfs_tests(ufs ${support}/with_servers.py)
