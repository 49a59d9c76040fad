besra_library(resolve PUBLIC besra_text PRIVATE besra_heads)
