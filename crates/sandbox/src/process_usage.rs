//! Counts a tree's threads and their memory. A limit of the kernel's covers one process, and a
//! cgroup needs rights that a user seldom has.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use crate::disk_usage::DiskAllowance;

const MAX_PROCESSES: usize = 512;
/// The most threads in all of a tree's processes.
pub(crate) const MAX_THREADS: u64 = 2_048;

/// A limit that a tree went past.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ExceededLimit {
    #[error("its processes together took more than {0} MB of memory")]
    Memory(u32),
    #[error("it started more than {MAX_PROCESSES} processes")]
    Processes,
    #[error("it started more than {MAX_THREADS} threads")]
    Threads,
    #[error("it added more than {0} MB to the disk")]
    Disk(u64),
}

/// Waits until the process tree under `root` is found past a limit.
pub(crate) async fn watch(
    root: u32,
    memory_mb: u32,
    disk: Option<DiskAllowance>,
    interval: Duration,
) -> ExceededLimit {
    loop {
        tokio::time::sleep(interval).await;
        let disk = disk.clone();
        if let Ok(Some(excess)) =
            tokio::task::spawn_blocking(move || excess(root, memory_mb, disk)).await
        {
            return excess;
        }
    }
}

fn excess(root: u32, memory_mb: u32, disk: Option<DiskAllowance>) -> Option<ExceededLimit> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for id in fs::read_dir("/proc")
        .ok()?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
    {
        children
            .entry(parent(id).unwrap_or_default())
            .or_default()
            .push(id);
    }
    // An orphan passes to the first process of its namespace, and so stays in the tree.
    let mut unvisited = vec![root];
    let mut members = Vec::new();
    while let Some(id) = unvisited.pop() {
        members.push(id);
        if let Some(child_ids) = children.remove(&id) {
            unvisited.extend(child_ids);
        }
    }
    if members.len() > MAX_PROCESSES {
        return Some(ExceededLimit::Processes);
    }
    let sum = |file, names: &[&str]| {
        let amounts = members.iter().filter_map(|id| amount(*id, file, names));
        amounts.reduce(u64::saturating_add)
    };
    if sum("status", &["Threads"]) > Some(MAX_THREADS) {
        return Some(ExceededLimit::Threads);
    }
    if takes_more_memory(&members, u64::from(memory_mb) << 10) {
        return Some(ExceededLimit::Memory(memory_mb));
    }
    // A process's count takes in those of the children that it has waited for.
    disk?.excess(|| Some(sum("io", &["write_bytes"])? >> 20))
}

fn takes_more_memory(members: &[u32], limit_kb: u64) -> bool {
    let open_files = HashMap::<_, _>::from_iter(members.iter().flat_map(|id| memory_files(*id)));
    let mut mapped = HashMap::<u64, u64>::new();
    for (file, end_kb) in members.iter().flat_map(|id| shared_mappings(*id)) {
        if !open_files.contains_key(&file) {
            let size = mapped.entry(file).or_default();
            *size = end_kb.max(*size);
        }
    }
    let open_kb: u64 = open_files.values().sum();
    let mapped_kb = mapped.into_values().fold(0, u64::saturating_add);
    // Processes that share a page each count it as resident. Dividing it among them is exact, and
    // slow.
    let resident =
        |id| amount(id, "status", &["RssAnon", "VmSwap"]).zip(amount(id, "status", &["RssShmem"]));
    let divided = |id| {
        let own = amount(id, "smaps_rollup", &["Pss_Anon", "SwapPss"]);
        own.zip(amount(id, "smaps_rollup", &["Pss_Shmem"]))
            .or_else(|| resident(id))
    };
    let is_over = |measure: &dyn Fn(u32) -> Option<(u64, u64)>| {
        let (own_kb, shared_kb) = members
            .iter()
            .filter_map(|id| measure(*id))
            .fold((0, 0), |(own, shared), more| {
                (own + more.0, shared + more.1)
            });
        (own_kb + open_kb).saturating_add(shared_kb.max(mapped_kb)) > limit_kb
    };
    is_over(&resident) && is_over(&divided)
}

/// The identity of each piece of shared memory that a process maps, and how many kilobytes into it
/// the mapping reaches. Its pages stay in memory even when no process has them resident.
fn shared_mappings(id: u32) -> Vec<(u64, u64)> {
    let maps = fs::read(format!("/proc/{id}/maps")).unwrap_or_default();
    let mapping = |line: &str| {
        let [range, _, offset, _, file, name, ..] = *Vec::from_iter(line.split_whitespace()) else {
            return None;
        };
        if name != "/dev/zero" && !name.starts_with("/memfd:") && !name.starts_with("[anon_shmem:")
        {
            return None;
        }
        let (start, end) = range.split_once('-')?;
        let [start, end, offset] =
            [start, end, offset].map(|hex| u64::from_str_radix(hex, 16).ok());
        Some((
            file.parse().ok()?,
            offset?.saturating_add(end? - start?) >> 10,
        ))
    };
    String::from_utf8_lossy(&maps)
        .lines()
        .filter_map(mapping)
        .collect()
}

/// The id of a process's parent. The `stat` line is split from its end, because a process chooses
/// its own name, which may hold brackets and any bytes.
fn parent(id: u32) -> Option<u32> {
    String::from_utf8_lossy(&fs::read(format!("/proc/{id}/stat")).ok()?)
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
}

/// The sum of the lines called `names` in one of a process's `/proc` files, if the file has the
/// first of those lines.
fn amount(id: u32, file: &str, names: &[&str]) -> Option<u64> {
    let text = String::from_utf8_lossy(&fs::read(format!("/proc/{id}/{file}")).ok()?).into_owned();
    let value_of = |name: &&str| {
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    value_of(names.first()?).map(|_| names.iter().filter_map(value_of).sum())
}

/// The identity and the kilobytes of each open file that is only in memory, and so counts toward no
/// process's memory.
#[cfg(unix)]
fn memory_files(id: u32) -> impl Iterator<Item = (u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    fs::read_dir(format!("/proc/{id}/fd"))
        .into_iter()
        .flatten()
        .filter_map(|entry| {
            let link = entry.ok()?.path();
            fs::read_link(&link)
                .ok()
                .filter(|name| name.to_string_lossy().starts_with("/memfd:"))?;
            fs::metadata(link)
                .ok()
                .map(|file| (file.ino(), file.blocks() / 2))
        })
}

#[cfg(not(unix))]
fn memory_files(_: u32) -> impl Iterator<Item = (u64, u64)> {
    std::iter::empty()
}
