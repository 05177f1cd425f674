//! Internal to fusenest: the reference interpreter.
