# mount(8)'s helper is warmfs under another name. The link is relative, so any prefix will do.
file(RELATIVE_PATH program ${CMAKE_INSTALL_FULL_SBINDIR} ${CMAKE_INSTALL_FULL_BINDIR}/warmfs)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/sbin)
file(CREATE_LINK ${program} ${PROJECT_BINARY_DIR}/sbin/mount.warmfs SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/sbin/mount.warmfs TYPE SBIN)

# systemd looks in lib/, whatever the folder of libraries is called.
install(FILES warmfs-worker.service warmfs-mount@.service DESTINATION lib/systemd/system)
