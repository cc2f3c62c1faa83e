//! Says when the fleet is lost and found again, since `run` has no log.

use std::convert::Infallible;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use paceline::fleet::{Fleet, FleetState};

use crate::usage::say;

/// How often the fleet is looked at, which also bounds the lines said about it.
const CONTACT_CHECK: Duration = Duration::from_secs(1);

/// Returns once the sender of `ended` is dropped.
pub fn watch(fleet: &Fleet, ended: Receiver<Infallible>) {
    let mut was_alone = false;
    loop {
        let state = fleet.state();
        match &state {
            FleetState::Alone { cause, .. } if !was_alone => {
                say(format_args!("on its own, without the fleet: {cause}"));
            }
            FleetState::Connected if was_alone => say("rejoined the fleet"),
            _ => {}
        }
        was_alone = matches!(state, FleetState::Alone { .. });
        if ended.recv_timeout(CONTACT_CHECK) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
