besra_test(cpu besra_cpu besra_reference)
