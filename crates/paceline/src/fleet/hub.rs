//! What a member's handles and its background task tell each other.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Wake;
use std::time::{Duration, SystemTime};

use tokio::sync::Notify;

use super::seat::Seat;
use super::store::Store;
use super::{FleetError, FleetState};

/// Follows the cause until a sync has worked, since a mistyped URL would otherwise only look slow.
const NEVER_JOINED: &str = "until it has joined, it keeps to an eighth of any configured rate";

#[derive(Debug)]
pub(super) struct Hub {
    pub store: Store,
    pub news: Arc<News>,
    board: Mutex<Board>,
    changed: Condvar,
}

/// Asks for a sync before the next one is due.
#[derive(Debug, Default)]
pub(super) struct News(pub Notify);

impl Wake for News {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

#[derive(Debug)]
struct Board {
    state: FleetState,
    /// Joined, and not yet taken up by the task.
    arrivals: Vec<Box<dyn Seat>>,
    /// Whether seats that the task took up still await their first sync.
    is_seating: bool,
    has_joined: bool,
    is_leaving: bool,
    has_left: bool,
}

impl Hub {
    pub fn new(store: Store) -> Self {
        let board = Board {
            state: FleetState::Joining,
            arrivals: Vec::new(),
            is_seating: false,
            has_joined: false,
            is_leaving: false,
            has_left: false,
        };
        Self { store, news: Arc::default(), board: Mutex::new(board), changed: Condvar::new() }
    }

    pub fn state(&self) -> FleetState {
        self.board().state.clone()
    }

    pub fn seat(&self, mut seat: impl Seat + 'static) {
        let mut board = self.board();
        if board.is_leaving {
            drop(board);
            seat.settle(None);
        } else {
            board.arrivals.push(Box::new(seat));
            self.news.0.notify_one();
        }
    }

    pub fn start_leaving(&self) {
        self.board().is_leaving = true;
        self.news.0.notify_one();
    }

    /// Adds the seats that have joined since, and says whether the member stays.
    pub fn take_arrivals(&self, seats: &mut Vec<Box<dyn Seat>>) -> bool {
        let mut board = self.board();
        board.is_seating = !board.arrivals.is_empty();
        seats.append(&mut board.arrivals);
        !board.is_leaving
    }

    pub fn note_sync(&self, result: Result<(), FleetError>) {
        #[cfg(feature = "metrics")]
        crate::metrics::publish_fleet(&self.store.name, result.is_ok());
        let fleet = &*self.store.name;
        let result = result.map_err(|error| match self.board().has_joined {
            true => error,
            false => FleetError(format!("{error}; {NEVER_JOINED}")),
        });
        let was_alone_since = match self.state() {
            FleetState::Alone { since, .. } => Some(since),
            FleetState::Joining | FleetState::Connected => None,
        };
        match (&result, was_alone_since) {
            (Ok(()), Some(_)) => tracing::info!(fleet, "rejoined the fleet"),
            (Err(error), None) => tracing::warn!(fleet, "on its own, without the fleet: {error}"),
            _ => {}
        }
        let mut board = self.board();
        board.is_seating = false;
        board.has_joined |= result.is_ok();
        board.state = match result {
            Ok(()) => FleetState::Connected,
            Err(FleetError(cause)) => {
                FleetState::Alone { since: was_alone_since.unwrap_or_else(SystemTime::now), cause }
            }
        };
        self.changed.notify_all();
    }

    pub fn note_left(&self) {
        let mut board = self.board();
        board.has_left = true;
        board.state = FleetState::Alone { since: SystemTime::now(), cause: "it has left".into() };
        self.changed.notify_all();
    }

    pub fn wait_until_synced(&self, timeout: Duration) {
        self.wait_while(timeout, |board| match board.state {
            FleetState::Joining => true,
            FleetState::Connected => board.is_seating || !board.arrivals.is_empty(),
            FleetState::Alone { .. } => false,
        });
    }

    pub fn wait_until_left(&self, timeout: Duration) {
        self.wait_while(timeout, |board| !board.has_left);
    }

    fn wait_while(&self, timeout: Duration, waits: impl FnMut(&mut Board) -> bool) {
        drop(self.changed.wait_timeout_while(self.board(), timeout, waits));
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
