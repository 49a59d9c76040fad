besra_library(c_api PUBLIC besra_manager besra_track besra_video)
