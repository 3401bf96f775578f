//! Threads follow the cores that the process may use, and rest when there is no work.
#![cfg(target_os = "linux")]

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use crate::command::{Outcome, command};
use crate::fixtures::path;
use crate::served::{CHAT, Served, chat};

/// Runs the command on one of the cores that this process may use.
fn on_one_core(flags: &[&str]) -> Outcome {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let cores = status.split_once("Cpus_allowed_list:").unwrap().1.trim_start();
    let core = cores.split(|c: char| !c.is_ascii_digit()).next().unwrap();
    let mut command = Command::new("taskset");
    command.args([
        "-c",
        core,
        env!("CARGO_BIN_EXE_laminar"),
        "run",
        &path("llama"),
        "-p",
        "a",
        "-n",
        "32",
        "--seed",
        "1",
    ]);
    command.args(flags).env("LAMINAR_DEVICE", "cpu").output().unwrap().into()
}

#[test]
fn the_default_follows_the_affinity_mask_and_more_threads_than_cores_still_answer() {
    let alone = on_one_core(&[]).ok();
    assert!(alone.stderr.contains("; 1 thread"), "{}", alone.stderr);
    assert_eq!(on_one_core(&["--threads", "8"]).ok().stdout, alone.stdout);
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
