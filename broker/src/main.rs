//! The `tminus` program: the broker, and the commands that talk to one.

mod cli;

use std::process::ExitCode;

use clap::Parser;
use tminus::admission::memory::MemoryLimit;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The allocator's purge delay. Freed memory is kept for four times as long.
const PURGE_DELAY_MS: std::ffi::c_long = 25;

fn main() -> ExitCode {
    let delay_ms = if MemoryLimit::of_this_process().is_roomy() { PURGE_DELAY_MS } else { 0 };
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, delay_ms);
    match cli::Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => cli::report(&error),
    }
}
