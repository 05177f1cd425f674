//! Internal to fusenest: from kernels to machine code.
