# The man pages and the bash completion, which a program writes from the tables of options.
install(FILES docs/examples/warmfs.conf DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    message(STATUS "No man pages or completion: the program that writes them would not run here")
    return()
endif()

add_executable(write_manual docs/manual/main.c docs/manual/man.c docs/manual/completion.c)
target_link_libraries(write_manual warmfs_bench)
set_target_properties(write_manual PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

set(share ${PROJECT_BINARY_DIR}/share)
set(prose ${PROJECT_SOURCE_DIR}/docs/manual)
add_custom_command(OUTPUT ${share}/man/man5/warmfs.conf.5 # the last that it writes
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${share}/man
    COMMAND ${CMAKE_COMMAND} -E make_directory ${share}/man/man1 ${share}/man/man5
        ${share}/man/man8 ${share}/bash-completion/completions
    COMMAND write_manual ${prose} ${share}
    DEPENDS write_manual ${prose}/warmfs.conf.man ${prose}/mount.warmfs.man
    COMMENT "Writing the man pages and the completion")
add_custom_target(manual ALL DEPENDS ${share}/man/man5/warmfs.conf.5)

install(DIRECTORY ${share}/man/ DESTINATION ${CMAKE_INSTALL_MANDIR})
install(DIRECTORY ${share}/bash-completion DESTINATION ${CMAKE_INSTALL_DATADIR})
