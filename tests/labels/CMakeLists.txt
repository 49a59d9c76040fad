besra_test(labels besra_runtime)
