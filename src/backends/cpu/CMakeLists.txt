besra_library(cpu RECURSE PUBLIC besra_plan PRIVATE besra_passes besra_reference)
