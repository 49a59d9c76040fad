besra_test(engine besra_runtime besra_export)
