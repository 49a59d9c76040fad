besra_library(image PUBLIC besra_core)
