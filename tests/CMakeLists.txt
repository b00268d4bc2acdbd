pkg_check_modules(criterion REQUIRED IMPORTED_TARGET criterion)

# warmfs_tests(FOLDER) builds test_FOLDER of tests/FOLDER/*.c and that folder's library.
function(warmfs_tests folder)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
    if(NOT sources)
        return()
    endif()
    add_executable(test_${folder} ${sources})
    target_link_libraries(test_${folder} warmfs_${folder} PkgConfig::criterion)
    add_test(NAME ${folder} COMMAND test_${folder})
endfunction()

foreach(folder base ufs cache transport worker client fs bench)
    warmfs_tests(${folder})
endforeach()
