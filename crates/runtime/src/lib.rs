//! Internal to fusenest: executable memory, arenas and threads.
