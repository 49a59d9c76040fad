besra_test(onnx besra_formats besra_lower besra_schemas)
