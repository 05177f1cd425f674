//! Compiles `.tflite` and `.circle` models into fused, bit-exact loop nests.
