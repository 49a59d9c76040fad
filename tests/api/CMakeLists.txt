# Links the shared library, so it also checks what that exports.
besra_test(api besra::besra)
