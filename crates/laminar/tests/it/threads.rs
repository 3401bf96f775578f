//! Threads follow the cores that the process may use, and rest when there is no work.
#![cfg(target_os = "linux")]

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use crate::command::{Outcome, command};
use crate::fixtures::path;
use crate::served::{CHAT, Served, chat};

/// Has `launcher` run one seeded answer.
fn answer(launcher: &[&str], flags: &[&str]) -> Outcome {
    let mut command = Command::new(launcher[0]);
    command.args(&launcher[1..]).args([env!("CARGO_BIN_EXE_laminar"), "run", &path("llama")]);
    command.args(["-p", "a", "-n", "32", "--seed", "1", "--device", "cpu"]).args(flags);
    Outcome::from(command.output().unwrap()).ok()
}

/// Runs it on one of the cores that this process may use.
fn on_one_core(flags: &[&str]) -> Outcome {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let cores = status.split_once("Cpus_allowed_list:").unwrap().1.trim_start();
    answer(&["taskset", "-c", cores.split(|c: char| !c.is_ascii_digit()).next().unwrap()], flags)
}

#[test]
fn the_default_follows_the_affinity_mask_and_two_engines_with_more_threads_than_cores_still_answer() {
    let alone = on_one_core(&[]);
    assert!(alone.stderr.contains("; 1 thread"), "{}", alone.stderr);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| assert_eq!(on_one_core(&["--threads", "8"]).stdout, alone.stdout));
        }
    });
}

/// The quota is a mock: plain files where the command looks for its cgroup, in mounts that only it sees.
#[test]
#[ignore = "needs two cores and user namespaces"]
fn the_default_follows_a_containers_quota_rounded_down() {
    let script = r#"mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && echo 0::/ > own &&
        mount --bind own /proc/$$/cgroup && touch cgroup.controllers && echo "$0 100000" > cpu.max && exec "$@""#;
    // The two cores may be siblings.
    let two = if laminar_cpu::default_threads() > 1 { "; 2 threads" } else { "; 1 thread" };
    for (quota, words) in [("50000", "; 1 thread"), ("150000", "; 1 thread"), ("200000", two)] {
        let said = answer(&["unshare", "--map-root-user", "--mount", "sh", "-ec", script, quota], &[]).stderr;
        assert!(said.contains(words), "a quota of {quota} µs in 100000: {said}");
    }
}

/// This counts the ticks that the server is charged, which a busy machine does not raise.
#[test]
fn an_idle_server_uses_no_core() {
    let server = Served::spawn(command(&["serve", &path("llama"), "--port", "0", "--threads", "4"]));
    server.post(CHAT, &chat(json!({}))).json();
    let ticks_after = |wait| {
        thread::sleep(wait);
        let stat = fs::read_to_string(format!("/proc/{}/stat", server.child.id())).unwrap();
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    let before = ticks_after(Duration::from_millis(500));
    // A tick is 10 ms, so 3 would be 1% of a core.
    assert!(ticks_after(Duration::from_secs(3)) - before < 3);
}
