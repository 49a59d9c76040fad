besra_library(lower RECURSE PUBLIC besra_network besra_graph PRIVATE besra_reference)
