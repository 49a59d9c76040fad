besra_library(track PUBLIC besra_detect)
