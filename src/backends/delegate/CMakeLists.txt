besra_library(delegate PUBLIC besra_plan PRIVATE besra_cpu besra_export besra_formats besra_heads
              besra_lower besra_passes)
