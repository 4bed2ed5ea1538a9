//! How many ranks a launcher's options ask for, and on which machines.

use super::options::LauncherOptions;
use super::recognised::{LauncherSize, Recognised};
use crate::knowledge::{Launcher, NodeReach};
use crate::os;
use std::collections::BTreeSet;

/// Notes in `found` where the ranks will run, and returns their number if the options give it.
pub fn read(launcher: &Launcher, options: &LauncherOptions, found: &mut Recognised) -> Option<u32> {
    let meanings = &launcher.meanings;
    let ranks = if options.has(&meanings.ranks) {
        options.number(&meanings.ranks)
    } else {
        launcher.default_ranks
    };
    let mut nodes = options.number(&meanings.nodes);
    found.sizes.push(LauncherSize {
        launcher_hook: launcher.hook,
        ranks,
        ranks_per_node: options.number(&meanings.ranks_per_node),
        nodes,
        cpus_per_rank: options.number(&meanings.cpus_per_rank),
    });
    found.spans_nodes |= options.has(&meanings.remote);
    found.other_environment |= options.has(&meanings.environment);
    match launcher.reach {
        NodeReach::ThisNode => found.several_nodes |= nodes.is_some_and(|nodes| nodes > 1),
        NodeReach::ListedHosts => {
            note_hosts(&listed_hosts(launcher, options), found);
            if nodes.is_none() && !found.several_nodes {
                nodes = Some(1);
            }
        }
        NodeReach::Allocation => {
            let several = nodes.map_or_else(allocation_has_several_nodes, |nodes| nodes > 1);
            found.several_nodes |= several && ranks != Some(1);
            found.spans_nodes = true;
        }
    }
    if ranks.is_some() {
        return ranks;
    }
    let on_each = options.number(&meanings.ranks_per_node)?;
    Some(on_each.saturating_mul(nodes?))
}

fn allocation_has_several_nodes() -> bool {
    os::variable("SLURM_JOB_NUM_NODES").is_some_and(|nodes| nodes != "1")
}

/// The names in lists such as `a:2,b:2`, and in lines such as `a slots=2`.
fn listed_hosts(launcher: &Launcher, options: &LauncherOptions) -> BTreeSet<String> {
    let mut entries = options
        .value(&launcher.meanings.hosts)
        .unwrap_or_default()
        .replace(',', "\n");
    let file = options.value(&launcher.meanings.host_file);
    if let Some(file) = file.or(launcher.default_host_file.as_deref()) {
        entries.push('\n');
        entries += &std::fs::read_to_string(file).unwrap_or_default();
    }
    let mut hosts = BTreeSet::new();
    for entry in entries.lines() {
        let host = entry.trim().split([':', ' ', '\t', '#']).next();
        let host = host.unwrap_or_default();
        if !host.is_empty() {
            hosts.insert(host.to_owned());
        }
    }
    hosts
}

fn note_hosts(hosts: &BTreeSet<String>, found: &mut Recognised) {
    let here = os::host_name();
    let local_names = ["localhost", "127.0.0.1", here.as_str()];
    let any_remote = hosts
        .iter()
        .any(|host| !local_names.contains(&host.as_str()));
    if hosts.is_empty() {
        found.several_nodes |= allocation_has_several_nodes();
    } else {
        found.several_nodes |= any_remote && hosts.len() > 1;
    }
    found.spans_nodes |= any_remote || os::variable("SLURM_JOB_ID").is_some();
}
