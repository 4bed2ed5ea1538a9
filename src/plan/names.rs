//! The words by which cutriage calls itself.

/// The hidden command that runs one rank: `cutriage __rank PART exec|python WORDS...`.
pub const RANK_COMMAND: &str = "__rank";
/// With this set to a part's folder, cutriage acts as torchrun's PYTHON_EXEC.
pub const PART_VARIABLE: &str = "CUTRIAGE_PART";
