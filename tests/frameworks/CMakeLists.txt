besra_test(frameworks besra_runtime)
