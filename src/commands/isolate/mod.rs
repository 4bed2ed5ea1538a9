//! `cutriage isolate`: reruns a failing job with switches on, until the fewest that cure it are known.

pub mod command;
mod failure;
mod isolator;
mod search;
