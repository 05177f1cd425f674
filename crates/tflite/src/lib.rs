//! Internal to fusenest: the reader of .tflite and .circle files.
