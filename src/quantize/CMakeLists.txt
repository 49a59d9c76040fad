besra_library(quantize PUBLIC besra_plan PRIVATE besra_heads besra_lower besra_passes)
