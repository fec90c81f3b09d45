//! Adopting Weir: setup, doctor, scripting, the library and the service.

#[path = "../support/mod.rs"]
mod support;

mod doctor;
mod scripting;
#[cfg(target_os = "linux")]
mod service;
mod setup;
mod stored;

use std::path::Path;
use std::process::Output;

use support::{Home, SHIM, WEIR};

/// Runs `weir` with the folder of the binaries on `PATH`, as after an install.
fn installed(home: &Home, args: &[&str]) -> Output {
    let rest: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect();
    let path =
        std::env::join_paths([Path::new(SHIM).parent().unwrap().to_owned()].into_iter().chain(rest)).unwrap();
    home.command(WEIR).env("PATH", path).args(args).output().unwrap()
}

fn said(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}
