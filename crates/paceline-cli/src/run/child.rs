//! Starts the user's program, passes signals on to it and reports how it ended.

use std::io;
use std::process::Command;

/// Runs `command` to its end and returns the exit code that a shell would report.
#[cfg(unix)]
pub fn supervise(command: &mut Command) -> io::Result<u8> {
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::{
        Pid, Signal, WaitId, WaitIdOptions, getpgid, getpgrp, kill_process, waitid,
    };
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    use signal_hook::iterator::SignalsInfo;
    use signal_hook::iterator::exfiltrator::WithOrigin;

    const KILLED_BY_SIGNAL: i32 = 128;

    let mut signals = SignalsInfo::<WithOrigin>::new([SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let mut child = command.spawn()?;
    // Only now, so that under nohup the child has inherited the order to ignore it.
    signals.add_signal(SIGHUP)?;
    // Likewise, so that the child keeps the limit that it was given.
    crate::serve::raise_descriptor_limit();
    let pid = Pid::from_child(&child);
    let handle = signals.handle();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for origin in &mut signals {
                // A terminal sends Ctrl-C and Ctrl-\ to the whole process group.
                let typed = matches!(origin.signal, SIGINT | SIGQUIT) && origin.process.is_none();
                let child_has_it = typed && getpgid(Some(pid)) == Ok(getpgrp());
                if !child_has_it && let Some(signal) = Signal::from_named_raw(origin.signal) {
                    let _ = kill_process(pid, signal);
                }
            }
        });
        // Not reaped yet, so its id cannot pass to another process while we may still signal it.
        let exited = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), exited));
        handle.close();
    });
    let status = child.wait()?;
    let code = status.code().or(status.signal().map(|signal| KILLED_BY_SIGNAL + signal));
    Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
}

/// Runs `command` to its end and returns its exit code, or 255 if that does not fit.
#[cfg(not(unix))]
pub fn supervise(command: &mut Command) -> io::Result<u8> {
    Ok(command.status()?.code().and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
}
