add_library(besra_fuzz_targets STATIC targets/models.cpp targets/requests.cpp targets/targets.cpp)
target_link_libraries(besra_fuzz_targets PUBLIC besra_commands besra_test_support)
target_precompile_headers(besra_fuzz_targets REUSE_FROM besra_test_support)
target_compile_options(besra_fuzz_targets PRIVATE ${BESRA_TEST_OPTIONS})

besra_test(fuzz besra_fuzz_targets)

# Only Clang has libFuzzer, so scripts/fuzz builds this.
add_executable(besra_fuzz EXCLUDE_FROM_ALL targets/libfuzzer.cpp targets/mutator.cpp)
target_link_libraries(besra_fuzz PRIVATE besra_fuzz_targets besra_schemas)
target_link_options(besra_fuzz PRIVATE -fsanitize=fuzzer)
