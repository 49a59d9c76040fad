besra_test(tokenizer besra_formats)

# What tests/oracles/tokenizer.py calls.
add_executable(tokenizer_probe EXCLUDE_FROM_ALL ../oracles/tokenizer_probe.cpp)
target_link_libraries(tokenizer_probe PRIVATE besra_formats)
set_target_properties(tokenizer_probe PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
