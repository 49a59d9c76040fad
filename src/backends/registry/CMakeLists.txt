besra_library(registry PUBLIC besra_plan PRIVATE besra_reference_backend besra_cpu ${CMAKE_DL_LIBS})
