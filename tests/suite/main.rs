//! Tests of the built command. Those marked `ignore` need real tools. `tests/run` installs them and runs all the tests,
//! and the others then use the real sanitizer, Python and torchrun too.

mod batch;
mod cores;
mod device;
mod doctor;
mod explain;
mod formats;
mod gpu;
mod hang;
mod hunt;
mod install;
mod isolate;
mod keeping;
mod launchers;
mod logs;
mod logs_snapshots;
mod nightly;
mod run;
mod run_environment;
mod run_escapes;
mod servers;
mod stalls;
mod stopping;
mod structure;
mod support;
mod survival;
mod ticket;
mod trainer;
mod verdict;
mod watch;
