besra_library(c_api PUBLIC besra_manager)
