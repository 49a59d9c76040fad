besra_test(cli besra_formats)
add_dependencies(cli_test besra_cli)
set_source_files_properties(program.cpp PROPERTIES
                            COMPILE_DEFINITIONS BESRA_PROGRAM="$<TARGET_FILE:besra_cli>")
