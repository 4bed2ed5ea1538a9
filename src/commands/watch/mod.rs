//! `cutriage watch`: the prefix that stays in a production script.

pub mod command;
mod folder;
mod lease;
mod pruning;
