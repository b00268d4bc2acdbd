file(GLOB sweep_sources CONFIGURE_DEPENDS *.c)
add_executable(test_sweep ${sweep_sources} ../ufs/store.c)
target_link_libraries(test_sweep warmfs_client tests_support)

# The linker sends warmfs's calls of each function that calls.c names to that file.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS calls.c)
file(READ calls.c calls)
string(REGEX MATCHALL "\n(FALLIBLE|WRAPPED)\\([a-zA-Z0-9_]+" wrapped "${calls}")
list(TRANSFORM wrapped REPLACE ".*\\(" "LINKER:--wrap=")
target_link_options(test_sweep PRIVATE ${wrapped})

warmfs_test(sweep ${PROJECT_SOURCE_DIR}/tests/support/with_servers.py $<TARGET_FILE:test_sweep>)
set_tests_properties(sweep PROPERTIES LABELS concurrent)
