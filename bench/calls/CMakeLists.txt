add_executable(besra_calls calls.cpp)
target_link_libraries(besra_calls PRIVATE besra::besra)
