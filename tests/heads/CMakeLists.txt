besra_test(heads besra_runtime)
