besra_library(runtime PUBLIC besra_plan besra_export besra_formats besra_heads besra_lower besra_passes
              besra_quantize besra_reference besra_registry)
