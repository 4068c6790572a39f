//! Starting a server's process, and waiting for it.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{self, Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::server::{Addresses, Options};
use super::timers::Record;
use crate::measure::monotonic;

/// Holds the handover's Unix socket. Dropping this removes it.
pub struct Directory(PathBuf);

impl Directory {
    pub fn create() -> Result<Directory> {
        let path = env::temp_dir().join(format!("punctual-bench-{}", process::id()));
        fs::create_dir(&path)?;
        Ok(Directory(path))
    }

    pub fn socket_path(&self) -> PathBuf {
        self.0.join("handover")
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

pub struct ServerProcess {
    child: Child,
    output: BufReader<ChildStdout>,
}

pub struct Exited {
    /// On the monotonic clock.
    pub at: Duration,
    output: String,
}

impl ServerProcess {
    pub fn start(options: &Options) -> Result<ServerProcess> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["--upgradable", &serde_json::to_string(options)?]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("no output")?);
        Ok(ServerProcess { child, output })
    }

    pub fn wait_until_serving(&mut self) -> Result<Addresses> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "the server did not begin to serve");
        Ok(serde_json::from_str(&line)?)
    }

    pub fn wait_for_exit(mut self) -> Result<Exited> {
        // `wait` closes the server's input, which would stop it. So first read until it closes its output.
        let mut output = String::new();
        self.output.read_to_string(&mut output)?;
        let status = self.child.wait()?;
        ensure!(status.success(), "the server failed: {status}");
        Ok(Exited { at: monotonic(), output })
    }

    pub fn stop(mut self) -> Result<Exited> {
        drop(self.child.stdin.take());
        self.wait_for_exit()
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Exited {
    pub fn record(&self) -> Result<Record> {
        Ok(serde_json::from_str(&self.output)?)
    }
}
