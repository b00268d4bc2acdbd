# CPack runs this on the files that it is about to pack, for what Debian's policy asks of them.
set(usr ${CPACK_TEMPORARY_DIRECTORY}/usr)

file(GLOB_RECURSE pages ${usr}/share/man/*)
if(pages)
    execute_process(COMMAND gzip --best --no-name ${pages} COMMAND_ERROR_IS_FATAL ANY)
endif()

# Every Debian system has the licence's text already.
file(REMOVE ${usr}/share/doc/warmfs/LICENSE)
file(COPY ${CMAKE_CURRENT_LIST_DIR}/copyright DESTINATION ${usr}/share/doc/warmfs)
file(MAKE_DIRECTORY ${usr}/share/lintian/overrides)
file(COPY_FILE ${CMAKE_CURRENT_LIST_DIR}/lintian-overrides ${usr}/share/lintian/overrides/warmfs)

# The modes must not depend on the builder's umask.
execute_process(COMMAND chmod -R u+w,go=u-w ${CPACK_TEMPORARY_DIRECTORY} COMMAND_ERROR_IS_FATAL ANY)
