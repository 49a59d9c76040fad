besra_library(network PUBLIC besra_core)
