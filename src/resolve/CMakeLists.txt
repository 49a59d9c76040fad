besra_library(resolve PUBLIC besra_detect PRIVATE besra_heads)
