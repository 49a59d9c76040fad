besra_test(runtime besra_runtime)
