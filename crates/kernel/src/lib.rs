//! Internal to fusenest: the kernel IR, plans and their verifier.
