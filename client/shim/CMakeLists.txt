# It is loaded into any program, so it needs only libc, and never a sanitizer's runtime. Its symbols
# are bound as it loads, since binding one later is not safe in a signal handler.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(shim MODULE ${sources} ${PROJECT_SOURCE_DIR}/base/region_map.c)
set_target_properties(shim PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/warmfs)
target_compile_options(shim PRIVATE -fno-sanitize=all)
target_link_options(shim PRIVATE -fno-sanitize=all LINKER:-z,now,-z,defs,--as-needed)
target_link_libraries(shim Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(warmfs shim)

install(TARGETS shim LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/warmfs)
