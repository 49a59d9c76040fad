besra_test(engine besra_runtime)
