besra_library(passes PUBLIC besra_graph PRIVATE besra_reference)
