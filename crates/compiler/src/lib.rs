//! Internal to fusenest: from graphs to plans of vectorized kernels.

pub mod prepare;
