besra_test(eval besra_eval)
