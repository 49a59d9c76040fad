besra_library(formats RECURSE PUBLIC besra_detect)
