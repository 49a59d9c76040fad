besra_library(plan PUBLIC besra_detect)
