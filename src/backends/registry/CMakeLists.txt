besra_library(registry PUBLIC besra_plan besra_formats
              PRIVATE besra_reference_backend besra_cpu besra_delegate besra_heads besra_lower besra_passes)
