besra_library(reference PUBLIC besra_graph)
