add_executable(detect_c detect.c)
target_link_libraries(detect_c PRIVATE besra::besra)
# Strict C99, which checks the header too.
target_compile_options(detect_c PRIVATE -std=c99 -pedantic-errors -Wall -Wextra)
