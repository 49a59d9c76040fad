besra_library(detect PUBLIC besra_graph besra_image besra_network)
