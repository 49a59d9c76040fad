besra_library(heads RECURSE PUBLIC besra_detect PRIVATE besra_lower besra_passes besra_reference)
