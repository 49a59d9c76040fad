besra_test(export besra_runtime besra_export)
