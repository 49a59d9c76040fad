besra_library(manager PUBLIC besra_runtime)
