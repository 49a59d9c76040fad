besra_library(text PUBLIC besra_detect PRIVATE besra_lower)
