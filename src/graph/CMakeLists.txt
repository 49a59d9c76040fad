besra_library(graph PUBLIC besra_core)
